"""Ranks the models, and picks for each pair the test that is valid under the scheme."""

from importlib import import_module
from itertools import combinations
from typing import NamedTuple

import msgspec
import numpy as np

from streamfold.evaluation.comparison.significance import block_t, combined_f, holm, wilcoxon
from streamfold.evaluation.metrics.counts import RIGHT, STRETCHES
from streamfold.evaluation.metrics.score_table import mean
from streamfold.evaluation.schemes import Cross, Holdout, Scheme
from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.reports import Comparison

LEVEL = 0.05
# Few and long, since a model that is ahead tends to stay ahead for a while.
_BLOCKS = 8
# A held-out set meets models that stand still, so its losses are independent.
_HOLDOUT_BLOCKS = 64
_FEWEST_TESTED = 200


class Stretches(NamedTuple):
    """Wrong and right predictions in each run of 2^shift samples of the stream."""

    counts: Longs  # [STRETCHES, 2]
    shift: int

    def at(self, shift: int) -> Longs:
        """The counts in stretches at least as long as these."""
        if shift == self.shift:
            return self.counts
        joined = self.counts.reshape(-1, min(1 << shift - self.shift, STRETCHES), 2).sum(axis=1)
        return np.concatenate([joined, np.zeros((STRETCHES - len(joined), 2), np.int64)])

    def plus(self, other: "Stretches") -> "Stretches":
        shift = max(self.shift, other.shift)
        return Stretches(self.at(shift) + other.at(shift), shift)


class Standing(NamedTuple):
    """What comparisons need to know of a model."""

    tested: list[int]  # by fold
    scores: dict[str, Floats]  # by metric, then fold
    stretches: Stretches


def prepare(scheme: Scheme, models: int) -> None:
    """Load what the tests will need, so that the first report does not hold up the stream."""
    if models > 1:
        import_module("scipy.stats" if _fold_test(scheme) == "wilcoxon" else "scipy.special")


def compare(
    scheme: Scheme, standings: dict[str, Standing]
) -> tuple[str, list[str], list[Comparison]]:
    """The metric that decides, the models from best to worst, and each pair's comparison."""
    # A model that joined a running job has met other samples, so its folds cannot be paired.
    alike = len({tuple(standing.tested) for standing in standings.values()}) == 1
    test = _fold_test(scheme) if alike else None
    metric = "kappa" if test else "accuracy"
    scores = {
        spec: mean(standing.scores[metric], axis=0) if alike else _shared_accuracy(spec, standings)
        for spec, standing in standings.items()
    }
    ranking = sorted(
        standings, key=lambda spec: np.inf if np.isnan(scores[spec]) else -scores[spec]
    )
    blocks = _HOLDOUT_BLOCKS if isinstance(scheme, Holdout) else _BLOCKS
    comparisons = []
    for a, b in combinations(ranking, 2):
        blank = Comparison(a=a, b=b, metric=metric)
        if test:
            differences = standings[a].scores[metric] - standings[b].scores[metric]
            comparisons.append(_over_folds(blank, test, differences, len(ranking) - 1))
        else:
            comparisons.append(_over_blocks(blank, standings[a], standings[b], blocks))
    with_leader = comparisons[: len(ranking) - 1]
    p_values = [1.0 if pair.p_value is None else pair.p_value for pair in with_leader]
    for pair, adjusted in zip(with_leader, holm(p_values), strict=True):
        pair.p_adjusted = None if pair.p_value is None else adjusted
    return metric, ranking, comparisons


def _fold_test(scheme: Scheme) -> str | None:
    """Folds that share test samples share their luck too, and a test over them would cry wolf."""
    if not (isinstance(scheme, Cross) and scheme.tests_disjoint):
        return None
    if scheme.c == 1:
        return "wilcoxon"
    return "5x2-f" if (scheme.k, scheme.c) == (2, 5) else None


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


def _over_blocks(blank: Comparison, a: Standing, b: Standing, blocks: int) -> Comparison:
    ours, theirs = _shared([a, b])
    sizes, gains = ours.sum(axis=1), ours[:, RIGHT] - theirs[:, RIGHT]
    total = int(sizes.sum())
    pair = msgspec.structs.replace(blank, difference=float(gains.sum() / total) if total else None)
    # Stretches are dealt into blocks with about as many tested samples each.
    block = (np.cumsum(sizes) - sizes) * blocks // max(total, 1)
    firsts = np.unique(block, return_index=True)[1]
    if total < _FEWEST_TESTED * len(a.tested) or len(firsts) < _BLOCKS:
        pair.too_little = "too few samples have been tested"
        return pair
    outcome = block_t(*(np.add.reduceat(part, firsts, dtype=np.float64) for part in (gains, sizes)))
    return msgspec.structs.replace(pair, test="block-t", pairs=len(firsts), **outcome._asdict())


def _shared(standings: list[Standing]) -> Longs:
    """Each model's counts in the stretches where all were tested on the same samples."""
    shift = max(standing.stretches.shift for standing in standings)
    counts = np.stack([standing.stretches.at(shift) for standing in standings])
    tested = counts.sum(axis=2)
    shared: Longs = counts[:, (tested == tested[0]).all(axis=0) & (tested[0] > 0)]
    return shared


def _shared_accuracy(spec: str, standings: dict[str, Standing]) -> Floats:
    """On the samples that all models have met or, until there are some, on the model's own."""
    own = standings[spec]
    counts = _shared([own, *standings.values()])[0].sum(axis=0)
    if counts.sum() == 0:
        return mean(own.scores["accuracy"], axis=0)
    return np.asarray(counts[RIGHT] / counts.sum())
