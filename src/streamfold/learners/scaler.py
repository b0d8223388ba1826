"""Running means and spreads, for the learners that scale their own inputs."""

import math
from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline
from streamfold.schemas.arrays import Floats, Longs

# Square roots are slow, so after this many samples the scale is renewed only this often.
_RENEWAL = 32
# In standard deviations. One wild value must not undo all that has been learnt.
_REACH = 6.0


class Scaler(NamedTuple):
    """All but `samples` have an entry per numeric feature. Missing values are left out."""

    samples: Longs  # [1]
    present: Floats
    centre: Floats  # the mean, at the last renewal
    deviations: Floats  # summed, from the centre
    squares: Floats  # summed, of the deviations
    scale: Floats  # 1 / standard deviation at the last renewal; 0 for a constant feature


def new_scaler(features: int) -> Scaler:
    return Scaler(np.zeros(1, np.int64), *(np.zeros(features) for _ in range(5)))


@inline
def observe(scaler: Scaler, numbers: Floats) -> bool:
    """Count a training sample, and say whether the centre and scale were renewed."""
    for feature in range(len(numbers)):
        value = numbers[feature]
        if not math.isnan(value):
            if scaler.present[feature] == 0:
                scaler.centre[feature] = value
            deviation = value - scaler.centre[feature]
            scaler.present[feature] += 1
            scaler.deviations[feature] += deviation
            scaler.squares[feature] += deviation * deviation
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
    for feature in range(len(numbers)):
        value = (numbers[feature] - scaler.centre[feature]) * scaler.scale[feature]
        scaled[feature] = 0.0 if math.isnan(value) else min(max(value, -_REACH), _REACH)
