"""Keeps a report within Kafka's default message size, by leaving out detail in a fixed order."""

from collections.abc import Iterator

import msgspec

from streamfold.schemas.reports import Counts, Report

# What is left of 1 MB is for the parts that `_size` skips.
_MOST_BYTES = 900_000
_MOST_COUNT_BYTES = 50_000
_NAMES_KEPT = 10


def trim(report: Report) -> Report:
    omitted = []
    steps = _leave_out(report)
    while _size(report) > _MOST_BYTES and (step := next(steps, None)):
        omitted.append(step)
    if len(msgspec.json.encode(report.counts)) > _MOST_COUNT_BYTES:
        report.counts = msgspec.structs.replace(
            report.counts,
            unknown_keys=_commonest(report.counts.unknown_keys),
            excess_categories=_commonest(report.counts.excess_categories),
        )
        omitted.append("rare names in counts")
    report.omitted = omitted
    return report


def _leave_out(report: Report) -> Iterator[str]:
    """Each step removes one kind of detail, and names it."""
    models = report.models.values()
    folds = [fold for model in models for fold in model.folds]
    for fold in folds:
        fold.fading = None
    yield "folds.fading"
    for model in models:
        model.window.per_class = model.fading.per_class = None
    yield "window.per_class and fading.per_class"
    for model in models:
        model.confusion = None
    yield "confusion"
    for model in models:
        model.per_class = None
    yield "per_class"
    for fold in folds:
        fold.window = None
    yield "folds.window"
    del report.comparisons[len(models) - 1 :]
    yield "comparisons without the leader"
    for model in models:
        model.folds = []
    yield "folds"
    report.classes = report.classes[:_NAMES_KEPT]
    yield f"classes after the first {_NAMES_KEPT}"


def _size(report: Report) -> int:
    """Measure a report without the parts that vary between runs, so that all omit the same."""
    steady = msgspec.structs.replace(report, run="", rejected=0, counts=Counts(), sizes={})
    return len(msgspec.json.encode(steady))


def _commonest(counts: dict[str, int]) -> dict[str, int]:
    """Keep the commonest names. They are cut short, as a JSON key may be very long."""
    ordered = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return {name[:200]: count for name, count in ordered[:_NAMES_KEPT]}
