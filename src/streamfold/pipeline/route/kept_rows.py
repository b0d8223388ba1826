"""The rows that `chunks` and `holdout` keep, to send them again."""

import msgspec
import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.derived_columns import DerivedColumns
from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.pipeline.route.intake import Intake
from streamfold.schemas.arrays import Flags
from streamfold.schemas.blocks import Rows
from streamfold.schemas.limits import CLASSES, KEPT_SAMPLES


class KeptRows:
    """Labelled rows, oldest first. They are joined only when read, so keeping one is cheap."""

    def __init__(self, batch: EventBatch) -> None:
        self._parts = [batch]
        self.count = len(batch)

    def add(self, batch: EventBatch, chosen: Flags) -> None:
        if len(rows := np.flatnonzero(chosen)):
            self._parts.append(batch.take(rows).sent_again())
            self.count += len(rows)

    def latest(self, count: int) -> EventBatch:
        """The newest rows. Any older ones are forgotten."""
        batch = self._parts[0] if len(self._parts) == 1 else EventBatch.join(self._parts)
        if count < self.count:
            batch = batch.take(np.arange(self.count - count, self.count))
        self._parts, self.count = [batch], len(batch)
        return batch

    def everything(self) -> EventBatch:
        return self.latest(self.count)

    def forget_class(self, code: int) -> None:
        batch = self.everything()
        self._parts = [batch.take(np.flatnonzero(batch.label != code))]
        self.count = len(self._parts[0])


def with_full_chunks(batch: EventBatch, kept: KeptRows, size: int) -> EventBatch:
    """The batch, with each chunk sent again right after the label that completes it."""
    completing = np.flatnonzero(batch.reveals)[size - kept.count - 1 :: size]
    kept.add(batch, batch.reveals)
    if len(completing) == 0:
        return batch
    again = len(completing) * size
    both = EventBatch.join([batch, kept.everything()])
    kept.latest(kept.count - again)
    places = np.repeat(completing + 1, size)
    return both.take(np.insert(np.arange(len(batch)), places, len(batch) + np.arange(again)))


def read_holdout_file(
    path: str, plan: Plan, intake: Intake, derived: DerivedColumns, blank: EventBatch
) -> KeptRows:
    """The labelled rows of a file. Their sample numbers are their places in it."""
    from streamfold.streams.sources import open_file

    kept, rows = KeptRows(blank), 0
    for block in open_file(msgspec.structs.replace(plan.job, source=path), plan.schema).blocks():
        for bad in block.rejections:
            raise StreamfoldError(f"In the holdout file {path}, line {bad.line}: {bad.reason}")
        batch, refused = intake.code(block, block.times)
        if refused is not None or rows + len(batch) > KEPT_SAMPLES:
            raise StreamfoldError(
                f"The holdout file {path} is past a limit: "
                f"{KEPT_SAMPLES:,} rows or {CLASSES:,} classes."
            )
        batch.sample = np.arange(rows + 1, rows + 1 + len(batch))
        coded = Rows(batch.numbers, batch.categories, batch.words)
        batch.numbers, batch.categories, _ = derived.peek(block, coded, 1)
        batch.ids = blank.ids and batch.ids
        batch.slot = None if blank.slot is None else np.empty_like(batch.label)
        kept.add(batch, batch.reveals)
        rows += len(batch)
    if kept.count == 0:
        raise StreamfoldError(f"The holdout file {path} has no {plan.schema.target!r} to score on.")
    return kept
