"""The scored predictions of one model in one fold.

They are appended to a log, and absorbed into a summary at fixed counts. Neither a written entry
nor a summary ever changes. So a reading is just a reference to both, and costs nothing until its
scores are asked for.
"""

from typing import NamedTuple

from streamfold.evaluation.metrics import ranks
from streamfold.evaluation.metrics.counts import Totals, count
from streamfold.evaluation.metrics.entries import Log, Rule, Truth, append
from streamfold.schemas.arrays import Floats, Longs, State

# Samples absorbed at once. Short batches keep the frequent early reports cheap.
_SHORTEST_BATCH, _LONGEST_BATCH = 4096, 16384
# What a model may spend on ranks, over all its folds.
_RANK_BYTES = 256 << 20


class Memory(NamedTuple):
    """How much a tally remembers."""

    window: int
    fading: float
    longest_batch: int
    ranked_classes: int  # those after this many have no AUC

    @classmethod
    def of(cls, window: int, fading: float, folds: int) -> "Memory":
        batch = max(_SHORTEST_BATCH, _LONGEST_BATCH // folds)
        per_class = 8 * (2 * max(window, batch) + 3 * ranks.MOST_VERTICES)
        return cls(window, fading, batch, max(2, _RANK_BYTES // (folds * per_class)))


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
        return self.summary.totals.plus(self.log, self._unabsorbed, self.memory.fading)

    def count_cumulative(self, table: Floats) -> None:
        table[:] = self.summary.totals.cumulative
        count(table, self.log, self._unabsorbed.start, self.end)

    def count_window(self, blank: Floats) -> None:
        count(blank, self.log, self._window.start, self.end)

    def rank(self, classes: range, rates: Floats, cumulative: Floats, window: Floats) -> None:
        """Write what `ranks.measure` gives for these classes, in both forms."""
        keys = self.log.keys[classes.start : classes.stop]
        ranks.measure(
            self.summary.digest, classes.start, keys[:, self._unabsorbed], rates, cumulative
        )
        ranks.measure(ranks.NO_DIGEST, 0, keys[:, self._window], rates, window)

    @property
    def _unabsorbed(self) -> slice:
        return slice(self.end - (self.tested - self.summary.samples), self.end)

    @property
    def _window(self) -> slice:
        return slice(self.end - min(self.tested, self.memory.window), self.end)


class Tally:
    def __init__(self, memory: Memory, origin: int = 0) -> None:
        self._memory = memory
        self._summary = Summary(0, Totals.blank(origin), ranks.NO_DIGEST)
        self._log = Log.empty(0, 0)
        self._end = 0
        self._tested = 0

    def add(
        self, truth: Truth, rows: Longs, votes: Floats, rule: Rule, markers: list[int]
    ) -> list[Snapshot]:
        """Score these rows of a block, with a snapshot after each count of them in `markers`."""
        self._make_room(*votes.shape)
        append(self._log, self._end, truth, rows, votes, rule)
        start = self._end
        snapshots = [self._advance(start + marker) for marker in markers]
        self._advance(start + len(rows))
        return snapshots

    def state(self) -> State:
        return {
            "tested": self._tested,
            "absorbed": self._summary.samples,
            "totals": self._summary.totals._asdict(),
            "digest": self._summary.digest._asdict(),
            "log": {name: part.copy() for name, part in self._live()._asdict().items()},
        }

    def restore(self, state: State) -> None:
        totals, digest = Totals(**state["totals"]), ranks.Digest(**state["digest"])
        self._summary = Summary(state["absorbed"], totals, digest)
        self._log = Log(**state["log"])
        self._end, self._tested = len(self._log.loss), state["tested"]

    def _advance(self, end: int) -> Snapshot:
        self._tested += end - self._end
        self._end = end
        while True:
            absorbed, totals, digest = self._summary
            size = min(max(absorbed // 8, _SHORTEST_BATCH), self._memory.longest_batch)
            if absorbed + size > self._tested:
                return Snapshot(self._memory, self._summary, self._log, end, self._tested)
            first = end - (self._tested - absorbed)
            batch = slice(first, first + size)
            self._summary = Summary(
                absorbed + size,
                totals.plus(self._log, batch, self._memory.fading),
                ranks.absorbed(digest, self._log.keys[:, batch]),
            )

    def _live(self) -> Log:
        """The entries that are in the window, or not yet absorbed."""
        kept = max(min(self._tested, self._memory.window), self._tested - self._summary.samples)
        live, (sample, loss, codes, keys) = slice(self._end - kept, self._end), self._log
        return Log(sample[live], loss[live], codes[:, live], keys[:, live])

    def _make_room(self, added: int, classes: int) -> None:
        """A full log is replaced, not reused, for snapshots may still refer to it."""
        ranked = min(classes, self._memory.ranked_classes)
        absorbed, totals, digest = self._summary
        if classes >= len(totals.cumulative):
            digest = digest.widened(ranked, absorbed)
            self._summary = Summary(absorbed, totals.widened(classes), digest)
        if self._end + added <= len(self._log.loss) and ranked == len(self._log.keys):
            return
        live = self._live()
        self._end = end = len(live.loss)
        self._log = log = Log.empty(ranked, end + max(added, end))
        log.sample[:end], log.loss[:end], log.codes[:, :end] = live.sample, live.loss, live.codes
        log.keys[: len(live.keys), :end] = live.keys
        log.keys[len(live.keys) :, :end] = 0
