"""Running means and spreads, for the learners that scale their own inputs.

Two rules keep an outlier from doing lasting harm. A value is winsorised before it is counted, so
that it can raise the variance only a little. That cannot judge the first values, so a feature whose
recent range is far below its standard deviation starts again. The same rules follow a real change
of scale, up or down.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, routine
from streamfold.compiled.simd import LANES, load, load_first, maximum, minimum, store, where
from streamfold.learners.common.vectors import padded
from streamfold.schemas import stored
from streamfold.schemas.arrays import Floats, Longs, State

# Square roots are slow, so after this many samples the scale is renewed only this often.
_RENEWAL = 32
# Standardised values are clipped here, so that one of them cannot undo what has been learnt.
_CLIP = 6.0
# The recent range is that of this many samples.
_RANGE_SAMPLES = 256
# Fewer values than this cannot tell an outlier. A restarted feature counts as having this many.
_FEWEST = 32.0


class Scaler(NamedTuple):
    """All but `samples` have an entry per numeric feature, padded. Missing values are left out."""

    samples: Longs  # [1]
    present: Floats
    centre: Floats  # the mean, at the last renewal
    deviations: Floats  # summed, from the centre
    squares: Floats  # summed, of the deviations
    scale: Floats  # 1 / standard deviation at the last renewal; 0 for a constant feature
    bound: Floats  # the largest deviation that is counted in full
    lowest: Floats  # of the recent values
    highest: Floats


def new_scaler(features: int) -> Scaler:
    starts = (0.0, 0.0, 0.0, 0.0, 0.0, math.inf, math.inf, -math.inf)
    return Scaler(np.zeros(1, np.int64), *(np.full(padded(features), start) for start in starts))


def restored_scaler(state: State, features: int) -> Scaler:
    samples = stored.array(state, "samples", np.int64, (1,), 0, 2**62)
    shape = (padded(features),)
    return Scaler(samples, *(stored.array(state, key, float, shape) for key in Scaler._fields[1:]))


@inline
def observe(scaler: Scaler, numbers: Floats) -> bool:
    """Count a training sample, and say whether the centre and scale were renewed."""
    for start in range(0, len(numbers), LANES):
        values = load_first(numbers, start, len(numbers) - start)
        is_present, present = values == values, load(scaler.present, start)
        # Deviations from the first value stay small, even if the values are timestamps.
        centre = where(present > 0, load(scaler.centre, start), where(is_present, values, 0.0))
        bound = load(scaler.bound, start)
        deviations = where(is_present, minimum(maximum(values - centre, 0.0 - bound), bound), 0.0)
        store(scaler.centre, start, centre)
        store(scaler.present, start, where(is_present, present + 1.0, present))
        store(scaler.deviations, start, load(scaler.deviations, start) + deviations)
        store(scaler.squares, start, load(scaler.squares, start) + deviations * deviations)
        # Given a NaN first, these return their second argument.
        store(scaler.lowest, start, minimum(values, load(scaler.lowest, start)))
        store(scaler.highest, start, maximum(values, load(scaler.highest, start)))
    scaler.samples[0] += 1
    if scaler.samples[0] > _RENEWAL and scaler.samples[0] % _RENEWAL:
        return False
    if scaler.samples[0] % _RANGE_SAMPLES == 0:
        _restart_narrow_features(scaler)
    for start in range(0, len(numbers), LANES):
        present = maximum(load(scaler.present, start), 1.0)
        deviations = load(scaler.deviations, start)
        shift = deviations / present
        store(scaler.centre, start, load(scaler.centre, start) + shift)
        store(scaler.squares, start, maximum(load(scaler.squares, start) - shift * deviations, 0.0))
    for feature in range(len(scaler.scale)):
        present, squares = max(scaler.present[feature], 1.0), scaler.squares[feature]
        varies = squares > 1e-280
        scaler.deviations[feature] = 0.0
        scaler.scale[feature] = math.sqrt(present / squares) if varies else 0.0
        # One value adds at most a quarter to the variance, once there are a few hundred.
        bound = math.sqrt(squares * (0.25 + _CLIP * _CLIP / present))
        scaler.bound[feature] = bound if varies and present >= _FEWEST else math.inf
    return True


@routine
def _restart_narrow_features(scaler: Scaler) -> None:
    for feature in range(len(scaler.scale)):
        lowest, highest = scaler.lowest[feature], scaler.highest[feature]
        scaler.lowest[feature], scaler.highest[feature] = math.inf, -math.inf
        # A steady feature spans at least two standard deviations. The test is stricter at first,
        # when an outlier may have been counted in full and a restart loses little.
        least = min(1.5, max(0.5, 3 * _RANGE_SAMPLES / max(scaler.present[feature], 1.0)))
        if 0 < (highest - lowest) * scaler.scale[feature] < least:
            scaler.present[feature], scaler.deviations[feature] = _FEWEST, 0.0
            scaler.centre[feature] = (lowest + highest) / 2
            scaler.squares[feature] = _FEWEST * ((highest - lowest) / 4) ** 2


@inline
def standardise(scaler: Scaler, numbers: Floats, scaled: Floats) -> None:
    """Write each number in standard deviations from its mean. A missing one becomes the mean."""
    for start in range(0, len(scaled), LANES):
        values = load_first(numbers, start, len(numbers) - start)
        values = (values - load(scaler.centre, start)) * load(scaler.scale, start)
        store(scaled, start, where(values == values, minimum(maximum(values, -_CLIP), _CLIP), 0.0))
