"""Times work without the compiling and loading of kernels that happens in the middle of it."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from numba.core import event

_LOADING = "numba:compiler_lock"
_COMPILING = "numba:compile"


class Stopwatch(ExitStack):
    def __init__(self, on_compile: Callable[[], None]) -> None:
        super().__init__()
        self.seconds = 0.0
        self._loading = 0.0
        self._waiting: list[float] = []
        self._listeners = {
            _LOADING: _Listener(self._start_loading, self._end_loading),
            _COMPILING: _Listener(on_compile, lambda: None),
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

    def _start_loading(self) -> None:
        self._waiting.append(time.perf_counter())

    def _end_loading(self) -> None:
        # Loads nest, and overlap between threads: only the outermost span counts.
        start = self._waiting.pop()
        if not self._waiting:
            self._loading += time.perf_counter() - start


class _Listener(event.Listener):  # type: ignore[misc]
    def __init__(self, on_start: Callable[[], None], on_end: Callable[[], None]) -> None:
        self._calls = on_start, on_end

    def on_start(self, _: Any) -> None:
        self._calls[0]()

    def on_end(self, _: Any) -> None:
        self._calls[1]()
