"""A report's figures as gauges for a monitoring system, on either engine."""

from typing import Any, NamedTuple

from streamfold.schemas.reports import Report

SCORES = ("accuracy", "kappa", "auc", "average_precision", "precision", "recall", "log_loss")
# Flink's gauges are whole numbers, and cannot be withdrawn. So a score is in millionths, and this
# value stands for one that is undefined.
_UNDEFINED = -(10**15)


class Series(NamedTuple):
    name: str
    labels: tuple[tuple[str, str], ...] = ()


def gauges_of(report: Report) -> dict[Series, float]:
    """Give each series its value. An undefined score has none."""
    gauges: dict[Series, float] = {
        Series("samples"): report.samples,
        Series("rejected"): report.rejected,
        Series("lost"): report.counts.lost,
        Series("labels"): report.counts.labels,
        Series("pending_labels"): report.counts.pending,
        Series("model_bytes"): sum(size.bytes for size in report.sizes.values()),
    }
    for alert in report.alerts:
        gauges[Series("alert", (("kind", alert.kind), ("column", alert.column or "-")))] = 1
    for model, scores in (report.baselines | report.models).items():
        for metric in SCORES:
            if (value := getattr(scores.window, metric)) is not None:
                gauges[Series("window_score", (("model", model), ("metric", metric)))] = value
    return gauges


class FlinkGauges:
    """Registers each series with an operator's metric group when it first has a value."""

    def __init__(self, group: Any) -> None:
        self._group = group.add_group("streamfold")
        self._values: dict[Series, int] = {}

    def update(self, report: Report) -> None:
        gauges = gauges_of(report)
        for series in gauges.keys() - self._values.keys():
            group = self._group
            for key, value in series.labels:
                group = group.add_group(key, value)
            group.gauge(series.name, lambda series=series: self._values[series])
        self._values = {
            series: _whole(series, gauges.get(series)) for series in (*self._values, *gauges)
        }


def _whole(series: Series, value: float | None) -> int:
    if series.name == "window_score":
        return _UNDEFINED if value is None else round(1e6 * value)
    return round(value or 0)
