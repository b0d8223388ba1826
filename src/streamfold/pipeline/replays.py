"""The rows that `chunks` and `holdout` keep, to send them again."""

import msgspec
import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.pipeline.intake import Intake
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.tape import Tape
from streamfold.schemas.arrays import Flags
from streamfold.schemas.limits import CLASSES, KEPT_SAMPLES


class KeptRows:
    """Labelled rows, oldest first. They are joined only when read, so keeping one is cheap."""

    def __init__(self, tape: Tape) -> None:
        self._parts = [tape]
        self.count = len(tape)

    def add(self, tape: Tape, chosen: Flags) -> None:
        if len(rows := np.flatnonzero(chosen)):
            self._parts.append(tape.take(rows).sent_again())
            self.count += len(rows)

    def latest(self, count: int) -> Tape:
        """The newest rows. Any older ones are forgotten."""
        tape = self._parts[0] if len(self._parts) == 1 else Tape.join(self._parts)
        if count < self.count:
            tape = tape.take(np.arange(self.count - count, self.count))
        self._parts, self.count = [tape], len(tape)
        return tape

    def everything(self) -> Tape:
        return self.latest(self.count)


def with_full_chunks(tape: Tape, kept: KeptRows, size: int) -> Tape:
    """The tape, with each chunk sent again right after the label that completes it."""
    completing = np.flatnonzero(tape.reveals)[size - kept.count - 1 :: size]
    kept.add(tape, tape.reveals)
    if len(completing) == 0:
        return tape
    again = len(completing) * size
    both = Tape.join([tape, kept.everything()])
    kept.latest(kept.count - again)
    places = np.repeat(completing + 1, size)
    return both.take(np.insert(np.arange(len(tape)), places, len(tape) + np.arange(again)))


def read_holdout_file(path: str, plan: Plan, intake: Intake, blank: Tape) -> KeptRows:
    """The labelled rows of a file. Their sample numbers are their places in it."""
    from streamfold.streams.sources import open_file

    kept, rows = KeptRows(blank), 0
    for block in open_file(msgspec.structs.replace(plan.job, source=path), plan.schema).blocks():
        for bad in block.rejections:
            raise StreamfoldError(f"In the holdout file {path}, line {bad.line}: {bad.reason}")
        tape, refused = intake.code(block)
        if refused is not None or rows + len(tape) > KEPT_SAMPLES:
            raise StreamfoldError(
                f"The holdout file {path} is past a limit: "
                f"{KEPT_SAMPLES:,} rows or {CLASSES:,} classes."
            )
        tape.sample = np.arange(rows + 1, rows + 1 + len(tape))
        tape.slot = None if blank.slot is None else np.empty_like(tape.label)
        kept.add(tape, tape.reveals)
        rows += len(tape)
    if kept.count == 0:
        raise StreamfoldError(f"The holdout file {path} has no {plan.schema.target!r} to score on.")
    return kept
