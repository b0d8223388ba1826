"""Hearing when numba compiles or loads a kernel."""

from collections.abc import Callable
from typing import Any

from numba.core import event

COMPILE_EVENT = "numba:compile"
# It spans loading from the cache as well as compiling.
LOAD_EVENT = "numba:compiler_lock"


class Listener(event.Listener):  # type: ignore[misc]
    def __init__(
        self, on_start: Callable[[], None], on_end: Callable[[], None] = lambda: None
    ) -> None:
        self._on_start, self._on_end = on_start, on_end

    def on_start(self, _: Any) -> None:
        self._on_start()

    def on_end(self, _: Any) -> None:
        self._on_end()
