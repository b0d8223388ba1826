"""A node's numeric features, as one normal distribution for each class and feature.

Pfahringer, Holmes and Kirkby, "Handling numeric attributes in Hoeffding trees", PAKDD 2008.
A distribution is kept as its mean and its precision, 1 / variance, and each class keeps the product
of its precisions. So Bayes' rule needs no division, root or logarithm for a feature.
"""

import math

import numpy as np

from streamfold.compiled import inline, routine
from streamfold.compiled.math import LOG_2
from streamfold.compiled.simd import (
    LANES,
    gather,
    lane_numbers,
    lane_product,
    lane_sum,
    load,
    load_first,
    maximum,
    minimum,
    split_exponent,
    store,
    where,
    wide,
)
from streamfold.compiled.views import view
from streamfold.learners.trees.layout import LINE, VALUES, Tree, chunk_count, resize_observer
from streamfold.learners.trees.pool import Record, Records
from streamfold.schemas.arrays import Floats, Ints

# Four features of one class. Prediction reads only the first cache line.
GAUSSIANS = np.dtype([(name, "f8", LANES) for name in ("mean", "precision", "low", "high")])
GAUSSIANS_BYTES = GAUSSIANS.itemsize
SEEN_BYTES = 8 * LANES
COLUMNS_BYTES = 4 * LANES

# The precision of a feature that has had one value only. That value counts neither for nor
# against the class; any other counts heavily against it, the more the further off it is.
CONSTANT = 1e60
_DENSITY_ONE = 2 * math.pi
# The precision of a feature that the class has always lacked: any value is unlikely.
_UNSEEN = 1e-30
# A first value's standard deviation, as a share of the feature's usual spread.
_FIRST_DEVIATION = 0.1
# A range of whole numbers up to this wide is taken to be discrete.
_LEVELS = 20
_SHORT = 3  # chunks


@inline
def gaussians_of(tree: Tree, stats: Record, entry: Record) -> Records:
    chunks: Records = view(
        tree.heap, entry.gaussians * LINE, (chunk_count(stats.numeric),), GAUSSIANS
    )
    return chunks


@inline
def seen_of(tree: Tree, stats: Record, entry: Record) -> Floats:
    seen: Floats = view(tree.heap, entry.seen * LINE, (stats.numeric,), np.float64)
    return seen


@inline
def columns_of(tree: Tree, stats: Record) -> Ints:
    columns: Ints = view(tree.heap, stats.columns * LINE, (stats.numeric,), np.int32)
    return columns


@inline
def feature_at(tree: Tree, stats: Record, position: int) -> int:
    return int(columns_of(tree, stats)[position] if stats.columns else position)


@routine
def position_of(tree: Tree, stats: Record, feature: int) -> int:
    """Find where a node observes a numeric feature, or return -1."""
    for position in range(stats.numeric):
        if feature_at(tree, stats, position) == feature:
            return position
    return -1


@inline
def read_numbers(tree: Tree, stats: Record, chunks: int, numbers: Floats) -> bool:
    """Put the values that a node observes into the scratch row, and tell if none is missing."""
    sums = wide(0.0)
    for chunk in range(chunks):
        at = chunk * LANES
        count = LANES if chunk < chunks - 1 else stats.numeric - at
        if stats.columns:
            values = gather(numbers, columns_of(tree, stats), at)
            values = where(lane_numbers(values) < count, values, 0.0)
        else:
            values = load_first(numbers, at, count)
        store(tree.scratch[VALUES], at, values)
        sums += values
    return not math.isnan(lane_sum(sums))


@routine
def _start_gaussians(tree: Tree, stats: Record, entry: Record, complete: bool) -> None:
    chunks = chunk_count(stats.numeric)
    if not entry.gaussians:
        entry.gaussians = resize_observer(tree, stats, 0, 0, chunks * GAUSSIANS_BYTES)
        for chunk in gaussians_of(tree, stats, entry):
            store(chunk.precision, 0, wide(_UNSEEN))
            store(chunk.low, 0, wide(np.inf))
            store(chunk.high, 0, wide(-np.inf))
    if not complete and not entry.seen:
        entry.seen = resize_observer(tree, stats, 0, 0, chunks * SEEN_BYTES)
        for number in range(chunks):
            store(seen_of(tree, stats, entry), number * LANES, wide(entry.observed))


@inline
def forget_feature(tree: Tree, stats: Record, entry: Record, position: int) -> None:
    """Restart a class's Gaussian for one feature. Until its next value, it spans the range."""
    feature = feature_at(tree, stats, position)
    ranges = tree.ranges[feature // LANES]
    low, high = ranges.low[feature % LANES], ranges.high[feature % LANES]
    _start_gaussians(tree, stats, entry, False)
    chunk, at = gaussians_of(tree, stats, entry)[position // LANES], position % LANES
    chunk.mean[at], chunk.precision[at] = 0.5 * (low + high), min(12 / (high - low) ** 2, CONSTANT)
    chunk.low[at], chunk.high[at] = np.inf, -np.inf
    seen_of(tree, stats, entry)[position] = 0.0


@inline
def learn_numbers(
    tree: Tree, stats: Record, chunks: int, entry: Record, weight: float, complete: bool
) -> None:
    """West's weighted update of mean and variance, from the values in the scratch row."""
    if not entry.gaussians or not (complete or entry.seen):
        _start_gaussians(tree, stats, entry, complete)
    share = wide(weight / (entry.observed + weight))
    gaussians, had_gaps = gaussians_of(tree, stats, entry), entry.seen
    for number in range(chunks):
        chunk, at = gaussians[number], number * LANES
        values = load(tree.scratch[VALUES], at)
        mean, precision = load(chunk.mean, 0), load(chunk.precision, 0)
        gap = values - mean
        if had_gaps:
            present = values == values
            seen = load(seen_of(tree, stats, entry), at) + where(present, wide(weight), 0.0)
            store(seen_of(tree, stats, entry), at, seen)
            share, gap = where(present, weight / seen, 0.0), where(present, gap, 0.0)
        step = share * gap
        # The variance becomes (1 - share) (variance + share gap²).
        precision /= (1.0 - share) * (1.0 + precision * step * gap)
        store(chunk.mean, 0, mean + step)
        store(chunk.precision, 0, minimum(precision, CONSTANT))
        store(chunk.low, 0, minimum(values, load(chunk.low, 0)))
        store(chunk.high, 0, maximum(values, load(chunk.high, 0)))


@routine
def set_first_variances(tree: Tree, stats: Record, entry: Record) -> None:
    """Give a class's first values some variance, so that its next ones are not ruled out.

    Small whole numbers get none, as a class may well keep to one of them.
    """
    gaussians = gaussians_of(tree, stats, entry)
    for position in range(stats.numeric):
        feature, precisions = (
            feature_at(tree, stats, position),
            gaussians[position // LANES].precision,
        )
        ranges, at = tree.ranges[feature // LANES], feature % LANES
        low, high = ranges.low[at], ranges.high[at]
        is_discrete = high - low <= _LEVELS and low == np.floor(low) and high == np.floor(high)
        if high > low and not is_discrete and precisions[position % LANES] == CONSTANT:
            deviation = _FIRST_DEVIATION * (ranges.spread[at] or high - low)
            precisions[position % LANES] = min(1.0 / deviation**2, CONSTANT)


@inline
def peak_density(
    tree: Tree, gaussians: Records, chunks: int, complete: bool
) -> tuple[float, float]:
    """Π sqrt(precision) as (m, e), for m × 2^e: it is often beyond the range of a float.

    Unless `complete`, the features that are missing in the scratch row are left out.
    """
    product, exponents = wide(1.0), wide(0.0)
    for number in range(chunks):
        precision = load(gaussians[number].precision, 0)
        precision = where(precision < CONSTANT, precision, _DENSITY_ONE)
        if not complete:
            values = load(tree.scratch[VALUES], number * LANES)
            precision = where(values == values, precision, 1.0)
        # A long product is rescaled only now and then, as each step would wait for that.
        if chunks > _SHORT:
            precision, exponent = split_exponent(precision)
            exponents += exponent
        product *= precision
        if chunks <= _SHORT or number % 64 == 63 or number == chunks - 1:
            product, exponent = split_exponent(product)
            exponents += exponent
    return math.sqrt(lane_product(product)), 0.5 * lane_sum(exponents)


@inline
def refresh_peak(tree: Tree, stats: Record, chunks: int, entry: Record) -> None:
    gaussians = gaussians_of(tree, stats, entry)
    entry.mantissa, entry.exponent = peak_density(tree, gaussians, chunks, True)


@inline
def number_density(
    tree: Tree, stats: Record, chunks: int, entry: Record, complete: bool
) -> tuple[float, float]:
    """A class's density at the values in the scratch row, as (m, l), for m × e^l."""
    gaussians, distances = gaussians_of(tree, stats, entry), wide(0.0)
    for number in range(chunks):
        gap = load(tree.scratch[VALUES], number * LANES) - load(gaussians[number].mean, 0)
        # A missing value gives NaN, which `maximum` turns into 0.
        distances += maximum(gap * gap * load(gaussians[number].precision, 0), 0.0)
    mantissa, exponent = entry.mantissa, entry.exponent
    if not complete:
        mantissa, exponent = _peak_without_missing(tree, gaussians)
    return mantissa, exponent * LOG_2 - 0.5 * lane_sum(distances)


@routine
def _peak_without_missing(tree: Tree, gaussians: Records) -> tuple[float, float]:
    return peak_density(tree, gaussians, len(gaussians), False)


@inline
def copy_gaussian(chunks: Records, source: int, target: int) -> None:
    old, new = chunks[source // LANES], chunks[target // LANES]
    source, target = source % LANES, target % LANES
    new.mean[target], new.precision[target] = old.mean[source], old.precision[source]
    new.low[target], new.high[target] = old.low[source], old.high[source]


@inline
def blank_gaussian(chunks: Records, position: int) -> None:
    """Make a lane past the last feature what all such lanes are: constant at 0."""
    chunk = chunks[position // LANES]
    chunk.mean[position % LANES], chunk.precision[position % LANES] = 0.0, CONSTANT
