"""Running means and spreads, for the learners that scale their own inputs."""

import math
from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline
from streamfold.compiled.simd import LANES, load, load_first, maximum, minimum, store, where
from streamfold.learners.common.vectors import padded
from streamfold.schemas.arrays import Floats, Longs

# Square roots are slow, so after this many samples the scale is renewed only this often.
_RENEWAL = 32
# In standard deviations. One wild value must not undo all that has been learnt.
_REACH = 6.0


class Scaler(NamedTuple):
    """All but `samples` have an entry per numeric feature, padded. Missing values are left out."""

    samples: Longs  # [1]
    present: Floats
    centre: Floats  # the mean, at the last renewal
    deviations: Floats  # summed, from the centre
    squares: Floats  # summed, of the deviations
    scale: Floats  # 1 / standard deviation at the last renewal; 0 for a constant feature


def new_scaler(features: int) -> Scaler:
    return Scaler(np.zeros(1, np.int64), *(np.zeros(padded(features)) for _ in range(5)))


@inline
def observe(scaler: Scaler, numbers: Floats) -> bool:
    """Count a training sample, and say whether the centre and scale were renewed."""
    for start in range(0, len(numbers), LANES):
        values = load_first(numbers, start, len(numbers) - start)
        is_present, present = values == values, load(scaler.present, start)
        # Deviations from the first value stay small, even if the values are timestamps.
        centre = where(present > 0, load(scaler.centre, start), where(is_present, values, 0.0))
        deviations = where(is_present, values - centre, 0.0)
        store(scaler.centre, start, centre)
        store(scaler.present, start, where(is_present, present + 1.0, present))
        store(scaler.deviations, start, load(scaler.deviations, start) + deviations)
        store(scaler.squares, start, load(scaler.squares, start) + deviations * deviations)
    scaler.samples[0] += 1
    if scaler.samples[0] > _RENEWAL and scaler.samples[0] % _RENEWAL:
        return False
    for feature in range(len(numbers)):
        present = max(scaler.present[feature], 1.0)
        shift = scaler.deviations[feature] / present
        squares = max(scaler.squares[feature] - shift * scaler.deviations[feature], 0.0)
        scaler.centre[feature] += shift
        scaler.deviations[feature] = 0.0
        scaler.squares[feature] = squares
        scaler.scale[feature] = math.sqrt(present / squares) if squares > 1e-280 else 0.0
    return True


@inline
def standardise(scaler: Scaler, numbers: Floats, scaled: Floats) -> None:
    """Write each number in standard deviations from its mean. A missing one becomes the mean."""
    for start in range(0, len(scaled), LANES):
        values = load_first(numbers, start, len(numbers) - start)
        values = (values - load(scaler.centre, start)) * load(scaler.scale, start)
        store(
            scaled, start, where(values == values, minimum(maximum(values, -_REACH), _REACH), 0.0)
        )
