"""Features as bytes. Bin 0 is a missing value or a rare category, and the others rise from 4.

A number's bins hold about equally many rows. Categories are put in the order of their mean class
(Fisher, 1958), so that a threshold parts them much as the best subset would.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfold.compiled import kernel, routine, unsigned
from streamfold.compiled.simd import NARROW_LANES
from streamfold.schemas import stored
from streamfold.schemas.arrays import Bytes, Floats, Ints, Longs, State, grown

# A histogram joins this many neighbouring bins, from an offset that differs from tree to tree.
JOINED = 4
MOST_BINS = 256 - 2 * JOINED
_LEAST_SORTED_ROWS, _MOST_SORTED_ROWS = 1000, 1 << 15
# A category needs this many rows for a bin, or its place in the order would give their class away.
_LEAST_CATEGORY_ROWS = 5
# Rows of the overall mean that are added to each category's own.
_SMOOTHING = 10


class BinnedTable(NamedTuple):
    """Samples under one binning. The row arrays have room for samples that are yet to come."""

    edges: Floats  # [features, 256], rising, then infinite: thresholds, or categories' codes
    bin_of: Bytes  # [features, 256], by how many of the edges a value reaches
    bins: Bytes  # [rows, width]
    labels: Ints  # [rows]
    weights: Floats  # [rows]


def width_of(features: int) -> int:
    """Count the bytes of a binned row: a whole number of SIMD vectors, with a byte to spare."""
    return (features // NARROW_LANES + 1) * NARROW_LANES


def binning_bytes(features: int) -> int:
    return features * 256 * 9


def binned_table(
    values: Floats, labels: Ints, weights: Floats, numeric: int, key: int
) -> BinnedTable:
    """Choose bins that suit these rows, and bin them."""
    rows, features = values.shape
    edges, ranks = np.full((features, 256), np.inf), np.tile(np.arange(256), (features, 1))
    spaced = values[_rows_for_thresholds(labels), :numeric]
    _choose_thresholds(np.sort(np.ascontiguousarray(spaced.T)), edges)
    if features > numeric:
        # Any number for each class orders two classes alike, and more classes anew each time.
        targets = ((labels.astype(np.int64) + 1) ** 2 * (key % 1_000_003 + 1) % 1009).astype(float)
        for feature in range(numeric, features):
            codes, order = _order_categories(values[:, feature], targets)
            edges[feature, : len(codes)], ranks[feature, 1 : len(codes) + 1] = codes, order
    count = np.isfinite(edges).sum(axis=1, keepdims=True) + 1
    step = np.clip(MOST_BINS // count, 1, JOINED)
    bin_of = (JOINED + np.minimum(ranks, count - 1) * step).astype(np.uint8)
    table = BinnedTable(
        edges, bin_of, np.zeros((rows, width_of(features)), np.uint8), labels, weights
    )
    bin_rows(table, numeric, values, table.bins)
    return table


def with_rows(table: BinnedTable, rows: int) -> BinnedTable:
    """Return the table with room for this many rows."""
    return table._replace(
        bins=grown(table.bins, (rows, 0)),
        labels=grown(table.labels, (rows,)),
        weights=grown(table.weights, (rows,)),
    )


def first_rows(table: BinnedTable, rows: int) -> BinnedTable:
    return BinnedTable(table.edges, table.bin_of, *(part[:rows] for part in table[2:]))  # type: ignore[arg-type]


def restored_table(state: State, features: int, classes: int) -> BinnedTable:
    labels = stored.array(state, "labels", np.int32, (None,), 0, classes - 1)
    top = JOINED + MOST_BINS - 1
    return BinnedTable(
        stored.array(state, "edges", np.float64, (features, 256)),
        stored.array(state, "bin_of", np.uint8, (features, 256), JOINED, top),
        stored.array(state, "bins", np.uint8, (len(labels), width_of(features)), 0, top),
        labels,
        stored.array(state, "weights", np.float64, labels.shape, 0, 1e100),
    )


def _rows_for_thresholds(labels: Ints) -> Longs:
    """Choose rows with fewer of a class that makes up nearly all, so that the others get bins."""
    common = labels == np.bincount(labels, minlength=1).argmax()
    others, rest = np.flatnonzero(~common), np.flatnonzero(common)
    rows = np.r_[others, rest[:: max(len(rest) // max(2 * len(others), _LEAST_SORTED_ROWS), 1)]]
    spaced: Longs = rows[:: len(rows) // _MOST_SORTED_ROWS + 1]
    return spaced


def _order_categories(column: Floats, targets: Floats) -> tuple[Floats, Longs]:
    """Return the codes that get a bin, rising, and each one's place by its mean target."""
    present = np.flatnonzero(~np.isnan(column))
    codes, category, rows = np.unique(column[present], return_inverse=True, return_counts=True)
    least = min(len(column) // 100 + 1, _LEAST_CATEGORY_ROWS)
    # Later rows count for more, so that categories that have died out give way.
    recent = np.where(rows >= least, np.bincount(category, (present + 1.0) ** 2), 0)
    chosen = np.sort(
        np.argsort(-recent, kind="stable")[: min(np.count_nonzero(recent), MOST_BINS - 1)]
    )
    mean = targets.sum() / max(len(targets), 1)
    means = (np.bincount(category, targets[present]) + _SMOOTHING * mean) / (rows + _SMOOTHING)
    return codes[chosen], np.argsort(np.argsort(means[chosen], kind="stable"))


@kernel
def _choose_thresholds(columns: Floats, edges: Floats) -> None:
    """Cut each sorted column between its values, into bins of about equally many rows."""
    for feature in range(len(columns)):
        column, distinct, mass, run = columns[feature], 1, 0.0, 0
        # A value that fills many bins' worth of rows counts as one bin's worth.
        heaviest = len(column) / MOST_BINS
        for row in range(1, len(column)):
            run += 1
            if column[row] > column[row - 1]:
                distinct, mass, run = distinct + 1, mass + min(run, heaviest), 0
        size = mass / (MOST_BINS - 1) if distinct > MOST_BINS else 0.0
        count, mass, run = 0, 0.0, 0
        for row in range(1, len(column)):
            run += 1
            if column[row] > column[row - 1]:
                mass, run = mass + min(run, heaviest), 0
                if mass >= (count + 1) * size and count < MOST_BINS - 1:
                    middle = 0.5 * (column[row - 1] + column[row])
                    edges[feature, count] = middle if middle > column[row - 1] else column[row]
                    count += 1


@routine
def bin_row(table: BinnedTable, numeric: int, values: Floats, bins: Bytes) -> None:
    for feature in range(len(values)):
        value, edges, reached = values[feature], table.edges[feature], unsigned(0)
        # A binary search without branches, which would be hard to predict.
        for step in (128, 64, 32, 16, 8, 4, 2, 1):
            reached += unsigned(step * (edges[reached + unsigned(step - 1)] <= value))
        if feature < numeric:
            known = not math.isnan(value)
        else:
            known = edges[reached - unsigned(reached > 0)] == value
        bins[feature] = table.bin_of[feature, reached] * known


@kernel
def bin_rows(table: BinnedTable, numeric: int, values: Floats, bins: Bytes) -> None:
    for row in range(len(values)):
        bin_row(table, numeric, values[row], bins[row])
