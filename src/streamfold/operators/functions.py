"""The Flink operators. Each element is a row of a key and an encoded block."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import polars as pl
from pyflink.common import Row, Types
from pyflink.datastream import KeyedProcessFunction, OutputTag, RuntimeContext, TimeDomain
from pyflink.datastream.state import MapStateDescriptor

from streamfold.errors import StreamfoldError
from streamfold.operators import FAULT, faults, shortcut
from streamfold.operators.connector import as_lines
from streamfold.operators.exchange import ExchangeFolder
from streamfold.operators.gauges import FlinkGauges
from streamfold.operators.internals.worker import ImportsNumba
from streamfold.operators.offset_checks import OffsetChecks
from streamfold.operators.shipped import job_in_worker
from streamfold.operators.state.frames import LEARN, ROUTE, SCORE
from streamfold.operators.state.journal import (
    Message,
    MessageKind,
    StoredRoute,
    StoredScore,
    StoredShard,
    StoredStep,
    decode_input,
)
from streamfold.operators.state.keys import ONLY_KEY, shard_key, shard_of
from streamfold.operators.ticks import Ticks
from streamfold.pipeline.steps import Arrival, End, Input, Moved, Tick
from streamfold.schemas.job import is_topic
from streamfold.schemas.launch import Launch, is_live
from streamfold.streams.kafka import outgoing

BYTES = Types.PRIMITIVE_ARRAY(Types.BYTE())
KEYED_BYTES = Types.ROW([Types.INT(), BYTES])
REJECTED = OutputTag("rejected", Types.STRING())
PREDICTIONS = OutputTag("predictions", Types.STRING())

# The watermark that follows the last record of a bounded input.
_END_OF_TIME = 2**63 - 1
_TICK_MILLISECONDS = 500
_IDLE_SECONDS = 1.0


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


AnyStep = TypeVar("AnyStep", bound=StoredStep)


class _StepFunction(ImportsNumba, KeyedProcessFunction, Generic[AnyStep]):  # type: ignore[misc]
    """Runs a step for each key, restored when the key is first met."""

    kind: ClassVar[Any]

    def __init__(self, launch: Launch) -> None:
        self.launch = launch

    def open(self, context: RuntimeContext) -> None:
        self.exchange = ExchangeFolder(Path(self.launch.exchange)) if self.launch.exchange else None
        self._store = _KeyedStore(context)
        self._steps: dict[int, AnyStep] = {}
        self._sender = shortcut.Sender()

    def close(self) -> None:
        for key in self._steps:
            shortcut.leave((self.kind.name, key))

    def limit(self, key: str) -> int:
        return self.launch.message_limits[key]

    def addressed(self, step: str, key: int, data: bytes) -> Any:
        return Row(key, self._sender.send((step, key), data))

    def process_element(self, data: bytes, context: Any) -> Iterator[object]:
        block = shortcut.receive((self.kind.name, context.get_current_key()), data)
        return self.guarded(context, lambda step: self.on_data(step, block, context))

    def on_start(self, step: AnyStep, context: Any) -> Iterable[object]:
        return ()

    def on_data(self, step: AnyStep, data: bytes, context: Any) -> Iterable[object]:
        raise NotImplementedError

    def hand_back(self, step: AnyStep) -> None:
        """Send the state to the client, as a job that finishes leaves no checkpoint."""
        if self.exchange and (self.launch.job.save or self.launch.job.report):
            self.exchange.write_state(step.snapshot_frames())

    def guarded(
        self, context: Any, work: Callable[[AnyStep], Iterable[object]]
    ) -> Iterator[object]:
        key = context.get_current_key()
        self._sender.next_input()
        try:
            if key not in self._steps:
                self._steps[key] = self.kind(self.launch, shard_of(key), self._store)
                shortcut.listen((self.kind.name, key))
                yield from self.on_start(self._steps[key], context)
            yield from work(self._steps[key])
        except Exception as error:
            yield faults.FAULTS, FAULT + faults.lasting_cause(error)


class RouteFunction(_StepFunction[StoredRoute]):
    kind = StoredRoute
    _checks: OffsetChecks | None = None

    def close(self) -> None:
        super().close()
        if self._checks is not None:
            self._checks.close()

    def on_start(self, route: StoredRoute, context: Any) -> Iterable[object]:
        job = job_in_worker(self.launch)
        self._checks = OffsetChecks(job, route.step)
        self._ticks = Ticks(route.step, _IDLE_SECONDS)
        self._live = is_live(job)
        context.timer_service().register_event_time_timer(_END_OF_TIME)
        self._set_timer(context)
        return self._to_shards(route, route.recover())

    def on_data(self, route: StoredRoute, data: bytes, context: Any) -> Iterable[object]:
        if not data:
            return
        given = decode_input(data)
        if isinstance(given, Arrival):
            self._ticks.note_input()
            for moved in self._ask_brokers(lambda checks: checks.before(given)):
                yield from self._route(route, moved)
        yield from self._route(route, given, data)

    def on_timer(self, timestamp: int, context: Any) -> Iterator[object]:
        ended = context.time_domain() == TimeDomain.EVENT_TIME
        work = self._on_end if ended else self._on_tick
        return self.guarded(context, lambda route: work(route, context))

    def _on_tick(self, route: StoredRoute, context: Any) -> Iterable[object]:
        if not self._live:
            return
        self._set_timer(context)
        if tick := self._ticks.due():
            yield from self._route(route, tick)
            if tick.report and self._ticks.idle:
                for moved in self._ask_brokers(OffsetChecks.when_idle):
                    yield from self._route(route, moved)
        yield from self._to_shards(route, route.cut_if_due(time.time()))

    def _on_end(self, route: StoredRoute, context: Any) -> Iterable[object]:
        self._live = False
        yield from self._route(route, End())
        self.hand_back(route)

    def _set_timer(self, context: Any) -> None:
        if self._live:
            timers = context.timer_service()
            # On a grid, so that a timer from before a restart does not start a second series.
            tick = timers.current_processing_time() // _TICK_MILLISECONDS + 1
            timers.register_processing_time_timer(tick * _TICK_MILLISECONDS)

    def _ask_brokers(self, ask: Callable[[OffsetChecks], list[Moved]]) -> list[Moved]:
        assert self._checks is not None
        try:
            return ask(self._checks)
        except StreamfoldError as error:
            # An outage must restart the job, and not end it.
            raise ConnectionError(f"{FAULT}{error}") from None

    def _route(
        self, route: StoredRoute, given: Input, data: bytes | None = None
    ) -> Iterator[object]:
        messages, rejections = route.process(given, time.time(), data)
        if (
            isinstance(given, Tick)
            and not given.report
            and any(message.data for message in messages)
        ):
            self._ticks.note_input()
        yield from self._to_shards(route, messages)
        if rejections and is_topic(self.launch.job.rejected):
            yield from _tagged(
                REJECTED, outgoing.rejection_messages(rejections, self.limit("rejected"))
            )
        elif rejections and self.launch.job.rejected and self.exchange:
            self.exchange.write_results(ROUTE, rejections=rejections)

    def _to_shards(self, route: StoredRoute, messages: Iterable[Message]) -> Iterator[object]:
        keys = [shard_key(shard, self.launch.job.parallelism) for shard in route.shards]
        for encoded in map(Message.encode, messages):
            yield from (self.addressed(LEARN, key, encoded) for key in keys)


class LearnFunction(_StepFunction[StoredShard]):
    kind = StoredShard

    def on_data(self, shard: StoredShard, data: bytes, context: Any) -> Iterable[object]:
        answer = shard.process(Message.decode(data))
        if answer.kind == MessageKind.LAST_SNAPSHOT:
            self.hand_back(shard)
        return [self.addressed(SCORE, ONLY_KEY, answer.encode())]


class ScoreFunction(_StepFunction[StoredScore]):
    kind = StoredScore

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._gauges = FlinkGauges(context.get_metrics_group())

    def on_data(self, score: StoredScore, data: bytes, context: Any) -> Iterable[object]:
        job, results = self.launch.job, score.process(Message.decode(data))
        if score.ended:
            self.hand_back(score)
        if results is None:
            return
        if is_topic(job.predictions):
            for predictions in results.predictions:
                yield from _tagged(
                    PREDICTIONS,
                    outgoing.prediction_messages([predictions], self.limit("predictions")),
                )
        elif results.predictions and self.exchange:
            self.exchange.write_results(
                SCORE, predictions=results.predictions, before=results.before
            )
        if reports := [lazy.report() for lazy in results.reports]:
            self._gauges.update(reports[-1])
            if self.exchange:
                self.exchange.write_results(SCORE, reports=reports)
            if is_topic(job.metrics):
                yield from as_lines(outgoing.report_messages(reports, self.limit("metrics")))


def _tagged(tag: OutputTag, messages: pl.DataFrame) -> Iterator[tuple[OutputTag, str]]:
    return ((tag, lines) for lines in as_lines(messages))
