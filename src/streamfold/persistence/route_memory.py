"""What a saved model holds besides its learners."""

from typing import Any

import msgspec

from streamfold.learners.base import Names
from streamfold.schemas.features import Schema


class RouteMemory(msgspec.Struct, kw_only=True):
    """The route step's state, which prepares new rows as those of training were."""

    run: str
    samples: int
    dictionaries: dict[str, Any]
    baselines: dict[str, Any]
    # What has been read of the job's topics or files.
    position: dict[str, Any] | None = None


def names_of(schema: Schema, memory: RouteMemory) -> Names:
    known = memory.dictionaries["categories"]
    categories = [dict(enumerate(known[name])) for name in schema.nominal]
    return Names(schema.numeric, schema.nominal, categories, memory.dictionaries["classes"])
