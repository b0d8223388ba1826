"""The scored predictions of one model in one fold.

They are appended to a log, and absorbed into a summary at fixed counts. Neither a written entry
nor a summary ever changes. So a reading is just a reference to both, and costs nothing until its
scores are asked for.
"""

from typing import NamedTuple

import numpy as np

from streamfold.evaluation import ranks
from streamfold.evaluation.counts import ROWS, STRETCHES, count, tabulate
from streamfold.evaluation.entries import ENTRY, Entries, Log, Rule, Truth, append
from streamfold.schemas.arrays import Floats, Longs, State, grown

# With more classes than this, there is no confusion matrix.
CONFUSION_CLASSES = 128
# Samples absorbed at once. Short batches keep the frequent early reports cheap.
_SHORTEST_BATCH, _LONGEST_BATCH = 2048, 8192
# What a model may spend on ranks, over all its folds.
_RANK_BYTES = 256 << 20


class Memory(NamedTuple):
    """How much a tally remembers."""

    window: int
    fading: float
    ranked_classes: int  # those after this many have no AUC

    @classmethod
    def of(cls, window: int, fading: float, folds: int) -> "Memory":
        keys = 2 * max(window, _LONGEST_BATCH)
        per_class = 8 * keys + ranks.POINT.itemsize * ranks.MOST_POINTS
        return cls(window, fading, max(2, _RANK_BYTES // (folds * per_class)))


class Totals(NamedTuple):
    """Counts over a run of entries. See `counts` for their layout."""

    cumulative: Floats
    faded: Floats
    weight: float  # of the last entry in `faded`
    confusion: Longs
    stretches: Longs
    origin: int  # the sample at which the first stretch starts
    shift: int

    @classmethod
    def blank(cls, origin: int) -> "Totals":
        table, stretches = np.zeros((ROWS, 1)), np.zeros((STRETCHES, 2), np.int64)
        return cls(table, table, 1.0, np.zeros((0, 1), np.int64), stretches, origin, 0)

    def widened(self, classes: int) -> "Totals":
        shown = min(classes, CONFUSION_CLASSES)
        return self._replace(
            cumulative=grown(self.cumulative, (ROWS, classes + 1)),
            faded=grown(self.faded, (ROWS, classes + 1)),
            confusion=grown(self.confusion, (shown, shown + 1)),
        )

    def plus(self, entries: Entries, fading: float) -> "Totals":
        faded, confusion, stretches = (
            self.faded.copy(),
            self.confusion.copy(),
            self.stretches.copy(),
        )
        weight = count(entries, faded, fading, self.weight)
        shift = tabulate(entries, confusion, stretches, self.origin, self.shift)
        cumulative = _counted(entries, self.cumulative.copy())
        return Totals(cumulative, faded, weight, confusion, stretches, self.origin, shift)


class Summary(NamedTuple):
    samples: int
    totals: Totals
    digest: ranks.Digest


class Snapshot(NamedTuple):
    """A tally at one moment."""

    memory: Memory
    summary: Summary
    log: Log
    end: int  # in the log
    tested: int

    def totals(self) -> Totals:
        return self.summary.totals.plus(self.log.entries[self._unabsorbed], self.memory.fading)

    def cumulative_table(self) -> Floats:
        return _counted(self.log.entries[self._unabsorbed], self.summary.totals.cumulative.copy())

    def window_table(self) -> Floats:
        blank = np.zeros(self.summary.totals.cumulative.shape)
        return _counted(self.log.entries[self._window], blank)

    def cumulative_ranks(self, classes: range, rates: Floats = ranks.NO_RATES) -> Floats:
        keys = self.log.keys[:, self._unabsorbed]
        return ranks.measure(self.summary.digest, keys, classes, rates)

    def window_ranks(self, classes: range) -> Floats:
        blank = ranks.Digest.blank(classes.stop)
        return ranks.measure(blank, self.log.keys[:, self._window], classes)

    @property
    def _unabsorbed(self) -> slice:
        return slice(self.end - (self.tested - self.summary.samples), self.end)

    @property
    def _window(self) -> slice:
        return slice(self.end - min(self.tested, self.memory.window), self.end)


class Tally:
    def __init__(self, memory: Memory, origin: int = 0) -> None:
        self._memory = memory
        self._summary = Summary(0, Totals.blank(origin), ranks.Digest.blank(0))
        self._log = Log(np.zeros(0, ENTRY), np.zeros((0, 0), np.int64))
        self._end = 0
        self._tested = 0

    def add(
        self, truth: Truth, rows: Longs, votes: Floats, rule: Rule, stops: list[int]
    ) -> list[Snapshot]:
        """Score these rows of a block, with a snapshot after each count of them in `stops`."""
        self._make_room(*votes.shape)
        append(self._log, self._end, truth, rows, votes, rule)
        start = self._end
        snapshots = [self._advance(start + stop) for stop in stops]
        self._advance(start + len(rows))
        return snapshots

    def state(self) -> State:
        live = self._live()
        return {
            "tested": self._tested,
            "absorbed": self._summary.samples,
            "totals": self._summary.totals._asdict(),
            "digest": self._summary.digest._asdict(),
            "log": {"entries": live.entries, "keys": live.keys.copy()},
        }

    def restore(self, state: State) -> None:
        totals, digest = Totals(**state["totals"]), ranks.Digest(**state["digest"])
        self._summary = Summary(state["absorbed"], totals, digest)
        self._log = Log(**state["log"])
        self._end, self._tested = len(self._log.entries), state["tested"]

    def _advance(self, end: int) -> Snapshot:
        self._tested += end - self._end
        self._end = end
        while True:
            absorbed, totals, digest = self._summary
            size = min(max(absorbed // 8, _SHORTEST_BATCH), _LONGEST_BATCH)
            if absorbed + size > self._tested:
                return Snapshot(self._memory, self._summary, self._log, end, self._tested)
            first = end - (self._tested - absorbed)
            self._summary = Summary(
                absorbed + size,
                totals.plus(self._log.entries[first : first + size], self._memory.fading),
                ranks.absorbed(digest, self._log.keys[:, first : first + size]),
            )

    def _live(self) -> Log:
        """The entries that are in the window, or not yet absorbed."""
        kept = max(min(self._tested, self._memory.window), self._tested - self._summary.samples)
        rows = slice(self._end - kept, self._end)
        return Log(self._log.entries[rows], self._log.keys[:, rows])

    def _make_room(self, added: int, classes: int) -> None:
        """A full log is replaced, not reused, for snapshots may still refer to it."""
        ranked = min(classes, self._memory.ranked_classes)
        absorbed, totals, digest = self._summary
        if classes >= totals.cumulative.shape[1]:
            digest = digest.widened(ranked, absorbed)
            self._summary = Summary(absorbed, totals.widened(classes), digest)
        if self._end + added <= len(self._log.entries) and ranked == len(self._log.keys):
            return
        entries, keys = self._live()
        kept = len(entries)
        room = kept + max(added, kept)
        self._log, self._end = Log(np.empty(room, ENTRY), np.empty((ranked, room), np.int64)), kept
        self._log.entries[:kept] = entries
        self._log.keys[: len(keys), :kept] = keys
        self._log.keys[len(keys) :, :kept] = 0


def _counted(entries: Entries, table: Floats) -> Floats:
    count(entries, table, 1.0, 1.0)
    return table
