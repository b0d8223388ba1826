"""A real Apache Kafka broker on loopback: a KRaft node."""

import base64
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from streamfold.cluster.local import java
from streamfold.cluster.local.jars import broker_jars
from streamfold.cluster.local.processes import LOOPBACK, Child, Service, free_port
from streamfold.errors import StreamfoldError

_READY = b"Kafka Server started"
_IDENTITY = "topics/meta.properties"
_SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "num.io.threads": "2",
    "num.network.threads": "2",
    "socket.send.buffer.bytes": "-1",
    "socket.receive.buffer.bytes": "-1",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
    # After a crash, the broker may come back once its last session has run out.
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "6000",
}


class Broker:
    """A broker whose topics and log are in `folder`. As a context manager it is thrown away.

    A detached one outlives this process. `listeners` maps the names of more listeners to their
    protocols, and one whose name ends in V6 is on IPv6. `settings` are more lines for
    server.properties. With `joins`, it is a further node in that running broker's cluster.
    """

    def __init__(
        self,
        folder: Path,
        *,
        port: int | None = None,
        detached: bool = False,
        listeners: Mapping[str, str] | None = None,
        settings: Mapping[str, str] | None = None,
        joins: "Broker | None" = None,
    ) -> None:
        self.folder = folder.resolve()
        self.service = Service(self.folder, "broker", detached=detached)
        self._properties = self.folder / "server.properties"
        self._preferred_ports = [port] if port else []
        self._protocols = {"PLAINTEXT": "PLAINTEXT", **(listeners or {})}
        self._settings, self._first = settings or {}, joins or self

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int | None:
        return self.service.pid

    @property
    def address(self) -> str:
        return self.addresses()["PLAINTEXT"]

    def addresses(self) -> dict[str, str]:
        """HOST:PORT for each listener, as of the last start."""
        if not self._properties.exists():
            return {}
        listeners = _read_properties(self._properties)["listeners"]
        return dict(listener.split("://") for listener in listeners.split(","))

    def start(self) -> None:
        """Start, unless running. It keeps its topics, and its ports if they are free."""
        if self.pid:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        self._configure()
        command = [java.JAVA, *java.OPTIONS, *java.LIGHT_DUTY, "-Xms128m", "-Xmx1g"]
        command += java.class_path(broker_jars())
        if not (self.folder / _IDENTITY).exists():
            self._format(command)
        self.service.log.write_bytes(b"")
        self.service.start([*command, "kafka.Kafka", self._properties])
        self.service.wait_until(lambda: _READY in self.service.log.read_bytes())

    def stop(self) -> None:
        self.service.stop()

    def kill(self) -> None:
        self.service.kill()

    def _configure(self) -> None:
        protocols = {**self._protocols, "CONTROLLER": "PLAINTEXT"}
        preferred = {"PLAINTEXT": self._preferred_ports}
        for name, address in self.addresses().items():
            preferred[name] = [int(address.rpartition(":")[2]), *preferred.get(name, ())]
        hosts = {name: "[::1]" if name.endswith("V6") else LOOPBACK for name in protocols}
        addresses = {n: f"{hosts[n]}:{free_port(*preferred.get(n, ()))}" for n in protocols}
        controller, node = addresses["CONTROLLER"], {}
        if self._first is not self:
            del addresses["CONTROLLER"]
            controller = self._first.addresses()["CONTROLLER"]
            node = {"process.roles": "broker", "node.id": addresses["PLAINTEXT"].partition(":")[2]}
        listeners = ",".join(f"{name}://{address}" for name, address in addresses.items())
        settings = {
            **_SETTINGS,
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": str(self.folder / "topics"),
            **node,
            **self._settings,
        }
        lines = [f"{key}={java.escape(value)}\n" for key, value in settings.items()]
        self._properties.write_text("".join(lines))

    def _format(self, command: list[str]) -> None:
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        if self._first is not self:
            cluster = _read_properties(self._first.folder / _IDENTITY)["cluster.id"]
        tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}"]
        with Child([*command, *tool, "--config", self._properties], self.service.log) as child:
            if child.process.wait():
                raise StreamfoldError(f"could not set up the broker; see {self.service.log}")


def _read_properties(path: Path) -> dict[str, str]:
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if "=" in line)
