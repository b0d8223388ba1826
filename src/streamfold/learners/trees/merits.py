"""The best split on each feature that a node observes.

Features are named by their position in the node: its numeric ones, then its nominal ones.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, routine, signed, unsigned
from streamfold.compiled.math import normal_cdf
from streamfold.compiled.simd import (
    LANES,
    NARROW_LANES,
    Lanes,
    first_lane,
    lane,
    lane_maximum,
    lane_numbers,
    load,
    maximum,
    minimum,
    narrow,
    where,
    wide,
)
from streamfold.compiled.views import view
from streamfold.learners.trees.category_counts import counts_of, row_sum, tables_of
from streamfold.learners.trees.criteria import (
    GAIN_RATIO,
    class_term,
    hoeffding_bound,
    impurity,
    merit_range,
    split_merit,
    weighted_log,
)
from streamfold.learners.trees.gaussians import gaussians_of, seen_of
from streamfold.learners.trees.layout import (
    CLASS_BYTES,
    CUTS,
    MERITS,
    NODE_BYTES,
    PAIR,
    TESTS,
    Tree,
    chunk_count,
    classes_of,
)
from streamfold.learners.trees.nodes import MULTIWAY, THRESHOLD, Sample, child_for
from streamfold.learners.trees.pool import Record

# Thresholds are judged in single precision; a merit below this may be rounding error.
LEAST_MERIT = 1e-5
MULTIWAY_CUT = -1
# New categories all take one branch, so a feature whose categories come and go would be split on
# again and again. A path may test a nominal feature this often; a multiway test counts for several.
_LONGEST_CHAIN, _MULTIWAY_TESTS = 32, 8


class FeatureRanking(NamedTuple):
    position: int  # of the best feature
    best: float
    second: float
    bound: float  # Hoeffding's


class Span(NamedTuple):
    """The range of a numeric feature at a node."""

    position: int
    low: float
    length: float


class Path(NamedTuple):
    """How a sample came to a node."""

    sample: Sample
    root: int
    fork: int  # the node whose alternate it went on to, or 0


@routine
def count_tests(tree: Tree, path: Path, end: int) -> None:
    """Count in the scratch row how often a path tests each nominal feature."""
    tests, index = tree.scratch[TESTS], path.root
    tests[: tree.params.nominal] = 0.0
    while index != end and tree.params.nominal:
        node = tree.nodes[index]
        if index == path.fork:
            index = signed(tree.stats[index].alternate)
        else:
            if node.kind != THRESHOLD:
                tests[node.feature] += _MULTIWAY_TESTS if node.kind == MULTIWAY else 1
            index = child_for(tree.nodes, node, path.sample)


@routine
def rank_features(tree: Tree, stats: Record) -> FeatureRanking:
    """Fill the scratch rows with each feature's merit and cut. It follows `count_tests`.

    A cut is the number of a threshold, from 1; or the slot of a category; or MULTIWAY_CUT.
    """
    merits, cuts = tree.scratch[MERITS], tree.scratch[CUTS]
    classes, observed = 0, 0.0
    for entry in classes_of(tree, stats):
        classes += entry.weight > 0
        observed += entry.observed
    for chunk in range(chunk_count(stats.numeric)):
        lows, highs = value_ranges(tree, stats, chunk)
        for position in range(chunk * LANES, min((chunk + 1) * LANES, stats.numeric)):
            low, high = lane(lows, position % LANES), lane(highs, position % LANES)
            merits[position] = 0.0
            if low < high:
                span = Span(position, low, high - low)
                merits[position], cuts[position] = _best_threshold(tree, stats, span, observed)
    position = signed(stats.numeric)
    for table in tables_of(tree, stats):
        merits[position] = 0.0
        if table.categories > 1 and tree.scratch[TESTS, table.feature] < _LONGEST_CHAIN:
            merits[position], cuts[position] = _best_partition(tree, stats, table, observed)
        position += 1
    winner, best, second = 0, 0.0, 0.0
    for position in range(stats.numeric + stats.nominal):
        winner = position if merits[position] > best else winner
        best, second = max(best, merits[position]), max(second, min(best, merits[position]))
    spread = merit_range(tree.params.criterion, classes)
    return FeatureRanking(
        winner, best, second, hoeffding_bound(spread, tree.params.delta, stats.weight)
    )


@routine
def barred_merit(tree: Tree, stats: Record) -> float:
    """Find the most that a nominal feature tells of the class, of those at the end of a chain."""
    most = 0.0
    for table in tables_of(tree, stats):
        if table.categories > 1 and tree.scratch[TESTS, table.feature] >= _LONGEST_CHAIN:
            counts = counts_of(tree, table.block, table.slots, stats.width)
            most = max(most, split_merit(tree.params.criterion, counts[:-1], 0.0))
    return most


@inline
def value_ranges(tree: Tree, stats: Record, chunk: int) -> tuple[Lanes, Lanes]:
    """The least and the greatest values of four features."""
    lows, highs = wide(np.inf), wide(-np.inf)
    for entry in classes_of(tree, stats):
        if entry.gaussians:
            gaussians = gaussians_of(tree, stats, entry)[chunk]
            lows = minimum(load(gaussians.low, 0), lows)
            highs = maximum(load(gaussians.high, 0), highs)
    return lows, highs


@inline
def weight_below(
    tree: Tree, stats: Record, entry: Record, span: Span, steps: Lanes
) -> tuple[float, Lanes]:
    """A class's weight on a feature, and its share up to each step, from 0 to 1, of a span."""
    position = unsigned(span.position)
    weight = seen_of(tree, stats, entry)[position] if entry.seen else entry.observed
    chunk = gaussians_of(tree, stats, entry)[position // unsigned(LANES)]
    at, scale = position % unsigned(LANES), 1.0 / span.length
    sharpness = min(span.length * math.sqrt(chunk.precision[at]), 1e9)
    share = normal_cdf((steps - (chunk.mean[at] - span.low) * scale) * sharpness)
    share = where(steps >= (chunk.high[at] - span.low) * scale, 1.0, share)
    return weight, where(steps < (chunk.low[at] - span.low) * scale, 0.0, share)


@inline
def _best_threshold(tree: Tree, stats: Record, span: Span, observed: float) -> tuple[float, int]:
    """Score evenly spaced thresholds, one in each lane. Lane 0 is the unsplit node."""
    params, criterion = tree.params, tree.params.criterion
    best, best_cut = 0.0, 0
    for first in range(0, params.thresholds, NARROW_LANES - 1):
        lanes = lane_numbers(narrow(0.0))
        steps = where(lanes > 0, (lanes + first) / (params.thresholds + 1), -1.0)
        left = right = left_terms = right_terms = narrow(0.0)
        for entry in classes_of(tree, stats):
            if entry.gaussians:
                weight, share = weight_below(tree, stats, entry, span, steps)
                below, above = share * (weight / observed), (1.0 - share) * (weight / observed)
                left += below
                right += above
                left_terms += class_term(criterion, below)
                right_terms += class_term(criterion, above)
        after = impurity(criterion, left, left_terms) + impurity(criterion, right, right_terms)
        # Weights are shares of all that was observed, so missing values lower the gain, as in C4.5.
        merits, known = lane(after, 0) - after, lane(right, 0)
        if criterion == GAIN_RATIO:
            information = weighted_log(left) + weighted_log(right)
            merits *= known / maximum(lane(information, 0) - information, LEAST_MERIT)
        merits = where(minimum(left, right) > params.min_branch * known, merits, 0.0)
        merits = where(steps < 1.0, merits, 0.0)
        merit = lane_maximum(merits)
        if merit > best:
            best, best_cut = merit, first + _middle_lane(merits, merit)
    return best, best_cut


@inline
def _middle_lane(merits: Lanes, best: float) -> int:
    """Pick the middle of equally good thresholds, which leaves the widest margin."""
    first = first_lane(merits == best)
    last = int(lane_maximum(where(merits == best, lane_numbers(merits), 0.0)))
    middle = (first + last) >> 1
    return int(middle if lane(merits, middle) == best else first)


@routine
def _best_partition(tree: Tree, stats: Record, table: Record, observed: float) -> tuple[float, int]:
    """Score a multiway split or, if that is unwanted or too large, the best binary one."""
    params, counts = tree.params, counts_of(tree, table.block, table.slots, stats.width)
    totals, total = counts[table.slots], row_sum(counts, table.slots)
    least = params.min_branch * total
    children_bytes = table.categories * (NODE_BYTES + stats.width * CLASS_BYTES)
    if params.multiway and children_bytes < params.quota:
        large = 0
        for slot in range(table.slots):
            large += row_sum(counts, slot) > least
        # Fast path: a table of ids seldom has two branches that are heavy enough.
        merit = split_merit(params.criterion, counts[:-1], params.min_branch) if large > 1 else 0.0
        return merit * total / observed, MULTIWAY_CUT
    pair = view(tree.scratch[PAIR], 0, (2, stats.width), np.float64)
    best, best_slot = 0.0, 0
    for slot in range(table.slots):
        if row_sum(counts, slot) > least:
            for label in range(stats.width):
                pair[0, label] = counts[slot, label]
                pair[1, label] = totals[label] - counts[slot, label]
            merit = split_merit(params.criterion, pair, params.min_branch)
            if merit > best:
                best, best_slot = merit, slot
    return best * total / observed, best_slot
