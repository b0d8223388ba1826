"""Ranks the models, and picks for each pair the test that is valid under the scheme."""

from importlib import import_module
from itertools import combinations
from typing import NamedTuple

import msgspec
import numpy as np

from streamfold.evaluation.comparison.significance import block_t, combined_f, holm, wilcoxon
from streamfold.evaluation.metrics.counts import RIGHT, SEGMENTS
from streamfold.evaluation.metrics.registry import mean
from streamfold.evaluation.schemes import Scheme
from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.reports import Comparison

LEVEL = 0.05
# Few and long, since a model that is ahead tends to stay ahead for a while.
_BLOCKS = 8
# A held-out set meets models that stand still, so its losses are independent.
_HOLDOUT_BLOCKS = 64
_FEWEST_TESTED = 200


class Segments(NamedTuple):
    """Wrong and right predictions in each run of 2^shift samples of the stream."""

    counts: Longs  # [SEGMENTS, 2]
    shift: int

    def at(self, shift: int) -> Longs:
        """Merge the counts into segments of 2^shift samples."""
        if shift == self.shift:
            return self.counts
        joined = self.counts.reshape(-1, min(1 << shift - self.shift, SEGMENTS), 2).sum(axis=1)
        return np.concatenate([joined, np.zeros((SEGMENTS - len(joined), 2), np.int64)])

    def plus(self, other: "Segments") -> "Segments":
        shift = max(self.shift, other.shift)
        return Segments(self.at(shift) + other.at(shift), shift)


class ModelResults(NamedTuple):
    """What comparisons need to know of a model."""

    tested: list[int]  # by fold
    scores: dict[str, Floats]  # by metric, then fold
    segments: Segments


def prepare(scheme: Scheme, models: int) -> None:
    """Load what the tests will need, so that the first report does not hold up the stream."""
    if models > 1:
        import_module("scipy.stats" if scheme.fold_test == "wilcoxon" else "scipy.special")


def compare(
    scheme: Scheme, results: dict[str, ModelResults]
) -> tuple[str, list[str], list[Comparison]]:
    """Return the ranking metric, the models from best to worst, and each pair's comparison."""
    # A model that joined a running job has met other samples, so its folds cannot be paired.
    alike = len({tuple(result.tested) for result in results.values()}) == 1
    test = scheme.fold_test if alike else None
    metric = "kappa" if test else "accuracy"
    scores = {
        spec: mean(result.scores[metric], axis=0) if alike else _shared_accuracy(spec, results)
        for spec, result in results.items()
    }
    ranking = sorted(results, key=lambda spec: -np.nan_to_num(scores[spec], nan=-np.inf))
    blocks = _HOLDOUT_BLOCKS if scheme.reserves else _BLOCKS
    comparisons = []
    for a, b in combinations(ranking, 2):
        blank = Comparison(a=a, b=b, metric=metric)
        if test:
            differences = results[a].scores[metric] - results[b].scores[metric]
            comparisons.append(_over_folds(blank, test, differences, len(ranking) - 1))
        else:
            comparisons.append(_over_blocks(blank, results[a], results[b], blocks))
    with_leader = comparisons[: len(ranking) - 1]
    p_values = [1.0 if pair.p_value is None else pair.p_value for pair in with_leader]
    for pair, adjusted in zip(with_leader, holm(p_values), strict=True):
        pair.p_adjusted = None if pair.p_value is None else adjusted
    return metric, ranking, comparisons


def _over_folds(blank: Comparison, test: str, differences: Floats, rivals: int) -> Comparison:
    defined = differences[~np.isnan(differences)]
    if len(defined) < len(differences):
        return msgspec.structs.replace(blank, too_little="kappa is undefined in some folds")
    outcome = wilcoxon(defined) if test == "wilcoxon" else combined_f(defined.reshape(5, 2))
    pair = msgspec.structs.replace(blank, test=test, pairs=len(defined), **outcome._asdict())
    # Even a win in every fold has a p-value of 2 / 2^k, before Holm's adjustment.
    needed = int(np.log2(2 * rivals / LEVEL)) + 1
    if test == "wilcoxon" and len(defined) < needed:
        pair.too_little = f"{len(defined)} folds cannot show a difference; use k={needed} or more"
    return pair


def _over_blocks(blank: Comparison, a: ModelResults, b: ModelResults, blocks: int) -> Comparison:
    ours, theirs = _shared([a, b])
    sizes, gains = ours.sum(axis=1), ours[:, RIGHT] - theirs[:, RIGHT]
    total = int(sizes.sum())
    pair = msgspec.structs.replace(blank, difference=float(gains.sum() / total) if total else None)
    # Segments are dealt into blocks with about as many tested samples each.
    block = (np.cumsum(sizes) - sizes) * blocks // max(total, 1)
    firsts = np.unique(block, return_index=True)[1]
    if total < _FEWEST_TESTED * len(a.tested) or len(firsts) < _BLOCKS:
        pair.too_little = "too few samples have been tested"
        return pair
    outcome = block_t(*(np.add.reduceat(part, firsts, dtype=np.float64) for part in (gains, sizes)))
    return msgspec.structs.replace(pair, test="block-t", pairs=len(firsts), **outcome._asdict())


def _shared(results: list[ModelResults]) -> Longs:
    """Each model's counts in the segments where all were tested on the same samples."""
    shift = max(result.segments.shift for result in results)
    counts = np.stack([result.segments.at(shift) for result in results])
    tested = counts.sum(axis=2)
    shared: Longs = counts[:, (tested == tested[0]).all(axis=0) & (tested[0] > 0)]
    return shared


def _shared_accuracy(spec: str, results: dict[str, ModelResults]) -> Floats:
    """Compute accuracy on the samples that all models were tested on, or else on its own."""
    own = results[spec]
    counts = _shared([own, *results.values()])[0].sum(axis=0)
    if counts.sum() == 0:
        return mean(own.scores["accuracy"], axis=0)
    return np.asarray(counts[RIGHT] / counts.sum())
