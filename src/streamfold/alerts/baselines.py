"""An alert about a model that used to match a baseline, and has fallen below it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.alerts.column_tests import WINDOW
from streamfold.compiled import inline, kernel, unsigned
from streamfold.schemas import stored
from streamfold.schemas.arrays import Ints, Longs, State
from streamfold.schemas.reports import Alert

# In standard deviations of McNemar's test, on a window of scored samples.
_RAISED_ABOVE = 5.0
_CLEARED_BELOW = 1.0

_TALLY = np.dtype(
    [
        # The open window: the samples scored, the first one's number, and the samples on which
        # only the baseline, or only the model, was right in most folds.
        *((name, "i8") for name in ("scored", "first", "losses", "wins")),
        # Whether the model has been at least as good in some window.
        ("has_matched", "i8"),
        ("since", "i8"),  # 0 if there is no alert
    ]
)


class Outcomes(NamedTuple):
    """One model's results on the rows of a block."""

    sample: Longs
    label: Ints
    tested: Ints  # by how many folds
    wrong: Ints  # in how many of them


class BaselineMonitor:
    """Watches one model."""

    def __init__(self, spec: str, baselines: list[str]) -> None:
        self._spec, self._baselines = spec, baselines
        self._tallies = np.zeros(len(baselines), _TALLY)

    def process(
        self, outcomes: Outcomes, predicted: Mapping[str, Ints], report_rows: list[int]
    ) -> list[list[Alert]]:
        """Take a block and each baseline's predictions. List the alerts after each report's row."""
        baselines = tuple(predicted[name] for name in self._baselines)
        ends = np.array([*report_rows, len(outcomes.label)])
        since = np.empty((len(ends), len(baselines)), np.int64)
        _compare_all(self._tallies, outcomes, baselines, ends, since)
        return [self._alerts(starts) if any(starts) else [] for starts in since[:-1].tolist()]

    def state(self) -> State:
        return {"tallies": self._tallies}

    def restore(self, state: State) -> None:
        self._tallies = stored.array(state, "tallies", _TALLY, self._tallies.shape)

    def _alerts(self, starts: list[int]) -> list[Alert]:
        below = {name: since for name, since in zip(self._baselines, starts, strict=True) if since}
        message = f"{self._spec} has become less accurate than {' and '.join(below)}."
        return [Alert(kind="below-baseline", since=min(below.values()), message=message)]


@kernel
def _compare_all(
    tallies: NDArray[Any],
    outcomes: Outcomes,
    baselines: tuple[Ints, ...],
    ends: Longs,
    since: Longs,
) -> None:
    for number in range(len(baselines)):
        for part in range(len(ends)):
            start = ends[part - 1] if part else 0
            _compare(tallies[number], outcomes, baselines[number], start, ends[part])
            since[part, number] = tallies[number]["since"]


@inline
def _compare(tally: Any, outcomes: Outcomes, baseline: Ints, start: int, end: int) -> None:
    while start < end:
        # No more rows than could fill the window, so that the loop over them needs no test.
        stop = min(end, start + WINDOW - tally["scored"])
        # Sums of 32 bits take half as many vector operations.
        scored = losses = wins = np.int32(0)
        for row in range(unsigned(start), unsigned(stop)):
            tested, wrong = outcomes.tested[row], np.int32(2 * outcomes.wrong[row])
            right = baseline[row] == outcomes.label[row]
            scored = np.int32(scored + (tested > 0))
            losses = np.int32(losses + (right & (wrong > tested)))
            wins = np.int32(wins + ((not right) & (wrong < tested)))
        while scored and not tally["scored"] and not outcomes.tested[start]:
            start += 1
        if not tally["scored"]:
            tally["first"] = outcomes.sample[start] if scored else 0
        tally["scored"] += scored
        tally["losses"] += losses
        tally["wins"] += wins
        if tally["scored"] == WINDOW:
            behind, deviation = (
                tally["losses"] - tally["wins"],
                np.sqrt(tally["losses"] + tally["wins"]),
            )
            tally["has_matched"] |= behind <= 0
            if behind <= _CLEARED_BELOW * deviation:
                tally["since"] = 0
            elif behind > _RAISED_ABOVE * deviation and tally["has_matched"] and not tally["since"]:
                tally["since"] = tally["first"]
            tally["scored"] = tally["losses"] = tally["wins"] = 0
        start = stop
