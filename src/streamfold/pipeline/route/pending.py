"""The features of samples that await a label, each in a numbered slot."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import kernel, unsigned
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.event_batch import EventBatch, checked_columns
from streamfold.pipeline.route.label_matching import FROM_PENDING, Matches
from streamfold.schemas import stored
from streamfold.schemas.arrays import Ints, Longs, State, grown
from streamfold.schemas.blocks import MISSING, Strings, Words
from streamfold.schemas.ragged import check_items, gather_runs
from streamfold.streams.held_blocks import ColumnNames

# For each waiting sample: its place on the stack of slots, and the baselines' predictions.
_SLOT_BYTES = 12


class PendingSamples:
    def __init__(self, plan: Plan, blank: EventBatch, derived_bytes: int) -> None:
        self._names = ColumnNames.of(plan.schema)
        # A late label's row needs its id and its time only for a file of predictions.
        unneeded = ["arrives", "reveals", "label", "keys"]
        unneeded += [] if plan.writes_rows and plan.schema.id else ["ids"]
        unneeded += [] if plan.writes_rows and plan.schema.time else ["times"]
        unneeded += [] if plan.schema.text else ["words"]
        kept = {name: column for name, column in blank.columns().items() if name not in unneeded}
        self._columns = {name: kept[name] for name in kept if not isinstance(kept[name], tuple)}
        self._heaps = {name: _Heap(kept[name]) for name in kept if name not in self._columns}
        own = sum(each.itemsize * np.prod(each.shape[1:]) for each in self._columns.values())
        self.bytes_each = int(own) + 16 * len(self._heaps) + _SLOT_BYTES + derived_bytes

    def sizes(self, batch: EventBatch) -> Longs:
        """The bytes that each row would take while it waits."""
        sizes = np.full(len(batch), self.bytes_each)
        for name, heap in self._heaps.items():
            sizes += np.diff(getattr(batch, name).starts) * heap.item_bytes
        return sizes

    def exchange(self, batch: EventBatch, matches: Matches, slots: int, free: Ints) -> EventBatch:
        """Keep the samples that must wait, and make a row for each event."""
        columns: State = {}
        for name, column in batch.columns().items():
            if name in self._columns:
                self._columns[name] = _covering(self._columns[name], slots)
                columns[name] = _exchanged(column, self._columns[name], matches)
            elif name in self._heaps:
                columns[name] = self._heaps[name].exchange(column, matches, slots, free)
            elif isinstance(column, Strings | Words):
                columns[name] = _on_arrivals(column, matches)
            elif name in ("times", "keys"):
                columns[name] = _exchanged(column, column[:0], matches)
        arrives, (_, slot, label, reveals) = matches.record != FROM_PENDING, matches
        return EventBatch(**columns, arrives=arrives, reveals=reveals, label=label, slot=slot)

    def state(self, slots: int) -> State:
        return {
            "names": self._names,
            "columns": {name: column[:slots] for name, column in self._columns.items()},
            "heaps": {name: heap.state(slots) for name, heap in self._heaps.items()},
        }

    def restore(self, state: State, slots: int) -> Longs:
        """Return the bytes that each slot takes. What the state lacks is missing."""
        before = ColumnNames(*state["names"])
        columns = checked_columns(state["columns"], slots, before, self._names)
        self._columns = {name: columns[name].copy() for name in self._columns}
        sizes = np.full(slots, self.bytes_each)
        for name in self._heaps.keys() & state["heaps"].keys():
            sizes += self._heaps[name].restore(state["heaps"][name], slots)
        return sizes


class _Heap:
    """Each slot's words or id, appended to one array that is compacted as it grows."""

    def __init__(self, blank: Strings | Words) -> None:
        self._kind, self._items = type(blank), blank[1]
        self._spans = np.zeros((0, 2), np.int64)  # each slot's first item and length
        self._end = self._compacted = 0
        # Dead items may take as much room as live ones.
        self.item_bytes: int = 2 * self._items.itemsize

    def exchange(self, column: Strings | Words, matches: Matches, slots: int, free: Ints) -> Any:
        starts, items = column
        end = self._end + len(items)
        self._items, self._spans = _covering(self._items, end), _covering(self._spans, slots)
        self._items[self._end : end] = items
        spans = np.column_stack([self._end + starts[:-1], np.diff(starts)])
        spans, self._end = _exchanged(spans, self._spans, matches), end
        events = self._kind(*gather_runs(self._items, spans[:, 0], spans[:, 1]))
        if self._end > 2 * self._compacted + slots:
            self._spans[free, 1] = 0
            starts, self._items = gather_runs(self._items, self._spans[:, 0], self._spans[:, 1])
            self._spans[:, 0] = starts[:-1]
            self._end = self._compacted = len(self._items)
        return events

    def state(self, slots: int) -> State:
        return {"spans": grown(self._spans, (slots, 2))[:slots], "items": self._items[: self._end]}

    def restore(self, state: State, slots: int) -> Longs:
        self._items = check_items(self._kind, state["items"]).copy()
        self._end = self._compacted = len(self._items)
        self._spans = stored.array(state, "spans", np.int64, (slots, 2), 0, self._end).copy()
        lengths: Longs = self._spans[:, 1]
        fit = (self._spans.sum(axis=1) <= self._end).all() and lengths.sum() <= self._end
        stored.require(fit, "a waiting sample's text")
        return lengths * self.item_bytes


def _covering(array: NDArray[Any], rows: int) -> NDArray[Any]:
    return array if rows <= len(array) else grown(array, (rows * 5 // 4, *array.shape[1:]))


def _on_arrivals(column: Any, matches: Matches) -> Any:
    """The column on the rows where samples arrive. It is empty on the others."""
    starts, items = column
    if len(items) == 0:
        return type(column)(np.zeros(len(matches.record) + 1, np.int64), items)
    lengths = np.append(np.diff(starts), 0)[matches.record]
    return type(column)(*gather_runs(items, starts[matches.record], lengths))


def _exchanged(column: NDArray[Any], kept: NDArray[Any], matches: Matches) -> NDArray[Any]:
    out = np.empty((len(matches.record), *column.shape[1:]), column.dtype)
    if out.size:
        width = out.size // len(out)
        _exchange(column.ravel(), kept.reshape(-1), width, matches, out.reshape(-1))
    return out


@kernel
def _exchange(
    column: NDArray[Any], kept: NDArray[Any], width: int, matches: Matches, out: NDArray[Any]
) -> None:
    """Row by row, since a slot may be filled, read and filled again within one batch.

    If nothing is kept, the row of a late label gets zeros.
    """
    for event in range(len(matches.record)):
        record, slot, to = matches.record[event], matches.slot[event], event * width
        if record == FROM_PENDING:
            for cell in range(width):
                out[unsigned(to + cell)] = kept[unsigned(slot * width + cell)] if len(kept) else 0
            continue
        for cell in range(width):
            out[unsigned(to + cell)] = column[unsigned(record * width + cell)]
        if slot != MISSING and len(kept):
            for cell in range(width):
                kept[unsigned(slot * width + cell)] = out[unsigned(to + cell)]
