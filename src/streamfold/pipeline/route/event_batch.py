"""A run of events inside the route step, before the folds get their roles."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamfold.schemas import stored
from streamfold.schemas.arrays import Flags, Floats, Ints, Longs, State
from streamfold.schemas.blocks import MISSING, NO_TIME, Strings, Words
from streamfold.schemas.limits import WEIGHT
from streamfold.schemas.ragged import concat_ragged, take_ragged
from streamfold.streams.held_blocks import ColumnNames, by_name, checked_numbers


class EventBatch(msgspec.Struct, kw_only=True):
    """On each row a sample arrives, or its label becomes known, or both.

    A row with neither is one that the validation scheme sends again.
    """

    arrives: Flags
    reveals: Flags
    sample: Longs
    label: Ints
    numbers: Floats
    categories: Ints
    words: Words
    # Each of these is on all of a job's batches or on none.
    weights: Floats | None = None
    ids: Strings | None = None
    times: Longs | None = None
    keys: Longs | None = None
    slot: Ints | None = None

    def __len__(self) -> int:
        return len(self.sample)

    def take(self, rows: Longs | slice) -> "EventBatch":
        def taken(column: Any) -> Any:
            return column[rows] if isinstance(column, np.ndarray) else take_ragged(column, rows)

        return EventBatch(**{name: taken(column) for name, column in self.columns().items()})

    def sent_again(self) -> "EventBatch":
        never = np.zeros(len(self), np.bool_)
        slot = None if self.slot is None else np.full_like(self.slot, MISSING)
        return msgspec.structs.replace(self, arrives=never, reveals=never, slot=slot)

    def columns(self) -> State:
        """The columns that it has, by name."""
        columns = msgspec.structs.asdict(self)
        return {name: column for name, column in columns.items() if column is not None}

    def restored(self, state: State, before: ColumnNames, now: ColumnNames) -> "EventBatch":
        """Stored rows, with the columns that this batch has. Those that they lack are missing."""
        count = len(state["sample"])
        no_ids = np.zeros(count + 1, np.int64), np.zeros(0, np.uint8)
        columns = state | checked_columns(state, count, before, now)
        columns |= {"words": Words(*state["words"]), "ids": Strings(*state.get("ids", no_ids))}
        return EventBatch(**{name: columns[name] for name in self.columns()})

    @staticmethod
    def join(batches: Sequence["EventBatch"]) -> "EventBatch":
        def joined(name: str) -> Any:
            columns = [getattr(batch, name) for batch in batches]
            ragged = isinstance(columns[0], tuple)
            return concat_ragged(columns) if ragged else np.concatenate(columns)

        return EventBatch(**{name: joined(name) for name in batches[0].columns()})


def checked_columns(state: State, count: int, before: ColumnNames, now: ColumnNames) -> State:
    """Check the stored columns that describe samples, and arrange their features as `now`."""
    state = {"weights": np.ones(count), "times": np.full(count, NO_TIME)} | state
    numbers = checked_numbers(state, "numbers", (count, len(before.numeric)))
    categories = stored.array(state, "categories", np.int32, (count, len(before.nominal)), MISSING)
    return {
        "sample": stored.array(state, "sample", np.int64, (count,), 0),
        "numbers": by_name(numbers, before.numeric, now.numeric, np.nan),
        "categories": by_name(categories, before.nominal, now.nominal, MISSING),
        "weights": stored.array(state, "weights", np.float64, (count,), 0, WEIGHT),
        "times": stored.array(state, "times", np.int64, (count,)),
    }
