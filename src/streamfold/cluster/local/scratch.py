"""Folders for one run's files. They are on disk, as they can be large and /tmp is often memory."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from streamfold.folders import state_folder

_LOGS_KEPT = 20


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a temporary folder, and delete any that a killed process left behind."""
    parent = state_folder().resolve() / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with locked(parent):
            for other in parent.iterdir():
                with suppress(OSError), locked(other, wait=False):
                    shutil.rmtree(other)
            folder = Path(tempfile.mkdtemp(dir=parent))
            stack.enter_context(locked(folder))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def new_log(name: str) -> Path:
    """Name a log that outlasts its run, and delete the oldest logs."""
    folder = state_folder().resolve() / "logs"
    folder.mkdir(parents=True, exist_ok=True)
    for old in sorted(folder.glob("*.log"))[:-_LOGS_KEPT]:
        old.unlink(missing_ok=True)
    return folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{name}.log"
