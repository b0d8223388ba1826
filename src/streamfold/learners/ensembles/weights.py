"""Online bootstrap: each member learns a sample a Poisson number of times."""

import numpy as np

from streamfold.compiled import inline, kernel
from streamfold.compiled.random import poisson
from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.blocks import Events

_BOOTSTRAP = 100
# From this mean on, a Poisson count is so close to the mean that none is drawn.
_LARGE = 200.0


@inline
def bootstrap_count(mean: float, key: int, sample: int) -> float:
    return float(poisson(mean, key, sample, _BOOTSTRAP)) if mean < _LARGE else mean


@kernel
def _resample(mean: float, key: int, samples: Longs, weights: Floats, result: Floats) -> None:
    for row in range(len(result)):
        result[row] = weights[row] * poisson(mean, key, samples[row], _BOOTSTRAP)


def resampled(mean: float, key: int, events: Events) -> Floats:
    """The events' weights, each times a count."""
    result = np.empty(len(events.weight))
    _resample(mean, key, events.sample, events.weight, result)
    return result
