"""The view of a run in progress: redrawn in a terminal, and plain lines anywhere else."""

import time
from collections import defaultdict, deque
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner

from streamfold.evaluation.metrics.wording import UNDEFINED
from streamfold.report import summary
from streamfold.report.terminal import console, describe_schema, print_status, ranking_table, text
from streamfold.report.watcher import Watcher
from streamfold.schemas.features import Schema
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Report

_BARS = "▁▂▃▄▅▆▇█"
_SPARK_LENGTH = 16
_REJECTIONS_SHOWN = 10
_RATE_REPORTS = 20


class LiveView(Watcher):
    """Writes to standard error."""

    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._live = Live(console=self._console, transient=True, refresh_per_second=4)
        self._pause = 0.25 if self._console.is_terminal else 2.0
        self._shown_at = time.monotonic()
        self._recent: deque[tuple[float, int]] = deque(maxlen=_RATE_REPORTS)
        self._windows: defaultdict[str, deque[float]] = defaultdict(
            lambda: deque(maxlen=_SPARK_LENGTH)
        )
        self._drifts: deque[str] = deque(maxlen=3)
        self._alerts: dict[tuple[str, str | None], str] = {}
        self._switches = 0
        self._rejections = 0
        self._compiled = False

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.update(Spinner("dots", "starting"))
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._shown_at >= self._pause

    def begin(self, schema: Schema) -> None:
        describe_schema(schema)

    def update(self, report: Report, always: bool = False) -> None:
        """Plain lines are at least two seconds apart, unless `always`."""
        self._recent.append((time.monotonic(), report.samples))
        for spec, model in report.models.items():
            if (score := getattr(model.window, summary.shown_metrics(report)[0])) is not None:
                self._windows[spec].append(score)
            if model.drifts:
                line = f"drift in {spec} at sample {model.drifts[-1].sample:,}"
                self._drifts.extend([line] * (line not in self._drifts))
        self._announce(report)
        if self._console.is_terminal:
            self._live.update(self._picture(report))
        elif always or self.due:
            print_status(self._line(report))
        else:
            return
        self._shown_at = time.monotonic()

    def reject(self, rejection: Rejection) -> None:
        self._rejections += 1
        if self._rejections <= _REJECTIONS_SHOWN:
            print_status(summary.rejection_line(rejection))
        elif self._rejections == _REJECTIONS_SHOWN + 1:
            print_status("further rejections are counted but not shown; --rejected keeps them all")

    def compiling(self) -> None:
        if not self._compiled:
            print_status("compiling for this machine; later runs start at once")
        self._compiled = True

    def _announce(self, report: Report) -> None:
        """Print each switch of the leader, and each start and end of an alert, once."""
        if leader := report.leader:
            unseen = min(leader.switch_count - self._switches, len(leader.switches))
            for switch in leader.switches[len(leader.switches) - unseen :]:
                print_status(summary.switch_line(switch))
            self._switches = leader.switch_count
        keys = [(alert.kind, alert.column) for alert in report.alerts]
        alerts = dict(zip(keys, summary.alert_lines(report), strict=True))
        for key, line in alerts.items():
            if key not in self._alerts:
                print_status(line)
        for key, line in self._alerts.items():
            if key not in alerts:
                print_status(f"Ended by sample {report.samples:,}. {line}")
        self._alerts = alerts

    def _picture(self, report: Report) -> RenderableType:
        sparks = {spec: _spark(list(scores)) for spec, scores in self._windows.items()}
        parts: list[RenderableType] = [text(summary.account(report) + self._rate())]
        if self.progress is not None:
            parts.append(ProgressBar(total=1.0, completed=self.progress, width=60))
        parts.append(ranking_table(report, sparks))
        parts += [text(line, "yellow") for line in self._drifts]
        parts += [text(line, "red") for line in self._alerts.values()]
        if report.leader:
            parts.append(text(summary.leader_line(report.leader)))
        return Group(*parts, text(report.verdict))

    def _line(self, report: Report) -> str:
        done = "" if self.progress is None else f" ({self.progress:.0%})"
        scores = ", ".join(
            f"{row.name}{'' if row.rank else ' baseline'} {row.cells[0]}"
            + (f" ({row.drifts} drifts)" if row.drifts not in ("", "0", UNDEFINED) else "")
            for row in summary.ranking_rows(report)
            if row.rank or row.cells[0] != UNDEFINED
        )
        if (heading := summary.score_headings(report)[0]) != "accuracy":
            scores = f"{heading}: {scores}"
        counts = f"{report.samples:,} samples{done} · {report.rejected:,} rejected"
        return f"{counts}{self._rate()} · {scores}"

    def _rate(self) -> str:
        (first_time, first), (last_time, last) = self._recent[0], self._recent[-1]
        if last <= first or last_time - first_time < 0.2:
            return ""
        return f" · {(last - first) / (last_time - first_time):,.0f}/s"


def _spark(scores: list[float]) -> str:
    # At least ten points from top to bottom, so that noise does not look like drift.
    top = max(scores)
    span = max(top - min(scores), 0.1)
    return "".join(_BARS[round((1 - (top - score) / span) * (len(_BARS) - 1))] for score in scores)
