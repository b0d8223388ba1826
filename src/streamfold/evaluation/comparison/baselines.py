"""Whether a model beats the baselines, by the same confidence sequence as between models."""

from typing import NamedTuple

import numpy as np

from streamfold.evaluation.comparison.anytime import Gains
from streamfold.evaluation.metrics.counts import OUTCOMES
from streamfold.evaluation.metrics.prediction_log import BASELINES, MODEL
from streamfold.schemas.arrays import Floats

_OUTCOMES = np.arange(OUTCOMES)
# By baseline and outcome: 1 where only the model was right, and -1 where only the baseline was.
_GAINS = {name: (_OUTCOMES >> MODEL & 1) - (_OUTCOMES >> at & 1) for name, at in BASELINES.items()}
# What an outcome adds to each field of `Gains`.
_WEIGHTS = {name: np.array([gain**0, gain, gain**2], np.float64) for name, gain in _GAINS.items()}


class Lead(NamedTuple):
    """A model against one baseline."""

    ahead: bool
    significant: bool


def baseline_leads(
    outcomes: Floats, rare: int | None, overlap: int, level: float
) -> dict[str, Lead]:
    """Compare on accuracy, given the counts by [class, outcome] of all folds together.

    If a class is `rare`, it and the rest count equally, as in balanced accuracy. Dividing by
    `overlap` makes one sample's gain at most 1; the folds' own squares then bound its square.
    """
    groups = [outcomes.sum(axis=0)]
    if rare is not None:
        groups = [outcomes[rare], groups[0] - outcomes[rare]]
    if not all(counts.any() for counts in groups):
        return {}
    leads = {}
    for name, gain in _WEIGHTS.items():
        parts = [Gains(*(gain @ counts / overlap).tolist()) for counts in groups]
        ahead = sum(part.total / part.samples for part in parts) > 0
        low = sum(part.interval(level / len(parts))[0] for part in parts)
        leads[name] = Lead(ahead, low > 0)
    return leads
