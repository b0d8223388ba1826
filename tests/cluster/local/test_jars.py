"""Fetching jars, from a mirror that the test serves."""

import hashlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from streamfold.cluster.local.jars import MIRROR_VARIABLE, fetch_jars
from streamfold.errors import StreamfoldError

JAR = bytes(range(256)) * 1000


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The one jar on the mirror."""
    path = tmp_path / "mirror/org/example/thing/1.0/thing-1.0.jar"
    path.parent.mkdir(parents=True)
    path.write_bytes(JAR)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv(MIRROR_VARIABLE, f"http://me:hunter2@127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("STREAMFOLD_CACHE", str(tmp_path / "cache"))
        yield path
        server.shutdown()


@pytest.fixture
def pins(tmp_path):
    path = tmp_path / "pins.txt"
    path.write_text(f"{hashlib.sha256(JAR).hexdigest()}  org.example:thing:1.0\n")
    return path


def test_a_jar_is_fetched_once_and_again_if_damaged(served, pins):
    (jar,) = fetch_jars(pins, "a thing")
    jar.write_bytes(JAR[:-1])
    assert fetch_jars(pins, "a thing")[0].read_bytes() == JAR
    served.unlink()
    assert fetch_jars(pins, "a thing") == [jar]


def test_a_jar_with_the_wrong_sum_never_enters_the_cache(served, pins, tmp_path):
    served.write_bytes(JAR + b"!")
    with pytest.raises(StreamfoldError, match=r"thing:1\.0 came with SHA-256"):
        fetch_jars(pins, "a thing")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_failed_fetch_names_the_jar_and_not_the_mirrors_password(served, pins):
    served.unlink()
    with pytest.raises(StreamfoldError, match=r"thing:1.0 \(HTTP 404\)") as failure:
        fetch_jars(pins, "a thing")
    assert "hunter2" not in str(failure.value)
