"""Which class counts as positive."""

from typing import Any

from streamfold.evaluation.metrics.prediction_log import DecisionRule
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.job import Job

_USUAL_NAMES = ("1", "true", "yes")
_RARE_SHARE = 0.1
# Fewer tested samples do not show that a class is rare.
_FEWEST_SAMPLES = 100


def positive_class(job: Job, classes: list[str]) -> int | None:
    """Return its code: MISSING if the named class has not occurred, and None if there is none.

    The default is chosen between the first two classes, so it never changes once both are known.
    A third class ends it, unless a threshold depends on it.
    """
    if job.positive is not None:
        return classes.index(job.positive) if job.positive in classes else MISSING
    if len(classes) > 2 and job.threshold is None:
        return None
    for code, name in enumerate(classes[:2]):
        if name.lower() in _USUAL_NAMES:
            return code
    return 1 if len(classes) > 1 else None


def is_rare(positives: Any, samples: Any) -> Any:
    """Take numbers or arrays of them."""
    return (positives > 0) & (positives < _RARE_SHARE * samples) & (samples >= _FEWEST_SAMPLES)


def decision_rule(job: Job, classes: list[str]) -> DecisionRule:
    if job.threshold is None or (positive := positive_class(job, classes)) is None:
        return DecisionRule()
    return DecisionRule(positive, job.threshold)
