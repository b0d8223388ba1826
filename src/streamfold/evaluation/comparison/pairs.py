"""Ranks the models, and compares each pair of them."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from streamfold.evaluation.comparison.paired_losses import gains
from streamfold.evaluation.metrics.definitions import LOWER_IS_BETTER, OF_PROBABILITIES, mean
from streamfold.evaluation.reporting.model_scores import ModelScores
from streamfold.evaluation.schemes import Scheme
from streamfold.schemas.arrays import Floats
from streamfold.schemas.reports import Anytime, Comparison

# Two equally good learners give models that do differ a little, by the luck of their training.
# The squared gains count this many times, so that such luck seldom passes for a lead.
_WIDENING = 1.5


class Ranking(NamedTuple):
    metric: str
    specs: list[str]  # best first
    # Whether all were tested on the same samples. One that joined a running job was not.
    alike: bool


def tested_metric(ranked_by: str | None, rare: bool) -> str:
    """Choose what the confidence sequence is on. It needs a bounded loss on each sample."""
    return "brier" if ranked_by in OF_PROBABILITIES or (rare and not ranked_by) else "accuracy"


def rank(
    models: dict[str, ModelScores], sums: Floats, scheme: Scheme, asked: str | None, rare: bool
) -> Ranking:
    """Rank by the metric that was `asked` for or the default, unless no model has a score in it."""
    specs, tested = list(models), [sum(model.tested) for model in models.values()]
    alike, newest = len(set(tested)) == 1, tested.index(min(tested))
    metric = tested_metric(asked, rare)
    leads = [gains(pair, metric) for pair in sums[:, newest]]
    if not alike and all(lead.samples for lead in leads):
        # Each model's lead over the newest is on the same samples.
        scores = [lead.total / lead.samples for lead in leads]
        scores[newest] = 0.0
    else:
        default = "average_precision" if rare else "kappa" if scheme.fold_test else "accuracy"
        for metric in (asked or default, "accuracy"):
            sign = -1 if metric in LOWER_IS_BETTER else 1
            scores = [sign * float(mean(model.by_fold(metric))) for model in models.values()]
            if not (any(tested) and all(map(math.isnan, scores))):
                break
    order = np.argsort(np.negative(scores), kind="stable")
    return Ranking(metric, [specs[place] for place in order], alike)


def compare(
    models: dict[str, ModelScores],
    sums: Floats,
    ranking: Ranking,
    scheme: Scheme,
    level: float,
    final: bool,
) -> list[Comparison]:
    """Compare each model with those below it. `level` is shared out among the pairs."""
    specs, metric = list(models), tested_metric(ranking.metric, False)
    pairs = list(combinations(ranking.specs, 2))
    by_fold = ranking.alike and scheme.fold_test is not None
    comparisons = []
    for a, b in pairs:
        both = sums[specs.index(a), specs.index(b)]
        pair = Comparison(a=a, b=b, metric=ranking.metric if by_fold else "accuracy")
        pair.anytime = _anytime(both, metric, level / len(pairs), models[a].brier_range)
        if by_fold:
            difference = float(mean(_differences(models, pair)))
            pair.difference = None if math.isnan(difference) else difference
        elif (right := gains(both, "accuracy")).samples:
            pair.difference = right.total / right.samples
        comparisons.append(pair)
    if final and comparisons:
        _test_once(comparisons, models, scheme, by_fold)
    return comparisons


def better_of(pair: Comparison) -> str | None:
    """Name the model that the `anytime` interval shows to be better, if it shows either."""
    if pair.anytime is None or pair.anytime.low <= 0 <= pair.anytime.high:
        return None
    higher = pair.anytime.low > 0
    return pair.a if higher != (pair.anytime.metric in LOWER_IS_BETTER) else pair.b


def _anytime(both: Floats, metric: str, level: float, brier_range: int) -> Anytime:
    lead, scale = gains(both, metric), -brier_range if metric == "brier" else 1
    widened = lead._replace(squares=_WIDENING * lead.squares)
    low, high = sorted(scale * end for end in widened.interval(level))
    difference = scale * lead.total / lead.samples + 0.0 if lead.samples else None
    return Anytime(metric=metric, difference=difference, low=low, high=high)


def _differences(models: dict[str, ModelScores], pair: Comparison) -> Floats:
    return models[pair.a].by_fold(pair.metric) - models[pair.b].by_fold(pair.metric)


def _test_once(
    comparisons: list[Comparison], models: dict[str, ModelScores], scheme: Scheme, by_fold: bool
) -> None:
    # It imports scipy, which is slow to load.
    from streamfold.evaluation.comparison import single_look

    for pair in comparisons:
        if by_fold and scheme.fold_test:
            differences = _differences(models, pair)
            single_look.over_folds(pair, scheme.fold_test, differences, len(models) - 1)
        else:
            totals = models[pair.a].totals, models[pair.b].totals
            single_look.over_blocks(pair, *totals, scheme.reserves)
    single_look.adjust(comparisons[: len(models) - 1])
