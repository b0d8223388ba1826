"""A run's latest report, served in Prometheus's format."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from streamfold.errors import StreamfoldError
from streamfold.operators.gauges import Series, gauges_of
from streamfold.schemas.reports import Report


class Exporter(ExitStack, Collector):
    def __init__(self, address: str) -> None:
        """`address` is HOST:PORT, or a port on loopback."""
        super().__init__()
        self.report: Report | None = None
        self.lag: Callable[[], int] | None = None
        found = re.fullmatch(r"(?:\[?(.+?)\]?:)?([0-9]{1,5})", address)
        if found is None or not 0 < int(found[2]) < 1 << 16:
            raise StreamfoldError(f"`prometheus` must be PORT or HOST:PORT, not {address!r}.")
        registry = CollectorRegistry()
        registry.register(self)
        try:
            server, _ = start_http_server(int(found[2]), found[1] or "127.0.0.1", registry)
        except OSError as error:
            raise StreamfoldError(
                f"Cannot serve `prometheus` at {address}: {error.strerror}."
            ) from None
        self.callback(server.server_close)
        self.callback(server.shutdown)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if (report := self.report) is None:
            return
        gauges = gauges_of(report) | ({Series("lag"): self.lag()} if self.lag else {})
        families: dict[str, GaugeMetricFamily] = {}
        for (name, labels), value in gauges.items():
            family = families.setdefault(name, GaugeMetricFamily(f"streamfold_{name}", name))
            family.add_sample(family.name, {"run": report.run, **dict(labels)}, value)
        yield from families.values()
