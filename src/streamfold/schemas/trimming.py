"""Keeps a report within Kafka's default message size, by leaving out detail in a fixed order."""

from collections.abc import Iterator
from itertools import chain

import msgspec

from streamfold.schemas.reports import Counts, Report, Timeline

# What is left of 1 MB is for the parts that `_size` skips.
_MOST_BYTES = 850_000
_MOST_COUNT_BYTES = 50_000
_NAMES_KEPT = 10


def trim(report: Report) -> Report:
    """Change a new report in place. Every run of a job leaves out the same."""
    steps = _leave_out(report)
    while _size(report) > _MOST_BYTES and (step := next(steps, None)):
        report.omitted = [*report.omitted, step]
    if len(msgspec.json.encode(report.counts)) > _MOST_COUNT_BYTES:
        report.counts = msgspec.structs.replace(
            report.counts,
            unknown_keys=_commonest(report.counts.unknown_keys),
            excess_categories=_commonest(report.counts.excess_categories),
        )
        report.omitted = [*report.omitted, "rare names in counts"]
    return report


def encode_within(report: Report, most_bytes: int) -> bytes:
    """Encode a report for a topic that takes only small messages. Any report fits 5,000 bytes."""
    if len(encoded := msgspec.json.encode(report)) <= most_bytes:
        return encoded
    report = msgspec.json.decode(encoded, type=Report)
    for step in chain(_leave_out(report), _leave_only_the_headline(report)):
        report.omitted += [step] * (step not in report.omitted)
        if len(encoded := msgspec.json.encode(report)) <= most_bytes:
            break
    return encoded


def _leave_only_the_headline(report: Report) -> Iterator[str]:
    report.setup, report.features, report.rejections, report.weights = None, None, [], {}
    for model in report.models.values():
        model.roc = model.operating_points = model.calibration = None
        model.drifts = []
    yield "curves, drifts, setup, features, rejections and weights"
    first = report.ranking[0]
    report.models, report.ranking = {first: report.models[first]}, [first]
    report.comparisons, report.sizes, report.leader = [], {}, None
    yield "models but the first"
    report.baselines, report.alerts, report.notes, report.classes = {}, [], [], []
    report.counts = msgspec.structs.replace(report.counts, unknown_keys={}, excess_categories={})
    yield "baselines, alerts, notes and names"


def _leave_out(report: Report) -> Iterator[str]:
    """Each step removes one kind of detail, and names it."""
    models = report.models.values()
    folds = [fold for model in models for fold in model.folds]
    for fold in folds:
        fold.fading = None
    yield "folds.fading"
    report.timeline = Timeline()
    yield "timeline"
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
    steady = msgspec.structs.replace(
        report, run="", rejected=0, counts=Counts(), sizes={}, rejections=[], setup=None, weights={}
    )
    return len(msgspec.json.encode(steady))


def _commonest(counts: dict[str, int]) -> dict[str, int]:
    """Keep the commonest names. They are cut short, as a JSON key may be very long."""
    ordered = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return {name[:200]: count for name, count in ordered[:_NAMES_KEPT]}
