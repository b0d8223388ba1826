"""Online bootstrap: each member learns a sample a Poisson number of times."""

import math
from functools import cache

import numpy as np

from streamfold.compiled import inline, kernel
from streamfold.compiled.random import poisson, uniform
from streamfold.compiled.simd import LANES, lane_sum, load, where, wide
from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.blocks import Events

_BOOTSTRAP = 100
# From this mean on, a Poisson count is so close to the mean that none is drawn.
_LARGE = 200.0
# A table is searched this many entries at a time, with no branch to guess wrong.
_STEP = 4 * LANES


@inline
def bootstrap_count(mean: float, key: int, sample: int) -> float:
    return float(poisson(mean, key, sample, _BOOTSTRAP)) if mean < _LARGE else mean


@cache
def poisson_table(mean: float) -> Floats:
    """Tabulate the Poisson distribution function, for many draws with the same mean."""
    counts = np.arange(1, _STEP * (3 + int(mean) // 4))
    table: Floats = np.cumprod(np.r_[math.exp(-mean), mean / counts]).cumsum()
    table[-1] = np.inf
    return table


@inline
def tabled_count(table: Floats, key: int, sample: int) -> float:
    draw, count, searched = uniform(key, sample, _BOOTSTRAP), 0.0, 0
    while count == searched:
        passed = wide(0.0)
        for start in range(0, _STEP, LANES):
            passed += where(load(table, searched + start) <= draw, wide(1.0), 0.0)
        count, searched = count + lane_sum(passed), searched + _STEP
    return count


@kernel
def _resample(table: Floats, key: int, samples: Longs, weights: Floats, result: Floats) -> None:
    for row in range(len(result)):
        result[row] = weights[row] * tabled_count(table, key, samples[row])


def resampled(mean: float, key: int, events: Events) -> Floats:
    """Multiply each of the events' weights by a Poisson count."""
    result = np.empty(len(events.weight))
    _resample(poisson_table(mean), key, events.sample, events.weight, result)
    return result
