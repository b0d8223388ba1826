"""kafka://HOST:PORT/TOPIC."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job, is_topic

_SERVER = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(:(?P<port>[0-9]{1,5}))?", re.ASCII)
_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_DEFAULT_PORT = 9092


class Topic(NamedTuple):
    servers: str  # HOST:PORT, or several with commas between
    name: str

    def __str__(self) -> str:
        return f"kafka://{self.servers}/{self.name}"


def parse_topic(url: str) -> Topic:
    if "@" in url:
        raise StreamfoldError(
            "a topic's address cannot hold a user or password; "
            "put `username` and `password_env` in the job file's [kafka] table"
        )
    servers, _, name = url.removeprefix("kafka://").partition("/")
    found = [_SERVER.fullmatch(server) for server in servers.split(",")]
    addresses = [(each["host"], int(each["port"] or _DEFAULT_PORT)) for each in found if each]
    if (
        not url.startswith("kafka://")
        or not name
        or len(addresses) < len(found)
        or not all(0 < port < 1 << 16 for _, port in addresses)
    ):
        raise StreamfoldError(f"{url!r} is not a topic's address, which is kafka://HOST:PORT/TOPIC")
    if not _NAME.fullmatch(name):
        raise StreamfoldError(
            f"Kafka cannot name a topic {name!r}; use up to 249 of a-z, A-Z, 0-9, '.', '_' and '-'"
        )
    return Topic(",".join(f"{host}:{port}" for host, port in addresses), name)


def with_output_topics(job: Job) -> Job:
    """Fill in the default topics for reports and rejections."""
    source = parse_topic(job.source)
    return replace(
        job,
        metrics=job.metrics or f"{source}-metrics",
        rejected=job.rejected or f"{source}-rejected",
    )


def check_topics(job: Job) -> None:
    """Refuse a job that would read its own results, or mix two kinds of them."""
    roles: dict[Topic, str] = {}
    for key in ("source", "labels", "metrics", "rejected", "predictions"):
        place = getattr(job, key)
        if is_topic(place) or (place and key in ("labels", "metrics")):
            servers, name = topic = parse_topic(place)
            known = Topic(servers.replace("localhost", "127.0.0.1"), name)
            if (other := roles.setdefault(known, key)) != key:
                raise StreamfoldError(f"`{other}` and `{key}` are both {topic}; give each its own")
