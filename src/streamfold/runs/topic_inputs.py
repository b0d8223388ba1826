"""A job's topics as the inputs of the local engine."""

from collections.abc import Iterator
from contextlib import ExitStack

from streamfold.cluster.start import Start
from streamfold.operators.offset_checks import OffsetChecks
from streamfold.operators.ticks import Ticks
from streamfold.pipeline.steps import Arrival, End, Input, Tick
from streamfold.streams.kafka.source import open_topic

_WAIT_SECONDS = 0.05
_IDLE_SECONDS = 0.5


class TopicInputs(ExitStack):
    """Give each input to `start.engine.process` before asking for the next. It writes nothing."""

    def __init__(self, start: Start) -> None:
        super().__init__()
        launch, self._route = start.launch, start.engine.route
        self._source = self.enter_context(open_topic(launch.job, launch.schema, launch.backlogs))
        self._checks = self.enter_context(OffsetChecks(launch.job, self._route))
        self.progress, self.lag = self._source.progress, self._checks.lag

    def __iter__(self) -> Iterator[Input]:
        """Yield inputs until a bounded job ends. On idle topics there are still many a second."""
        ticks, merger, wait = Ticks(self._route, _IDLE_SECONDS), self._route.merger, 0.0
        while self._source.unfinished:
            polled = self._source.poll(merger.ahead(), wait)
            wait = 0.0 if polled else _WAIT_SECONDS
            for block, origins in polled:
                yield from self._checks.before(arrival := Arrival.of(block, origins))
                yield arrival
                ticks.note_input()
            tick, samples = ticks.due() or Tick(report=False), self._route.router.samples
            yield tick
            if not tick.report and self._route.router.samples > samples:
                ticks.note_input()
            elif tick.report and ticks.idle:
                yield from self._checks.when_idle()
        yield from self._checks.when_idle()
        yield End()
