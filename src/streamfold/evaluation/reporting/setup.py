"""Describes a job in its reports, so that they can be read without it."""

import re

from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.schemas.reports import Setup

_MOST_NAMES = 60
_LONGEST_TEXT = 100
_ALWAYS_SHOWN = ("window", "delay")
_SHOWN_IF_SET = (
    *("labels", "label_time", "label_wait", "unlabelled", "entities"),
    *("threshold", "class_weight", "beta", "fading", "seed", "load"),
)


def setup_of(job: Job, schema: Schema) -> Setup:
    uses = {
        "numeric": schema.numeric,
        "nominal": schema.nominal,
        "text": schema.text,
        "derived": [feature.name for feature in schema.derived],
        "id": [schema.id],
        "time": [job.time],
        "weight": [schema.weight],
        "left out": schema.left_out,
    }
    columns = {use: _shortened([name for name in names if name]) for use, names in uses.items()}
    default = Job(source="")
    keys = [key for key in _SHOWN_IF_SET if getattr(job, key) != getattr(default, key)]
    return Setup(
        source=_text(job.source),
        target=_text(schema.target),
        columns={use: names for use, names in columns.items() if names},
        settings={key: _text(getattr(job, key)) for key in (*_ALWAYS_SHOWN, *keys)},
    )


def _shortened(names: list[str]) -> list[str]:
    more = len(names) - _MOST_NAMES
    return [*map(_text, names[:_MOST_NAMES]), *[f"and {more:,} more"] * (more > 0)]


def _text(value: object) -> str:
    if isinstance(value, dict):
        value = tuple(f"{key}={each:g}" for key, each in value.items())
    text = ", ".join(value) if isinstance(value, tuple) else str(value)
    # An address may hold a password.
    text = re.sub(r"(?<=://)[^/]*@", "", text)
    return text if len(text) <= _LONGEST_TEXT else "…" + text[-_LONGEST_TEXT:]
