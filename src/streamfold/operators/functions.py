"""The Flink operators. Each element is a row of a key and an encoded block."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Generic

import polars as pl
from pyflink.common import Row, Types
from pyflink.datastream import KeyedProcessFunction, OutputTag, RuntimeContext, TimeDomain
from pyflink.datastream.state import MapStateDescriptor

from streamfold.operators import FAULT, faults, shortcut
from streamfold.operators.connector import as_lines
from streamfold.operators.exchange import ExchangeFolder
from streamfold.operators.internals.worker import ImportsNumba
from streamfold.operators.state.journal import AnyStep, Journaled, snapshot_frames
from streamfold.operators.state.keys import ONLY_KEY, shard_key, shard_of
from streamfold.operators.steps import End, LearnStep, RouteStep, ScoreStep, Tick, ends
from streamfold.schemas import codec
from streamfold.schemas.job import is_topic
from streamfold.schemas.launch import Launch
from streamfold.schemas.reports import Report
from streamfold.streams.kafka import outgoing

BYTES = Types.PRIMITIVE_ARRAY(Types.BYTE())
KEYED_BYTES = Types.ROW([Types.INT(), BYTES])
REJECTED = OutputTag("rejected", Types.STRING())
PREDICTIONS = OutputTag("predictions", Types.STRING())

# The watermark that follows the last record of a bounded input.
_END_OF_TIME = 2**63 - 1
_TICK_MILLISECONDS = 500
# A report is asked for once the input has been idle for a while, and now and then in any case.
_IDLE_SECONDS = 1.0
_REPORT_SECONDS = 10.0

_GAUGES: dict[str, Callable[[Report], int]] = {
    "samples": lambda report: report.samples,
    "rejected": lambda report: report.rejected,
    "pending_labels": lambda report: report.counts.pending,
    "model_bytes": lambda report: sum(size.bytes for size in report.sizes.values()),
}


class _KeyedStore:
    """The map state of the current key. Its errors are told apart from a step's own."""

    def __init__(self, context: RuntimeContext) -> None:
        frames = context.get_map_state(MapStateDescriptor("frames", Types.INT(), BYTES))
        self.get, self.put, self.clear = map(_state_call, (frames.get, frames.put, frames.clear))


def _state_call(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: object) -> Any:
        try:
            return method(*arguments)
        except Exception as error:
            raise faults.LostStateError from error

    return call


class _StepFunction(ImportsNumba, KeyedProcessFunction, Generic[AnyStep]):  # type: ignore[misc]
    """Runs a step for each key, rebuilt from keyed state when the key is first met."""

    kind: ClassVar[Any]

    def __init__(self, launch: Launch) -> None:
        self.launch = launch

    def open(self, context: RuntimeContext) -> None:
        self.exchange = ExchangeFolder(Path(self.launch.exchange)) if self.launch.exchange else None
        self._store: Any = _KeyedStore(context)
        self._steps: dict[int, Journaled[AnyStep]] = {}
        self._sender = shortcut.Sender()

    def close(self) -> None:
        for key in self._steps:
            shortcut.leave((self.kind.name, key))

    def addressed(self, step: str, key: int, data: bytes) -> Any:
        return Row(key, self._sender.send((step, key), data))

    def process_element(self, data: bytes, context: Any) -> Iterator[object]:
        block = shortcut.receive((self.kind.name, context.get_current_key()), data)
        return self._guarded(context, lambda step: self.on_data(step, block, context))

    def on_timer(self, timestamp: int, context: Any) -> Iterator[object]:
        if context.time_domain() == TimeDomain.EVENT_TIME:
            return self._guarded(context, lambda step: self.on_end(step, context))
        return self._guarded(context, lambda step: self.on_tick(step, context))

    def on_start(self, step: Journaled[AnyStep], context: Any) -> Iterable[object]:
        return ()

    def on_data(self, step: Journaled[AnyStep], data: bytes, context: Any) -> Iterable[object]:
        raise NotImplementedError

    def on_tick(self, step: Journaled[AnyStep], context: Any) -> Iterable[object]:
        return ()

    def on_end(self, step: Journaled[AnyStep], context: Any) -> Iterable[object]:
        """Send the state to the client, as a job that finishes leaves no checkpoint."""
        if self.exchange and self.launch.job.save:
            shard = shard_of(context.get_current_key())
            self.exchange.write_state(snapshot_frames(step.step, self.launch, shard))
        return ()

    def _guarded(
        self, context: Any, work: Callable[[Journaled[AnyStep]], Iterable[object]]
    ) -> Iterator[object]:
        key = context.get_current_key()
        self._sender.next_input()
        try:
            if key not in self._steps:
                self._steps[key] = Journaled(self.kind, self.launch, shard_of(key), self._store)
                shortcut.listen((self.kind.name, key))
                context.timer_service().register_event_time_timer(_END_OF_TIME)
                yield from self.on_start(self._steps[key], context)
            yield from work(self._steps[key])
        except Exception as error:
            yield faults.FAULTS, FAULT + faults.lasting_cause(error)


class RouteFunction(_StepFunction[RouteStep]):
    kind = RouteStep

    def on_start(self, step: Journaled[RouteStep], context: Any) -> Iterable[object]:
        self._input_at = time.time()
        self._report_at = self._input_at - _IDLE_SECONDS
        self._ticking = not ends(self.launch.job)
        self._set_tick(context)
        # Wakes every shard, so that all recover at once, and those of a dropped model forget it.
        shards = step.step.router.shards
        return [Row(shard_key(shard, shards), b"") for shard in range(shards)]

    def on_data(self, step: Journaled[RouteStep], data: bytes, context: Any) -> Iterable[object]:
        self._input_at = time.time()
        return self._route(step, data)

    def on_tick(self, step: Journaled[RouteStep], context: Any) -> Iterable[object]:
        if not self._ticking:
            return ()
        self._set_tick(context)
        now, waiting = time.time(), step.step.merger.holds_rows
        due = now - self._input_at >= _IDLE_SECONDS or now - self._report_at >= _REPORT_SECONDS
        report = due and self._input_at > self._report_at
        if report:
            self._report_at = now
        if not (report or waiting):
            return ()
        outputs = list(self._route(step, codec.encode(Tick(report))))
        if outputs and not report:
            self._input_at = now
        return outputs

    def on_end(self, step: Journaled[RouteStep], context: Any) -> Iterable[object]:
        self._ticking = False
        yield from self._route(step, codec.encode(End()))
        super().on_end(step, context)

    def _set_tick(self, context: Any) -> None:
        if self._ticking:
            timers = context.timer_service()
            # On a grid, so that a timer from before a restart does not start a second series.
            tick = timers.current_processing_time() // _TICK_MILLISECONDS + 1
            timers.register_processing_time_timer(tick * _TICK_MILLISECONDS)

    def _route(self, step: Journaled[RouteStep], data: bytes) -> Iterator[object]:
        router, rejected = step.step.router, self.launch.job.rejected
        blocks, rejections = step.apply(data, time.time())
        keys = [shard_key(shard, router.shards) for shard in router.busy_shards]
        for encoded in map(codec.encode, blocks):
            yield from (self.addressed(LearnStep.name, key, encoded) for key in keys)
        if rejections and is_topic(rejected):
            yield from _tagged(REJECTED, outgoing.rejection_messages(rejections))
        elif rejections and rejected and self.exchange:
            self.exchange.write_results("route", rejections=rejections)


class LearnFunction(_StepFunction[LearnStep]):
    kind = LearnStep

    def on_data(self, step: Journaled[LearnStep], data: bytes, context: Any) -> Iterable[object]:
        return [self.addressed(ScoreStep.name, ONLY_KEY, data and codec.encode(step.apply(data)))]


class ScoreFunction(_StepFunction[ScoreStep]):
    kind = ScoreStep

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._latest: Report | None = None
        group = context.get_metrics_group().add_group("streamfold")
        for name, read in _GAUGES.items():
            group.gauge(name, lambda read=read: read(self._latest) if self._latest else 0)

    def on_data(self, step: Journaled[ScoreStep], data: bytes, context: Any) -> Iterable[object]:
        if not data:
            return
        job = self.launch.job
        scored, before = step.apply(data)
        if is_topic(job.predictions):
            for predictions in scored.predictions:
                yield from _tagged(PREDICTIONS, outgoing.prediction_messages([predictions]))
        elif scored.predictions and self.exchange:
            self.exchange.write_results("score", predictions=scored.predictions, before=before)
        if reports := [reading.report() for reading in scored.readings]:
            self._latest = reports[-1]
            if self.exchange:
                self.exchange.write_results("score", reports=reports)
            if is_topic(job.metrics):
                yield from as_lines(outgoing.report_messages(reports))


def _tagged(tag: OutputTag, messages: pl.DataFrame) -> Iterator[tuple[OutputTag, str]]:
    return ((tag, lines) for lines in as_lines(messages))
