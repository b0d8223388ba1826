"""Handing a block to an operator in the same Python worker without carrying it through the JVM.

The operators of one slot share a worker, yet every byte between them would cross gRPC twice, which
costs more than learning from it. So the block stays here and only a ticket goes through Flink,
which still orders it and aligns it with checkpoints. An aligned checkpoint holds nothing that is
in flight, so no ticket is ever stored.
"""

import os
import threading
from typing import TypeAlias

# A step's name and a key.
Address: TypeAlias = tuple[str, int]
_Sent: TypeAlias = tuple[Address, bytes]

# No MessagePack begins with this byte.
_TICKET = b"\xc1"
_SMALL_BYTES = 1 << 16
# A sender that has waited this long sends the block itself, and Flink holds it back as usual.
_WAIT_SECONDS = 1.0

_changed = threading.Condition()
_waiting: dict[Address, dict[bytes, bytes]] = {}


def listen(address: Address) -> None:
    with _changed:
        _waiting.setdefault(address, {})


def leave(address: Address) -> None:
    with _changed:
        _waiting.pop(address, None)


def receive(address: Address, data: bytes) -> bytes:
    if not data.startswith(_TICKET):
        return data
    with _changed:
        _changed.notify_all()
        try:
            return _waiting[address].pop(data)
        except KeyError:
            raise ConnectionError("a block was left in another worker") from None


class Sender:
    """Tickets are too small to fill Flink's buffers, so a sender that runs ahead waits here.

    It waits only for the outputs of its input before last. Later tickets may not have left this
    worker yet: PyFlink sends them on at the end of a bundle, and pack's bundles have two inputs.
    """

    def __init__(self) -> None:
        self._older: list[_Sent] = []
        self._previous: list[_Sent] = []
        self._current: list[_Sent] = []
        self._has_room: bool | None = None

    def next_input(self) -> None:
        self._older = [*filter(_waits, self._older + self._previous)]
        self._previous, self._current, self._has_room = self._current, [], None

    def send(self, address: Address, data: bytes) -> bytes:
        """What to emit: a ticket if the receiver is in this worker, or else the data."""
        if len(data) < _SMALL_BYTES:
            return data
        with _changed:
            if self._has_room is None:
                self._has_room = _changed.wait_for(self._caught_up, _WAIT_SECONDS)
            if not self._has_room or address not in _waiting:
                return data
            ticket = _TICKET + os.urandom(16)
            _waiting[address][ticket] = data
            self._current.append((address, ticket))
            return ticket

    def _caught_up(self) -> bool:
        return not any(map(_waits, self._older))


def _waits(sent: _Sent) -> bool:
    address, ticket = sent
    return ticket in _waiting.get(address, ())
