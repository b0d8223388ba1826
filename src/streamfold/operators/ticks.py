"""When a live job releases records that wait, and when it reports outside its schedule."""

import time

from streamfold.pipeline.steps import RouteStep, Tick

_REPORT_SECONDS = 10.0


class Ticks:
    """Asks for a report once the input has been idle for a while, and now and then in any case."""

    def __init__(self, route: RouteStep, idle_seconds: float) -> None:
        self._route, self._idle_seconds = route, idle_seconds
        self._input_at = self._report_at = time.monotonic()
        # A job that goes on from its state reports, even if no record comes.
        self._unreported = route.router.samples > 0

    @property
    def idle(self) -> bool:
        return time.monotonic() - self._input_at >= self._idle_seconds

    def note_input(self) -> None:
        self._input_at, self._unreported = time.monotonic(), True

    def due(self) -> Tick | None:
        now = time.monotonic()
        if self._unreported and (self.idle or now - self._report_at >= _REPORT_SECONDS):
            self._report_at, self._unreported = now, False
            return Tick(report=True)
        return Tick(report=False) if self._route.merger.holds_rows else None
