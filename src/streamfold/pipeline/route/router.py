"""The route step: numbers samples, joins late labels, gives each fold its test or train role."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from streamfold.evaluation.reporting.rejections import RejectionGroups
from streamfold.evaluation.reporting.schedule import reports_due
from streamfold.learners.base import Names
from streamfold.persistence.model_folder import saved_model
from streamfold.persistence.route_memory import RouteMemory, names_of
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.coding import Coder
from streamfold.pipeline.route.derived_columns import DerivedColumns
from streamfold.pipeline.route.dispatch import Dispatcher
from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.pipeline.route.event_stream import EventStream
from streamfold.pipeline.route.kept_rows import KeptRows, read_holdout_file, with_full_chunks
from streamfold.pipeline.route.monitors import Monitors
from streamfold.pipeline.route.signature import check_resumes, signature
from streamfold.schemas import stored
from streamfold.schemas.arrays import State
from streamfold.schemas.blocks import PackedBlock, ReportMarker, RoutedBlock, Rows
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Counts
from streamfold.streams.held_blocks import ColumnNames


class Routed(NamedTuple):
    blocks: list[RoutedBlock]
    rejections: list[Rejection]


class Router:
    def __init__(self, plan: Plan, run: str, shards: int) -> None:
        self._plan = plan
        self._derived = DerivedColumns(plan.schema, plan.budget.history)
        self._monitors = Monitors(plan)
        self._events = EventStream(
            plan, self._derived.bytes_per_waiting, self._forget_class, self._monitors.watch
        )
        self._intake = self._events.intake
        self._dispatcher = Dispatcher(plan, run, shards)
        self._blank = self._with_derived(self._events.blank)
        self._kept = KeptRows(self._blank)
        self._rejections = RejectionGroups()
        self._begun = False
        self.samples = 0

    @property
    def shards(self) -> int:
        return self._dispatcher.shards

    @property
    def placement(self) -> dict[str, int]:
        """The shard of each model's first unit."""
        return self._dispatcher.placement

    @property
    def busy_shards(self) -> list[int]:
        """The shards that every block must go to."""
        return list(self._plan.units_by_shard(self.placement, self.shards))

    @property
    def classes(self) -> list[str]:
        return self._intake.coder.classes.names

    @property
    def coder(self) -> Coder:
        """The dictionaries of classes and categories, for looking up single names."""
        self._begin()
        return self._intake.coder

    @property
    def latest(self) -> int:
        """The number of the latest sample, counting those of a loaded model."""
        return self._intake.latest

    def process(self, block: PackedBlock) -> Routed:
        self._begin()
        routed = self._route_all(self._events.process(block))
        counts = Counts(**self._events.counts())
        self._monitors.stream.watch_block(block, routed.rejections, counts)
        return self._with_alerts(routed)

    def peek(self, block: PackedBlock) -> Rows:
        """The features that each row would get if it came next. Nothing changes."""
        self._begin()
        return self._derived.peek(block, self._intake.coder.peek(block), self.latest + 1)

    def report(self) -> Routed:
        """Ask for a report outside the schedule. It leaves no trace in the state."""
        self._begin()
        (marker,) = self._markers([0], [self.samples])
        marker.scheduled = False
        return self._with_alerts(Routed(self._send(self._blank, [marker]), []))

    def finish(self) -> Routed:
        self._begin()
        blocks, rejections = self._route_all(self._events.finish())
        blocks += self._send_kept(self.samples)
        blocks[-1].info.markers[-1].final = True
        blocks[-1].info.markers[-1].features = self._monitors.relevance.ranking()
        if self._plan.scheme.trains_in_chunks:
            self._kept.latest(0)
        return self._with_alerts(Routed(blocks, rejections))

    def names(self) -> Names:
        """The words behind the codes of classes and categories."""
        return names_of(self._plan.schema, self.memory())

    def memory(self) -> RouteMemory:
        """What a saved model holds of route. Its learners have learnt the kept rows already."""
        self._begin()
        return RouteMemory(
            run=self._dispatcher.run,
            samples=self.latest,
            dictionaries=self._intake.coder.state(),
            baselines=self._dispatcher.baselines.state(),
            waiting=self._events.state(),
            history=self._derived.state(),
        )

    def load(self, memory: RouteMemory) -> None:
        """Start as a new run that goes on from a saved model, in place of the job's `load`."""
        dispatcher = self._dispatcher
        self._intake.coder.restore(memory.dictionaries)
        self._intake.latest = stored.integer({"samples": memory.samples}, "samples")
        dispatcher.classes_seen = dispatcher.classes_known = len(self.classes)
        dispatcher.baselines.restore(memory.baselines, len(self.classes))
        dispatcher.warm_up.start_after(memory.samples, dispatcher.baselines.has_learnt)
        if memory.waiting is not None:
            self._events.load(memory.waiting)
        self._derived.restore(memory.history)
        self._open()

    def state(self) -> State:
        self._begin()
        return {
            "signature": signature(self._plan),
            "schema": msgspec.to_builtins(self._plan.schema),
            "rejections": self._rejections.state(),
            "intake": self._intake.state(),
            "waiting": self._events.state(),
            "history": self._derived.state(),
            "kept": self._kept.everything().columns(),
            "kept_names": ColumnNames.of(self._plan.feature_schema),
            "monitors": self._monitors.state(),
            "dispatcher": self._dispatcher.state(),
        }

    def restore(self, state: State) -> None:
        check_resumes(self._plan, state["signature"])
        self._begun = True
        self._rejections.restore(state["rejections"])
        self._intake.restore(state["intake"])
        self._events.restore(state["waiting"])
        self._derived.restore(state["history"])
        self._dispatcher.restore(state["dispatcher"], len(self.classes))
        self.samples = self._intake.counts["samples"]
        self._monitors.restore(state["monitors"], self.samples)
        names = ColumnNames(*state["kept_names"]), ColumnNames.of(self._plan.feature_schema)
        self._kept = KeptRows(self._blank.restored(state["kept"], *names))
        self._events.code_unlabelled()

    def _begin(self) -> None:
        """Read the files that a new job starts from. A restored job has no need of them."""
        if self._begun:
            return
        if (job := self._plan.job).load is None:
            self._open()
            return
        saved = saved_model(job.load, job.models[0])
        with saved.checking():
            self.load(saved.memory)

    def _open(self) -> None:
        self._begun = True
        self._events.code_unlabelled()
        if (path := self._plan.scheme.test_file) is not None:
            sources = (self._plan, self._intake, self._derived)
            self._kept = read_holdout_file(path, *sources, self._blank)

    def _forget_class(self, code: int) -> None:
        self._dispatcher.baselines.forget(code)
        self._kept.forget_class(code)

    def _with_derived(self, batch: EventBatch) -> EventBatch:
        if not self._plan.schema.derived:
            return batch
        feeds = batch.reveals
        if self._plan.scheme.reserves:
            feeds = feeds & ~self._plan.scheme.reserved(self._plan.role_key, batch.sample)
        return self._derived.append(batch, feeds, self.classes)

    def _route_all(self, parts: Iterable[EventBatch | list[Rejection]]) -> Routed:
        routed = Routed([], [])
        for part in parts:
            if isinstance(part, EventBatch):
                routed.blocks.extend(self._route(self._with_derived(part)))
            elif part:
                routed.rejections.extend(part)
                self._rejections.add(part)
        return routed

    def _route(self, batch: EventBatch) -> Iterator[RoutedBlock]:
        scheme = self._plan.scheme
        if scheme.trains_in_chunks:
            batch = with_full_chunks(batch, self._kept, scheme.kept_samples)
        before, arrivals = self.samples, int(np.count_nonzero(batch.arrives))
        self.samples += arrivals
        due = reports_due(before, self.samples, self._plan.job.report_every)
        rows = [samples - before for samples in due]
        if due and arrivals < len(batch):
            rows = (np.flatnonzero(batch.arrives)[np.array(rows) - 1] + 1).tolist()
        if not scheme.reserves:
            yield from self._send(batch, self._markers(rows, due))
            return
        for start, end, samples in zip([0, *rows], [*rows, len(batch)], [*due, None], strict=True):
            part = batch.take(slice(start, end))
            self._kept.add(part, part.reveals & scheme.reserved(self._plan.role_key, part.sample))
            if self._kept.count > scheme.kept_samples > 0:
                self._kept.latest(scheme.kept_samples)
            yield from self._send(part, [])
            if samples is not None:
                yield from self._send_kept(samples)

    def _send_kept(self, samples: int) -> list[RoutedBlock]:
        """Score the held-out set afresh, or train on an unfinished chunk; then report."""
        batch = self._kept.everything()
        blocks = self._send(batch, self._markers([len(batch)], [samples]))
        blocks[0].info.restart = self._plan.scheme.reserves
        return blocks

    def _with_alerts(self, routed: Routed) -> Routed:
        self._monitors.stream.add_alerts(m for block in routed.blocks for m in block.info.markers)
        return routed

    def _send(self, batch: EventBatch, markers: list[ReportMarker]) -> list[RoutedBlock]:
        self._monitors.rank_features(batch, markers, len(self.classes))
        return self._dispatcher.send(batch, markers, self.classes)

    def _markers(self, rows: list[int], due: list[int]) -> list[ReportMarker]:
        if not due:
            return []
        marker = partial(
            ReportMarker,
            classes=0,
            rejected=self._intake.counts["rejected"],
            rejections=self._rejections.commonest(),
            counts=Counts(**self._events.counts()),
        )
        return [marker(row=row, samples=samples) for row, samples in zip(rows, due, strict=True)]
