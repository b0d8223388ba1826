"""Starting, finding and ending the processes behind a broker, a cluster or a job."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from streamfold.cluster.client.causes import real_cause
from streamfold.errors import StreamfoldError

LOOPBACK = "127.0.0.1"

# The command replaces the shell. A subshell stays behind, reading a pipe that only the parent
# holds, and ends the whole group when that closes: so even `kill -9` leaves nothing running.
_WATCHDOG = 'exec 3<&0; (trap "" TERM; read _ <&3; kill -KILL 0) & exec "$@" </dev/null 3<&-'
_STARTUP_SECONDS = 300
_SHUTDOWN_SECONDS = 30
_PORT_ATTEMPTS = 4


class PortTakenError(StreamfoldError):
    """Another process took a port between its choice and its use."""


class Child:
    """A process group whose output goes to a log. Only a detached one outlives this process."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        environment: Mapping[str, str] | None = None,
        *,
        detached: bool = False,
    ) -> None:
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command if detached else ["/bin/sh", "-c", _WATCHDOG, "sh", *command],
                stdin=subprocess.DEVNULL if detached else subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **(environment or {})},
                start_new_session=True,
            )

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        # The group's id stays ours while its leader is unreaped or the watchdog lives.
        pipe = self.process.stdin
        if self.process.returncode is None or (pipe and not pipe.closed):
            _signal_group(self.process.pid, signal.SIGKILL)
        if pipe:
            pipe.close()
        self.process.wait()


class Service:
    """A JVM that later commands can find again.

    It is known by a mark on its command line. A pid file could go stale and name another process.
    """

    def __init__(self, folder: Path, name: str, *, detached: bool) -> None:
        self.name = name
        self.log = folder / f"{name}.log"
        self.mark = f"-Dstreamfold.service={folder / name}"
        self._detached = detached
        self._child: Child | None = None
        self._log_start = 0

    @property
    def pid(self) -> int | None:
        if self._child and self._child.process.poll() is None:
            return self._child.process.pid
        for process in psutil.process_iter(["cmdline", "uids"]):
            with suppress(ProcessLookupError):
                if (
                    self.mark in (process.info["cmdline"] or ())
                    and process.info["uids"].real == os.getuid()
                    and os.getpgid(process.pid) == process.pid
                ):
                    return process.pid
        return None

    def start(
        self, java: Sequence[str | Path], environment: Mapping[str, str] | None = None
    ) -> None:
        self.kill()
        self._log_start = self.log.stat().st_size if self.log.exists() else 0
        command = [java[0], self.mark, *java[1:]]
        self._child = Child(command, self.log, environment, detached=self._detached)

    def wait_until(self, ready: Callable[[], bool], *needed: "Service") -> None:
        """Wait for a condition, unless this service ends, or one that it needs."""
        deadline = time.monotonic() + _STARTUP_SECONDS
        while not ready():
            for service in (*needed, self):
                if service.pid is None:
                    raise service.failure()
            if time.monotonic() > deadline:
                raise StreamfoldError(f"the {self.name} is still not ready; see {self.log}")
            time.sleep(0.1)

    def failure(self) -> StreamfoldError:
        """Find in the log why the service ended."""
        text = self.log.read_bytes()[self._log_start :].decode(errors="replace")
        kind = (
            PortTakenError
            if re.search("BindException|Address already in use", text)
            else StreamfoldError
        )
        return kind(f"the {self.name} ended as it started: {real_cause(text)} (log: {self.log})")

    def stop(self) -> None:
        """Let it shut down in good order, then end whatever is left of its group."""
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def _end(self, how: signal.Signals) -> None:
        if pid := self.pid:
            _signal_group(pid, how)
            deadline = time.monotonic() + _SHUTDOWN_SECONDS
            while self.pid == pid and time.monotonic() < deadline:
                time.sleep(0.05)
            _signal_group(pid, signal.SIGKILL)
        if self._child:
            self._child.kill()
            self._child = None


def start_services(services: Sequence[Service], start: Callable[[], None]) -> None:
    """Call `start`, again if it loses a race for a port. If it fails, end the services."""
    for attempts_left in reversed(range(_PORT_ATTEMPTS)):
        try:
            start()
            return
        except BaseException as error:
            for service in services:
                service.kill()
            if not (attempts_left and isinstance(error, PortTakenError)):
                raise


def free_port(*preferred: int) -> int:
    """The first of these ports that is free on loopback, or else any free one."""
    for port in preferred:
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


def _signal_group(group: int, how: signal.Signals) -> None:
    # macOS refuses to signal a group of zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, how)
