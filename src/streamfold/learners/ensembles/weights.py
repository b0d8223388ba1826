"""Online bootstrap: each member learns a sample a Poisson number of times."""

import math
from functools import cache

import numpy as np

from streamfold.compiled import inline, kernel
from streamfold.draws import uniform
from streamfold.lanes import LANES, first_lane, load
from streamfold.schemas.arrays import Floats, Longs

_BOOTSTRAP = 100


@cache
def poisson_table(mean: float) -> Floats:
    """The distribution function, up to where it is 1 for all purposes, then infinities."""
    masses = [math.exp(-mean)]
    while len(masses) < mean or masses[-1] > 1e-15:
        masses.append(masses[-1] * mean / len(masses))
    return np.concatenate((np.cumsum(masses), np.full(LANES, np.inf)))


@inline
def bootstrap_count(table: Floats, key: int, sample: int) -> int:
    """A Poisson count. Comparing four entries at once leaves few branches to be guessed wrong."""
    draw, count, passed = uniform(key, sample, _BOOTSTRAP), 0, LANES
    while passed == LANES:
        passed = first_lane(load(table, count) > draw)
        count += passed
    return count


@kernel
def _resample(table: Floats, key: int, samples: Longs, weights: Floats, result: Floats) -> None:
    for row in range(len(result)):
        result[row] = weights[row] * bootstrap_count(table, key, samples[row])


def resampled(mean: float, key: int, samples: Longs, weights: Floats) -> Floats:
    result = np.empty(len(weights))
    _resample(poisson_table(mean), key, samples, weights, result)
    return result
