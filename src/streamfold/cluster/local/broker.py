"""A real Apache Kafka broker on loopback: one KRaft node."""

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
    protocols, and `settings` are more lines for server.properties.
    """

    def __init__(
        self,
        folder: Path,
        *,
        port: int | None = None,
        detached: bool = False,
        listeners: Mapping[str, str] | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = folder.resolve()
        self.service = Service(self.folder, "broker", detached=detached)
        self._properties = self.folder / "server.properties"
        self._preferred_ports = [port] if port else []
        self._protocols = {"PLAINTEXT": "PLAINTEXT", **(listeners or {})}
        self._settings = settings or {}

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
        settings = dict(line.split("=", 1) for line in self._properties.read_text().splitlines())
        return dict(listener.split("://") for listener in settings["listeners"].split(","))

    def start(self) -> None:
        """Start, unless running. It keeps its topics, and its ports if they are free."""
        if self.pid:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        self._configure()
        command = [java.JAVA, *java.OPTIONS, *java.LIGHT_DUTY, "-Xms128m", "-Xmx1g"]
        command += java.class_path(broker_jars())
        if not (self.folder / "topics" / "meta.properties").exists():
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
        addresses = {n: f"{LOOPBACK}:{free_port(*preferred.get(n, ()))}" for n in protocols}
        listeners = ",".join(f"{name}://{address}" for name, address in addresses.items())
        settings = {
            **_SETTINGS,
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "controller.quorum.voters": f"1@{addresses['CONTROLLER']}",
            "log.dirs": str(self.folder / "topics"),
            **self._settings,
        }
        lines = [f"{key}={java.escape(value)}\n" for key, value in settings.items()]
        self._properties.write_text("".join(lines))

    def _format(self, command: list[str]) -> None:
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}"]
        with Child([*command, *tool, "--config", self._properties], self.service.log) as child:
            if child.process.wait():
                raise StreamfoldError(f"could not set up the broker; see {self.service.log}")
