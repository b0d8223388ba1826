"""A report as rows and sentences, for the terminal and the HTML page alike."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from streamfold.schemas.features import Schema
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import BaselineReport, Comparison, ModelReport, Report

SCORE_HEADINGS = ("accuracy", "window", "kappa", "kappa_t", "kappa_m", "AUC")
COMPARISON_HEADINGS = ("models", "metric", "difference", "95% interval", "test", "p", "Holm p")
UNDEFINED = "–"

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
    cells: list[str]  # under SCORE_HEADINGS
    drifts: int


def ranking_rows(report: Report) -> list[RankingRow]:
    """The models, best first, then the baselines."""
    rows = [
        RankingRow(spec, rank, _scores(report.models[spec]), report.models[spec].drift_count)
        for rank, spec in enumerate(report.ranking, 1)
    ]
    return rows + [RankingRow(name, None, _scores(s), 0) for name, s in report.baselines.items()]


def comparison_cells(pair: Comparison) -> list[str]:
    interval = " to ".join(f"{end:+z.4f}" for end in pair.interval) if pair.interval else UNDEFINED
    return [
        f"{pair.a} − {pair.b}",
        pair.metric,
        shown(pair.difference, "+z.4f"),
        interval,
        f"too little to tell: {pair.too_little}" if pair.too_little else pair.test or UNDEFINED,
        shown(pair.p_value, ".2g"),
        shown(pair.p_adjusted, ".2g"),
    ]


def account(report: Report) -> str:
    """What became of the records."""
    parts = [f"{report.samples:,} samples", f"{report.rejected:,} rejected"]
    counts = msgspec.structs.asdict(report.counts)
    parts += [f"{counts[key]:,} {words}" for key, words in _COUNT_WORDS.items() if counts[key]]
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
    lines += [f"{use}: {name}" for use in ("id", "weight") if (name := getattr(schema, use))]
    lines += [f"left out: {name} {reason}" for name, reason in schema.left_out.items()]
    return lines + [f"check: {name} {reason}" for name, reason in schema.flagged.items()]


def rejection_line(rejection: Rejection) -> str:
    places = ("topic", "partition", "offset", "line", "column")
    found = [(place, getattr(rejection, place)) for place in places]
    where = ", ".join(f"{place} {value}" for place, value in found if value is not None)
    return f"rejected {where}: {rejection.reason}"


def shown(value: float | None, form: str) -> str:
    return UNDEFINED if value is None else format(value, form)


def _scores(scores: ModelReport | BaselineReport) -> list[str]:
    shares = [shown(share, ".2%") for share in (scores.accuracy, scores.window.accuracy)]
    others = (scores.kappa, scores.kappa_t, scores.kappa_m, scores.auc)
    return shares + [shown(score, "z.3f") for score in others]


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = len(every) - _NAMES_SHOWN
    return ", ".join(every[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
