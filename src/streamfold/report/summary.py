"""A report as rows and sentences, for the terminal and the HTML page alike."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from streamfold.evaluation.comparison.pairs import better_of
from streamfold.evaluation.metrics.wording import UNDEFINED, metric_words, score_text, shown
from streamfold.evaluation.reporting.rejections import place_of
from streamfold.schemas.derived import derived_lines
from streamfold.schemas.features import Schema
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import (
    BaselineReport,
    Comparison,
    Leader,
    ModelReport,
    OperatingPoints,
    Report,
    Switch,
)

ANYTIME_HEADINGS = ("models", "metric", "difference", "95% interval", "beyond chance")
TEST_HEADINGS = ("models", "metric", "difference", "95% interval", "test", "p", "Holm p")

_USUAL_METRICS = ("accuracy", "kappa", "kappa_t", "kappa_m", "auc")
_RARE_CLASS_METRICS = ("average_precision", "precision", "recall", "auc", "brier")
_ROUND_THRESHOLDS = (0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_FEATURES_SHOWN = 5

_COUNT_WORDS = {
    "lost": "lost before they were read",
    "warm_up": "in the warm-up",
    "unlabelled": "came without a label",
    "labels": "delayed labels",
    "pending": "waiting for a label",
    "expired": "expired",
    "crowded_out": "could not wait for a label",
    "early_labels": "labels before their sample",
    "waiting_labels": "labels waiting for their sample",
    "repeated_labels": "repeated labels",
    "unmatched_labels": "labels for no sample",
    "repeated_ids": "repeated ids",
    "late": "out of order",
    "time_outliers": "timestamps out of line",
    "tombstones": "tombstones",
    "deletes": "deletes",
}
_NAMES_SHOWN = 12


class RankingRow(NamedTuple):
    name: str
    rank: int | None  # None for a baseline
    cells: list[str]  # under `score_headings`
    drifts: str


def shown_metrics(report: Report) -> list[str]:
    """Choose the tables' metrics. The first is also shown over the window."""
    usual = _RARE_CLASS_METRICS if report.positive_is_rare else _USUAL_METRICS
    return [*[report.ranked_by] * (report.ranked_by not in usual), *usual]


def score_headings(report: Report) -> list[str]:
    first, *others = map(metric_words, shown_metrics(report))
    return [first, "window", *others]


def ranking_rows(report: Report) -> list[RankingRow]:
    """List the models, best first, then the baselines."""
    metrics, rows = shown_metrics(report), []
    for rank, spec in enumerate(report.ranking, 1):
        model = report.models[spec]
        drifts = f"{model.drift_count:,}" if model.detects_drift else UNDEFINED
        rows.append(RankingRow(spec, rank, _scores(model, metrics), drifts))
    return rows + [
        RankingRow(name, None, _scores(scores, metrics), "")
        for name, scores in report.baselines.items()
    ]


def anytime_cells(pair: Comparison) -> list[str]:
    if (anytime := pair.anytime) is None:
        return [f"{pair.a} − {pair.b}", *[UNDEFINED] * 4]
    cells = _pair_cells(pair, anytime.metric, anytime.difference, (anytime.low, anytime.high))
    return [*cells, "yes" if better_of(pair) else "no"]


def test_cells(pair: Comparison) -> list[str]:
    return [
        *_pair_cells(pair, pair.metric, pair.difference, pair.interval),
        f"too little to tell: {pair.too_little}" if pair.too_little else pair.test or UNDEFINED,
        shown(pair.p_value, ".2g"),
        shown(pair.p_adjusted, ".2g"),
    ]


def operating_rows(points: OperatingPoints) -> list[tuple[list[str], bool]]:
    """List round thresholds and the one of highest F1, and say which row is that one."""
    shares = list(zip(points.precision, points.recall, points.flagged, strict=True))
    f1 = [2 * p * r / (p + r) if p else 0.0 for p, r, _ in shares]
    best = f1.index(max(f1))
    return [
        ([f"{threshold:g}", shown(p, ".1%"), f"{r:.1%}", f"{f1[at]:.3f}", f"{n:.2%}"], at == best)
        for at, (threshold, (p, r, n)) in enumerate(zip(points.threshold, shares, strict=True))
        if threshold in _ROUND_THRESHOLDS or at == best
    ]


def setup_rows(report: Report) -> list[tuple[str, str]]:
    if (setup := report.setup) is None:
        return []
    settings = setup.settings | {"window": f"{int(setup.settings['window']):,} tested samples"}
    if (delay := settings["delay"]).isdigit():
        settings["delay"] = f"{int(delay):,} samples" if int(delay) else "none"
    return [
        ("source", setup.source),
        ("target", setup.target),
        ("classes", _listed(report.classes)),
        *((f"{use} columns", " · ".join(names)) for use, names in setup.columns.items()),
        ("validation", report.validation),
        *settings.items(),
        ("run", report.run),
    ]


def alert_lines(report: Report) -> list[str]:
    return [f"Alert since sample {alert.since:,}: {alert.message}" for alert in report.alerts]


def leader_line(leader: Leader) -> str:
    switches = f"{leader.switch_count:,} switch{'es' * (leader.switch_count != 1)}"
    return f"Serving {leader.model}, after {switches}."


def switch_line(switch: Switch) -> str:
    return (
        f"From sample {switch.sample:,}, {switch.model} is served in place of {switch.previous}: "
        f"its {metric_words(switch.metric)} had been better."
    )


def detail_lines(report: Report) -> list[str]:
    """Say shortly what the page shows at length."""
    lines = []
    for group in report.rejections:
        column = f" in {group.column}" if group.column else ""
        where, reason = group.examples[0]
        lines.append(f"Rejected{column}: {group.count:,}, such as {where}: {reason}")
    if report.features and (scores := list(report.features.scores.items())[:_FEATURES_SHOWN]):
        shares = " · ".join(f"{name} {share:.1%}" for name, share in scores)
        lines.append(f"Top features, by {report.features.method}: {shares}")
    for spec, weights in report.weights.items():
        members = " · ".join(f"{member} {weight:z.2f}" for member, weight in weights.items())
        lines.append(f"Weights in {spec}: {members}")
    if report.leader:
        lines += [*map(switch_line, report.leader.switches[-3:]), leader_line(report.leader)]
    return lines


def account(report: Report) -> str:
    """What became of the records."""
    parts = [f"{report.samples:,} samples", f"{report.rejected:,} rejected"]
    counts = msgspec.structs.asdict(report.counts)
    wording = dict(_COUNT_WORDS)
    if counts["labels"] or counts["pending"] or counts["expired"]:
        # Where labels come apart from their samples, it is no news that samples had none.
        del wording["unlabelled"]
    if report.setup and (assumed := report.setup.settings.get("unlabelled")):
        wording["expired" if "unlabelled" not in wording else "unlabelled"] = f"taken as {assumed}"
    parts += [f"{counts[key]:,} {words}" for key, words in wording.items() if counts[key]]
    parts.append(report.validation)
    if report.positive is not None:
        parts.append(f"positive class: {report.positive}")
    return " · ".join(parts)


def remarks(report: Report) -> list[str]:
    """The report's notes, and any input that it could not use."""
    unused = {
        "Keys outside the schema were not used": report.counts.unknown_keys,
        "Categories past the limit were treated as missing": report.counts.excess_categories,
    }
    return report.notes + [
        f"{words}: {_listed(f'{name} ({count:,})' for name, count in names.items())}."
        for words, names in unused.items()
        if names
    ]


def schema_lines(schema: Schema) -> list[str]:
    kinds = {"numeric": schema.numeric, "nominal": schema.nominal, "text": schema.text}
    lines = [f"target: {schema.target}"]
    lines += [f"{kind} ({len(names)}): {_listed(names)}" for kind, names in kinds.items() if names]
    lines += [
        f"{use}: {name}" for use in ("id", "weight", "time") if (name := getattr(schema, use))
    ]
    lines += derived_lines(schema.derived)
    lines += [f"left out: {name} {reason}" for name, reason in schema.left_out.items()]
    return lines + [f"check: {name} {reason}" for name, reason in schema.flagged.items()]


def rejection_line(rejection: Rejection) -> str:
    column = rejection.column and f"column {rejection.column}"
    return f"rejected {', '.join(filter(None, [place_of(rejection), column]))}: {rejection.reason}"


def _pair_cells(
    pair: Comparison, metric: str, difference: float | None, interval: tuple[float, float] | None
) -> list[str]:
    form = "+z.5f" if metric == "brier" else "+z.4f"
    ends = " to ".join(format(end, form) for end in interval) if interval else UNDEFINED
    return [f"{pair.a} − {pair.b}", metric_words(metric), shown(difference, form), ends]


def _scores(scores: ModelReport | BaselineReport, metrics: list[str]) -> list[str]:
    first, *others = (score_text(metric, getattr(scores, metric)) for metric in metrics)
    return [first, score_text(metrics[0], getattr(scores.window, metrics[0])), *others]


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = len(every) - _NAMES_SHOWN
    return ", ".join(every[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
