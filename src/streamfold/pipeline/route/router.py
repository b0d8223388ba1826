"""The route step: numbers samples, joins late labels, gives each fold its test or train role."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np

from streamfold.evaluation.reporting.schedule import reports_due
from streamfold.persistence.model_folder import saved_model
from streamfold.persistence.route_memory import RouteMemory
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.dispatch import Dispatcher
from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.pipeline.route.intake import Intake
from streamfold.pipeline.route.kept_rows import KeptRows, read_holdout_file, with_full_chunks
from streamfold.pipeline.route.label_join import LabelJoin
from streamfold.schemas.arrays import State
from streamfold.schemas.blocks import MISSING, PackedBlock, ReportMarker, RoutedBlock
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Counts


class Routed(NamedTuple):
    blocks: list[RoutedBlock]
    rejections: list[Rejection]


class Router:
    def __init__(self, plan: Plan, run: str, shards: int) -> None:
        self._plan = plan
        self._intake = Intake(plan)
        self._dispatcher = Dispatcher(plan, run, shards)
        self._blank = self._intake.blank()
        if plan.job.labels or plan.job.delay:
            self._blank.slot = np.zeros(0, np.int32)
        self._kept = KeptRows(self._blank)
        self._join: LabelJoin | None = None
        self._begun = False
        self.samples = 0
        self._unreported = False

    @property
    def shards(self) -> int:
        return self._dispatcher.shards

    @property
    def busy_shards(self) -> list[int]:
        """The shards that every block must go to."""
        return list(self._plan.units_by_shard(self._dispatcher.placement, self.shards))

    def process(self, block: PackedBlock) -> Routed:
        self._begin()
        self._unreported = True
        batch, timestamps, rejections = self._intake.take(block)
        batches: Iterable[EventBatch] = [batch]
        if self._join is not None:
            batches = self._join.process(batch, timestamps)
        elif self._plan.job.unlabelled is not None:
            # No label can come later, so there is nothing to wait for.
            batch.label[~batch.reveals] = self._expired_label()
            batch.reveals[:] = True
        return Routed([routed for part in batches for routed in self._route(part)], rejections)

    def idle(self) -> Routed:
        """Ask for a report outside the schedule, if a block has come since the last such one."""
        if not self._unreported:
            return Routed([], [])
        self._unreported = False
        (marker,) = self._markers([0], [self.samples])
        marker.scheduled = False
        return Routed(self._send(self._blank, [marker]), [])

    def finish(self) -> Routed:
        self._begin()
        self._unreported = False
        released = self._join.finish() if self._join else ()
        blocks = [routed for batch in released for routed in self._route(batch)]
        blocks += self._send_kept(self.samples)
        blocks[-1].info.markers[-1].final = True
        if self._plan.scheme.trains_in_chunks:
            self._kept.latest(0)
        return Routed(blocks, [])

    def memory(self) -> RouteMemory:
        return RouteMemory(
            run=self._dispatcher.run,
            samples=self._intake.latest,
            dictionaries=self._intake.coder.state(),
            baselines=self._dispatcher.baselines.state() | {"waiting": None},
        )

    def state(self) -> State:
        self._begin()
        return self._dispatcher.state() | {
            "signature": self._plan.signature(),
            "schema": msgspec.to_builtins(self._plan.schema),
            "unreported": self._unreported,
            "intake": self._intake.state(),
            "kept": self._kept.everything().state(),
            "join": self._join and self._join.state(),
        }

    def restore(self, state: State) -> None:
        self._plan.check_resumes(state["signature"])
        self._begun, self._unreported = True, state["unreported"]
        self._dispatcher.restore(state)
        self._intake.restore(state["intake"])
        self.samples = self._intake.counts["samples"]
        self._kept = KeptRows(EventBatch.restored(state["kept"]))
        if join := self._open_join():
            join.restore(state["join"])

    def _begin(self) -> None:
        """Read the files that a new job starts from. A restored job has no need of them."""
        if self._begun:
            return
        self._begun = True
        job, scheme = self._plan.job, self._plan.scheme
        if job.load is not None:
            memory = saved_model(job.load, job.models[0]).memory
            self._intake.coder.restore(memory.dictionaries)
            self._intake.latest = memory.samples
            self._dispatcher.classes_seen = len(self._intake.coder.classes.codes)
            self._dispatcher.baselines.restore(memory.baselines)
        self._open_join()
        if scheme.test_file:
            self._kept = read_holdout_file(scheme.test_file, self._plan, self._intake, self._blank)

    def _open_join(self) -> LabelJoin | None:
        if self._blank.slot is not None:
            self._join = LabelJoin(self._plan.job, self._blank, self._expired_label())
        return self._join

    def _expired_label(self) -> int:
        name = self._plan.job.unlabelled
        return MISSING if name is None else self._intake.coder.classes.code(name)

    def _route(self, batch: EventBatch) -> list[RoutedBlock]:
        scheme = self._plan.scheme
        if scheme.trains_in_chunks:
            batch = with_full_chunks(batch, self._kept, scheme.kept_samples)
        before, arrivals = self.samples, np.count_nonzero(batch.arrives)
        self.samples += arrivals
        due = reports_due(before, self.samples, self._plan.job.report_every)
        rows = [samples - before for samples in due]
        if due and arrivals < len(batch):
            rows = (np.flatnonzero(batch.arrives)[np.array(rows) - 1] + 1).tolist()
        if not scheme.reserves:
            return self._send(batch, self._markers(rows, due))
        blocks = []
        for start, end, samples in zip([0, *rows], [*rows, len(batch)], [*due, None], strict=True):
            part = batch.take(slice(start, end))
            reserved = scheme.roles(self._plan.role_key, part.sample).repeats[0] == 0
            self._kept.add(part, part.reveals & reserved)
            if self._kept.count > scheme.kept_samples > 0:
                self._kept.latest(scheme.kept_samples)
            blocks += self._send(part, [])
            if samples is not None:
                blocks += self._send_kept(samples)
        return blocks

    def _send_kept(self, samples: int) -> list[RoutedBlock]:
        """Score the held-out set afresh, or train on an unfinished chunk; then report."""
        batch = self._kept.everything()
        blocks = self._send(batch, self._markers([len(batch)], [samples]))
        if self._plan.scheme.reserves:
            blocks[0].info.restart = True
        return blocks

    def _send(self, batch: EventBatch, markers: list[ReportMarker]) -> list[RoutedBlock]:
        return self._dispatcher.send(batch, markers, self._intake.coder.classes.names)

    def _markers(self, rows: list[int], due: list[int]) -> list[ReportMarker]:
        if not due:
            return []
        counts = Counts(
            **self._intake.shown_counts(), **(self._join.counts() if self._join else {})
        )
        rejected = self._intake.counts["rejected"]
        return [
            ReportMarker(row=row, samples=samples, classes=0, rejected=rejected, counts=counts)
            for row, samples in zip(rows, due, strict=True)
        ]
