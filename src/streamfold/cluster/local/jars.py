"""Jars, fetched by Maven coordinates into the user's cache and checked against pinned sums.

A pin file has a line for each jar: its SHA-256 sum, then `group:artifact:version`, which
`:classifier:extension` may follow.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from streamfold.errors import StreamfoldError
from streamfold.folders import cache_folder

MIRROR_VARIABLE = "STREAMFOLD_MAVEN_MIRROR"

_PINS = Path(__file__).with_name("pins")
_DOWNLOADS_AT_ONCE = 4


class Pin(NamedTuple):
    sha256: str
    coordinates: str

    @property
    def location(self) -> str:
        """The jar's path in a Maven repository."""
        group, artifact, version, *variant = self.coordinates.split(":")
        ending = "-{}.{}".format(*variant) if variant else ".jar"
        return f"{group.replace('.', '/')}/{artifact}/{version}/{artifact}-{version}{ending}"

    @property
    def path(self) -> Path:
        return cache_folder().absolute() / "jars" / self.location


def connector_jars() -> list[Path]:
    """Flink's Kafka connector, and what it lacks: one codec, and Jackson for OAuth."""
    return fetch_jars(_PINS / "connector.txt", "Flink's Kafka connector")


def broker_jars() -> list[Path]:
    return fetch_jars(_PINS / "broker.txt", "Apache Kafka")


def fetch_jars(pin_file: Path, title: str) -> list[Path]:
    """The jars of a pin file. One that is absent from the cache, or damaged, is fetched."""
    pins = [Pin(*line.split()) for line in pin_file.read_text().splitlines()]
    if missing := [pin for pin in pins if not _is_cached(pin)]:
        _download_all(missing, title)
    return [pin.path for pin in pins]


def _is_cached(pin: Pin) -> bool:
    return pin.path.exists() and hashlib.sha256(pin.path.read_bytes()).hexdigest() == pin.sha256


def _download_all(pins: list[Pin], title: str) -> None:
    from jgo.constants import MAVEN_CENTRAL_URL
    from rich.console import Console
    from rich.progress import Progress

    repository = (os.environ.get(MIRROR_VARIABLE) or MAVEN_CENTRAL_URL).rstrip("/")
    console = Console(stderr=True)
    print(f"Fetching {title} into {cache_folder()}, this once.", file=sys.stderr)
    pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=len(pins))
        advance = partial(bar.advance, task)
        try:
            list(pool.map(lambda pin: _download(pin, repository, advance), pins))
        finally:
            pool.shutdown(cancel_futures=True)


def _download(pin: Pin, repository: str, advance: Callable[[float], None]) -> None:
    """Write beside the jar's place and rename, so that no reader ever sees half a jar."""
    import requests

    pin.path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=pin.path.parent) as scratch:
        unchecked = Path(scratch, pin.path.name)
        try:
            with (
                requests.get(f"{repository}/{pin.location}", stream=True, timeout=60) as response,
                unchecked.open("wb") as file,
            ):
                response.raise_for_status()
                size = int(response.headers.get("Content-Length", 0))
                for chunk in response.iter_content(1 << 16):
                    file.write(chunk)
                    digest.update(chunk)
                    advance(len(chunk) / size if size else 0)
        except requests.RequestException as error:
            # The error's own text has the URL, and a mirror's URL may hold a password.
            answer = error.response
            cause = type(error).__name__ if answer is None else f"HTTP {answer.status_code}"
            raise StreamfoldError(
                f"could not fetch {pin.coordinates} ({cause}); check the network, "
                f"or set {MIRROR_VARIABLE} to the URL of a Maven mirror"
            ) from None
        if digest.hexdigest() != pin.sha256:
            raise StreamfoldError(
                f"{pin.coordinates} came with SHA-256 {digest.hexdigest()}, not {pin.sha256}, "
                f"and was thrown away; set {MIRROR_VARIABLE} to a Maven mirror that you trust"
            )
        unchecked.replace(pin.path)
