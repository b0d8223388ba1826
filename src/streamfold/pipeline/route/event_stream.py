"""The first half of route: from records to events, on which samples arrive and labels come."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.pipeline.route.intake import Intake
from streamfold.pipeline.route.label_join import LabelJoin
from streamfold.pipeline.route.record_timer import RecordTimer, Timed
from streamfold.schemas.arrays import State
from streamfold.schemas.blocks import MISSING, PackedBlock
from streamfold.schemas.job import is_topic
from streamfold.schemas.limits import CLASSES
from streamfold.schemas.messages import Rejection

# While classes replace one another, a block is cut often. Short pieces keep each cut cheap.
_ROWS_WHILE_REPLACING = 1024


class EventStream:
    def __init__(
        self,
        plan: Plan,
        derived_bytes: int,
        on_replace: Callable[[int], None],
        on_read: Callable[[EventBatch], None],
    ) -> None:
        """`on_replace` is told the code of each class that gives way to another.

        `on_read` is shown the rows before their labels are joined.
        """
        self._plan, self._on_replace, self._on_read = plan, on_replace, on_read
        job = plan.job
        self._protected = {*filter(None, (job.positive, job.unlabelled)), *job.class_weight}
        self._unlabelled = MISSING
        self._timer = RecordTimer(plan)
        self.intake = Intake(plan)
        self.blank = self.intake.blank()
        self._join = plan.wait and LabelJoin(plan, self.intake.blank(), derived_bytes)
        if self._join is not None:
            self.blank.slot = np.zeros(0, np.int32)
            self.blank.ids = self.blank.ids if plan.shows_ids else None

    def code_unlabelled(self) -> None:
        """Code the `unlabelled` class before any row, so that no cut can change its place."""
        if (name := self._plan.job.unlabelled) is None:
            return
        classes = self.intake.coder.classes
        if classes.code(name) == MISSING:
            if (code := classes.replace(name, self._protected, sightings=CLASSES)) is None:
                raise StreamfoldError(
                    f"`unlabelled` names a new class, past the limit of {CLASSES:,} classes."
                )
            self._forget_class(code)
        self._unlabelled = classes.code(name)
        if self._join is not None:
            self._join.expire_as(self._unlabelled)

    def process(self, block: PackedBlock) -> Iterator[EventBatch | list[Rejection]]:
        """Yield the block's events and rejections. Use each batch before asking for the next."""
        self.intake.count_unused(block)
        yield block.rejections
        for timed in self._timer.process(block):
            yield from self._events(timed)

    def finish(self) -> Iterator[EventBatch | list[Rejection]]:
        for timed in self._timer.finish():
            yield from self._events(timed)
        if self._join is not None:
            yield from self._join.finish()

    def counts(self) -> dict[str, Any]:
        """Fields of a report's `Counts`."""
        waiting = self._join.counts() if self._join else {"expired": 0}
        waiting["expired"] += self.intake.counts["dropped"]
        return self.intake.shown_counts() | self._timer.clock.counts() | waiting

    def state(self) -> State:
        """The clock, and all that waits."""
        return {
            "wait": self._plan.wait and self._plan.wait.kind,
            "on_topic": is_topic(self._plan.job.source),
            "timeline": self._timer.state(),
            "join": self._join and self._join.state(),
        }

    def restore(self, state: State) -> None:
        self._timer.restore(state["timeline"], with_rows=True)
        if self._join is not None:
            self._join.restore(state["join"], len(self.intake.coder.classes.codes))

    def load(self, state: State) -> None:
        """Take over from a saved model. Its samples wait on if this job's labels come as theirs."""
        wait = self._plan.wait
        waits_alike = state["wait"] == (wait and wait.kind)
        if self._join is not None and waits_alike:
            self._join.restore(state["join"], len(self.intake.coder.classes.codes))
            self._join.forget_counts()
        elif state["join"] is not None:
            dropped = np.count_nonzero(state["join"]["entries"]["slot"] >= 0)
            self.intake.counts["dropped"] = int(dropped)
        reads_alike = waits_alike and state["on_topic"] == is_topic(self._plan.job.source)
        self._timer.restore(state["timeline"], with_rows=reads_alike)
        self._timer.clock.forget_counts()
        if self._join and self._join.is_empty and not self._timer.holds_rows:
            # New rows may be older than the saved clock, which would then lengthen their waits.
            self._timer = RecordTimer(self._plan)

    def _events(self, timed: Timed) -> Iterator[EventBatch | list[Rejection]]:
        if timed.wild is not None:
            yield self.intake.reject_times(timed.wild)
        for block, clock, times, _ in self._between_replacements(timed):
            batch, kept, refused = self.intake.take_rows(block, times)
            self._on_read(batch)
            yield refused
            if self._join is not None:
                clock = clock.take(kept) if clock and kept is not None else clock
                yield from self._join.process(batch, clock)
                continue
            if self._unlabelled != MISSING:
                # No label can come later, so there is nothing to wait for.
                batch.label[~batch.reveals] = self._unlabelled
                batch.reveals[:] = True
            yield batch

    def _between_replacements(self, timed: Timed) -> Iterator[Timed]:
        """Cut the rows wherever a new class may replace another, so that no block holds both."""
        start, count, rest = 0, len(timed.block), timed
        while start < count:
            replaced, rows = self.intake.coder.classes.admit(rest.block.labels, self._protected)
            if replaced is not None:
                self._forget_class(replaced)
            yield rest if rows == len(rest.block) else rest.take(np.arange(rows))
            if (start := start + rows) < count:
                rest = timed.take(np.arange(start, min(count, start + _ROWS_WHILE_REPLACING)))

    def _forget_class(self, code: int) -> None:
        if self._join is not None:
            self._join.forget_class(code)
        self._on_replace(code)
