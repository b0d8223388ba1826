"""A run of events inside the route step, before the folds get their roles."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamfold.schemas.arrays import Flags, Floats, Ints, Longs, State
from streamfold.schemas.blocks import MISSING, Strings, Words
from streamfold.schemas.ragged import concat_ragged, take_ragged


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
    slot: Ints | None = None

    def __len__(self) -> int:
        return len(self.sample)

    def take(self, rows: Longs | slice) -> "EventBatch":
        def taken(column: Any) -> Any:
            return column[rows] if isinstance(column, np.ndarray) else take_ragged(column, rows)

        return EventBatch(**{name: taken(column) for name, column in self._columns().items()})

    def pieces(self, most: int) -> list["EventBatch"]:
        if len(self) <= most:
            return [self]
        return [self.take(slice(start, start + most)) for start in range(0, len(self), most)]

    def sent_again(self) -> "EventBatch":
        never = np.zeros(len(self), np.bool_)
        slot = None if self.slot is None else np.full_like(self.slot, MISSING)
        return msgspec.structs.replace(self, arrives=never, reveals=never, slot=slot)

    def state(self) -> State:
        return self._columns()

    @staticmethod
    def restored(state: State) -> "EventBatch":
        batch = EventBatch(**state)
        batch.words, batch.ids = Words(*batch.words), batch.ids and Strings(*batch.ids)
        return batch

    @staticmethod
    def join(batches: Sequence["EventBatch"]) -> "EventBatch":
        def joined(name: str) -> Any:
            columns = [getattr(batch, name) for batch in batches]
            ragged = isinstance(columns[0], tuple)
            return concat_ragged(columns) if ragged else np.concatenate(columns)

        return EventBatch(**{name: joined(name) for name in batches[0]._columns()})

    def _columns(self) -> dict[str, Any]:
        columns = msgspec.structs.asdict(self)
        return {name: column for name, column in columns.items() if column is not None}
