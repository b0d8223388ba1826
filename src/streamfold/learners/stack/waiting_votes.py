"""The votes that were made when samples arrived, kept until their labels come.

Sample n has place n % places. The table doubles whenever two samples meet, up to its limit. From
then on a newcomer seldom gets a taken place, so some votes outlast any wait, and a sample whose
label never comes still gives way in the end. A label that finds no votes teaches only the members.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline
from streamfold.compiled.random import uniform
from streamfold.schemas import stored
from streamfold.schemas.arrays import Longs, State

FREE = -1
_MOST_PLACES = 1 << 18
_MOST_BYTES = 64 << 20
_LEAST_CHANCE = 1 / 32


class Waiting(NamedTuple):
    samples: Longs  # [places]
    trained: Longs  # [places]: the samples that the members had learnt when they voted
    votes: NDArray[np.float32]  # [places, inputs, room for classes]


def no_waiting(places: int, inputs: int, classes: int) -> Waiting:
    votes = np.zeros((places, inputs, classes), np.float32)
    return Waiting(np.full(places, FREE), np.zeros(places, np.int64), votes)


def place_bytes(inputs: int, classes: int) -> int:
    return 16 + 4 * inputs * classes


def most_places(memory: int, inputs: int, classes: int) -> int:
    """Count the places that fit, as a power of two."""
    fitting = min(min(memory, _MOST_BYTES) // place_bytes(inputs, classes), _MOST_PLACES)
    return 1 << max(fitting.bit_length() - 1, 0)


def laid_out(waiting: Waiting, places: int, classes: int) -> Waiting:
    """Copy votes into a table of another size. Of two that now meet, the older stays."""
    taken = np.flatnonzero(waiting.samples != FREE)
    taken = taken[np.argsort(waiting.samples[taken], kind="stable")]
    targets, first = np.unique(waiting.samples[taken] % places, return_index=True)
    _, inputs, had = waiting.votes.shape
    table = no_waiting(places, inputs, classes)
    table.trained[targets] = waiting.trained[taken[first]]
    table.samples[targets] = waiting.samples[taken[first]]
    table.votes[targets, :, :had] = waiting.votes[taken[first]]
    return table


def waiting_state(waiting: Waiting) -> State:
    taken = waiting.samples != FREE
    return {"places": len(taken)} | {name: part[taken] for name, part in waiting._asdict().items()}


def restored_waiting(state: State, inputs: int, classes: int, most: int) -> Waiting:
    samples = stored.array(state, "samples", np.int64, (None,), 0)
    votes = stored.array(state, "votes", np.float32, (len(samples), inputs, classes), 0, 2)
    trained = stored.array(state, "trained", np.int64, samples.shape, 0)
    places = min(stored.integer(state, "places", 1), most)
    return laid_out(Waiting(samples, trained, votes), places, classes)


@inline
def may_take(waiting: Waiting, sample: int, key: int) -> bool:
    """Decide whether a sample gets its place in a table that can grow no more."""
    places = len(waiting.samples)
    holder = waiting.samples[sample % places]
    if holder == FREE or holder >= sample:
        return True
    return uniform(key, sample, 0) < max(0.5 * places / (sample - holder), _LEAST_CHANCE)
