"""Times work without the compiling and loading of kernels that happens in the middle of it."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Self, TypeVar

from numba.core import event

from streamfold.cluster.compiler_events import COMPILE_EVENT, LOAD_EVENT, Listener

Item = TypeVar("Item")


class Stopwatch(ExitStack):
    def __init__(self, on_compile: Callable[[], None]) -> None:
        super().__init__()
        self.seconds = 0.0
        self._loading = 0.0
        self._waiting: list[float] = []
        self._listeners = {
            LOAD_EVENT: Listener(self._start_loading, self._end_loading),
            COMPILE_EVENT: Listener(on_compile),
        }

    def __enter__(self) -> Self:
        for kind, listener in self._listeners.items():
            self.enter_context(event.install_listener(kind, listener))
        return self

    @contextmanager
    def running(self) -> Iterator[None]:
        start, loaded = time.perf_counter(), self._loading
        yield
        self.seconds += max(0.0, time.perf_counter() - start - (self._loading - loaded))

    def timed(self, items: Iterator[Item]) -> Iterator[Item]:
        """Time the making of items, and not what is done with each."""
        while True:
            with self.running():
                item = next(items, None)
            if item is None:
                return
            yield item

    def _start_loading(self) -> None:
        self._waiting.append(time.perf_counter())

    def _end_loading(self) -> None:
        # Loads nest, and overlap between threads: only the outermost span counts.
        start = self._waiting.pop()
        if not self._waiting:
            self._loading += time.perf_counter() - start
