"""Temporary signal handlers."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def handling(
    numbers: Iterable[int] = (signal.SIGTERM,), handler: Any = signal.default_int_handler
) -> Iterator[None]:
    """Handle signals, if this is the main thread. By default, SIGTERM acts as Ctrl-C does."""
    with ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
