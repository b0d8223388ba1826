"""The scored predictions of one model in one fold.

They are appended to a log, and absorbed into an aggregate at fixed counts. Neither a written entry
nor an aggregate ever changes, so a snapshot is just a reference to both.
"""

from typing import NamedTuple

from streamfold.evaluation.metrics import ranks
from streamfold.evaluation.metrics.counts import Totals, count
from streamfold.evaluation.metrics.prediction_log import (
    BlockLabels,
    DecisionRule,
    Entries,
    add_losses,
    append,
)
from streamfold.schemas.arrays import Floats, Ints, Longs, State

# Samples absorbed at once. Short batches keep the frequent early reports cheap.
_SHORTEST_BATCH, _LONGEST_BATCH = 4096, 16384
# What a model may spend on ranks, over all its folds.
_RANK_BYTES = 256 << 20


class Retention(NamedTuple):
    """Limits on what an accumulator keeps."""

    window: int
    fading: float
    longest_batch: int
    ranked_classes: int  # those after this many have no AUC

    @classmethod
    def of(cls, window: int, fading: float, folds: int) -> "Retention":
        batch = max(_SHORTEST_BATCH, _LONGEST_BATCH // folds)
        per_class = 8 * (2 * max(window, batch) + 3 * ranks.MOST_VERTICES)
        return cls(window, fading, batch, max(2, _RANK_BYTES // (folds * per_class)))


class Aggregate(NamedTuple):
    samples: int
    totals: Totals
    sketch: ranks.Sketch


class FoldSnapshot(NamedTuple):
    """An accumulator at one moment."""

    retention: Retention
    aggregate: Aggregate
    log: Entries
    end: int  # in the log
    tested: int

    def totals(self) -> Totals:
        return self.aggregate.totals.plus(self.log, self._unabsorbed, self.retention.fading)

    def count_cumulative(self, table: Floats) -> None:
        table[:] = self.aggregate.totals.cumulative
        count(table, self.log, self._unabsorbed.start, self.end)

    def count_window(self, blank: Floats) -> None:
        count(blank, self.log, self._window.start, self.end)

    def rank(self, classes: range, grid: ranks.Grid, cumulative: Floats, window: Floats) -> None:
        """Write what `ranks.measure` gives for these classes, in both forms."""
        keys = self.log.keys[classes.start : classes.stop]
        ranks.measure(
            self.aggregate.sketch, classes.start, keys[:, self._unabsorbed], grid, cumulative
        )
        ranks.measure(ranks.NO_SKETCH, 0, keys[:, self._window], ranks.NO_GRID, window)

    @property
    def _unabsorbed(self) -> slice:
        return slice(self.end - (self.tested - self.aggregate.samples), self.end)

    @property
    def _window(self) -> slice:
        return slice(self.end - min(self.tested, self.retention.window), self.end)


class Accumulator:
    def __init__(self, retention: Retention, origin: int = 0) -> None:
        self._retention = retention
        self._aggregate = Aggregate(0, Totals.blank(origin), ranks.NO_SKETCH)
        self._log = Entries.empty(0, 0)
        self._end = 0
        self._tested = 0

    def add(
        self,
        labels: BlockLabels,
        rows: Longs,
        votes: Floats,
        rule: DecisionRule,
        markers: list[int],
        losses: Ints,
    ) -> list[FoldSnapshot]:
        """Score these rows of a block, with a snapshot after each count of them in `markers`.

        Their losses are added to the block's `losses`.
        """
        self._make_room(*votes.shape)
        append(self._log, self._end, labels, rows, votes, rule)
        start = self._end
        add_losses(self._log, start, rows, losses)
        snapshots = [self._advance(start + marker) for marker in markers]
        self._advance(start + len(rows))
        return snapshots

    def state(self) -> State:
        return {
            "tested": self._tested,
            "absorbed": self._aggregate.samples,
            "totals": self._aggregate.totals._asdict(),
            "sketch": self._aggregate.sketch._asdict(),
            "log": {name: part.copy() for name, part in self._live()._asdict().items()},
        }

    def restore(self, state: State) -> None:
        totals, sketch = Totals(**state["totals"]), ranks.Sketch(**state["sketch"])
        self._aggregate = Aggregate(state["absorbed"], totals, sketch)
        self._log = Entries(**state["log"])
        self._end, self._tested = len(self._log.loss), state["tested"]

    def _advance(self, end: int) -> FoldSnapshot:
        self._tested += end - self._end
        self._end = end
        while True:
            absorbed, totals, sketch = self._aggregate
            size = min(max(absorbed // 8, _SHORTEST_BATCH), self._retention.longest_batch)
            if absorbed + size > self._tested:
                return FoldSnapshot(self._retention, self._aggregate, self._log, end, self._tested)
            first = end - (self._tested - absorbed)
            batch = slice(first, first + size)
            self._aggregate = Aggregate(
                absorbed + size,
                totals.plus(self._log, batch, self._retention.fading),
                ranks.absorbed(sketch, self._log.keys[:, batch]),
            )

    def _live(self) -> Entries:
        """The entries that are in the window, or not yet absorbed."""
        kept = max(
            min(self._tested, self._retention.window), self._tested - self._aggregate.samples
        )
        return Entries._make(part[..., self._end - kept : self._end] for part in self._log)

    def _make_room(self, added: int, classes: int) -> None:
        """Make room for entries. A full log is replaced, since snapshots may still refer to it."""
        ranked = min(classes, self._retention.ranked_classes)
        absorbed, totals, sketch = self._aggregate
        if classes >= len(totals.cumulative):
            sketch = sketch.widened(ranked, absorbed)
            self._aggregate = Aggregate(absorbed, totals.widened(classes), sketch)
        if self._end + added <= len(self._log.loss) and ranked == len(self._log.keys):
            return
        live = self._live()
        self._end = end = len(live.loss)
        self._log = log = Entries.empty(ranked, end + max(added, end))
        log.sample[:end], log.codes[:, :end] = live.sample, live.codes
        log.loss[:end], log.squared_error[:end] = live.loss, live.squared_error
        log.keys[: len(live.keys), :end] = live.keys
        log.keys[len(live.keys) :, :end] = 0
