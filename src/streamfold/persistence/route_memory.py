"""What a saved model holds besides its learners."""

from typing import Any

import msgspec

from streamfold.features.calendar import CALENDAR_NAMES
from streamfold.learners.base import Names
from streamfold.schemas.features import Schema


class RouteMemory(msgspec.Struct, kw_only=True):
    """The route step's state, which prepares new rows as those of training were."""

    run: str
    samples: int
    dictionaries: dict[str, Any]
    baselines: dict[str, Any]
    # The clock and the samples that wait for labels, and the history of entities.
    waiting: dict[str, Any] | None = None
    history: dict[str, Any] | None = None
    # What has been read of the job's topics or files.
    position: dict[str, Any] | None = None


def names_of(schema: Schema, memory: RouteMemory) -> Names:
    known = memory.dictionaries["categories"]
    categories = [
        dict(zip(known[name]["codes"].tolist(), known[name]["names"], strict=True))
        for name in schema.nominal
    ]
    categories += [dict(enumerate(CALENDAR_NAMES[f.statistic])) for f in schema.derived if not f.by]
    seen, classes = schema.with_derived_numbers(), memory.dictionaries["classes"]
    return Names(seen.numeric, seen.nominal, categories, classes["names"])
