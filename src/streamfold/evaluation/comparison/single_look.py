"""The tests of a final report. Each is valid for one look, under the scheme that it is for."""

import numpy as np

from streamfold.evaluation.comparison.anytime import LEVEL
from streamfold.evaluation.comparison.significance import (
    Significance,
    block_t,
    combined_f,
    holm,
    wilcoxon,
)
from streamfold.evaluation.metrics.counts import RIGHT, SEGMENTS, Totals
from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.reports import Comparison

# Few and long, since a model that is ahead tends to stay ahead for a while.
_BLOCKS = 8
# A held-out set meets models that stand still, so its losses are independent.
_HOLDOUT_BLOCKS = 64
_FEWEST_TESTED = 200


def over_folds(pair: Comparison, test: str, differences: Floats, rivals: int) -> None:
    if np.isnan(differences).any():
        pair.too_little = f"{pair.metric} is undefined in some folds"
        return
    result = wilcoxon(differences) if test == "wilcoxon" else combined_f(differences.reshape(5, 2))
    _record(pair, test, len(differences), result)
    # Even a win in every fold has a p-value of 2 / 2^k, before Holm's adjustment.
    needed = int(np.log2(2 * rivals / LEVEL)) + 1
    if test == "wilcoxon" and pair.pairs < needed:
        pair.too_little = f"{pair.pairs} folds cannot show a difference; use k={needed} or more"


def over_blocks(pair: Comparison, a: list[Totals], b: list[Totals], held_out: bool) -> None:
    """Test the accuracy in blocks of the stream, given each fold's totals."""
    shift = max(fold.shift for fold in (*a, *b))
    ours, theirs = (np.sum([_segments(fold, shift) for fold in model], axis=0) for model in (a, b))
    sizes = ours.sum(axis=1)
    # A model that joined the job later was not tested in the first segments.
    shared = (sizes == theirs.sum(axis=1)) & (sizes > 0)
    sizes, gains = sizes[shared], (ours - theirs)[shared, RIGHT]
    total = int(sizes.sum())
    # Segments are grouped into blocks with about as many tested samples each.
    block = (np.cumsum(sizes) - sizes) * (_HOLDOUT_BLOCKS if held_out else _BLOCKS) // max(total, 1)
    firsts = np.unique(block, return_index=True)[1]
    if total < _FEWEST_TESTED * len(a) or len(firsts) < _BLOCKS:
        pair.too_little = "too few samples have been tested"
        return
    result = block_t(*(np.add.reduceat(part, firsts, dtype=np.float64) for part in (gains, sizes)))
    _record(pair, "block-t", len(firsts), result)


def adjust(with_leader: list[Comparison]) -> None:
    p_values = [1.0 if pair.p_value is None else pair.p_value for pair in with_leader]
    for pair, adjusted in zip(with_leader, holm(p_values), strict=True):
        pair.p_adjusted = None if pair.p_value is None else adjusted


def _segments(totals: Totals, shift: int) -> Longs:
    """Count the wrong and right predictions in segments of 2^shift samples."""
    joined = totals.segments.reshape(-1, min(1 << shift - totals.shift, SEGMENTS), 2).sum(axis=1)
    return np.concatenate([joined, np.zeros((SEGMENTS - len(joined), 2), np.int64)])


def _record(pair: Comparison, test: str, pairs: int, result: Significance) -> None:
    pair.test, pair.pairs = test, pairs
    pair.difference, pair.interval, pair.p_value, pair.sign_p_value = result
