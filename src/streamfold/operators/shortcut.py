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

# No MessagePack begins with this byte.
_TICKET = b"\xc1"
_SMALL_BYTES = 1 << 16
# Tickets are too small to fill Flink's buffers, so a sender that is this far ahead waits here.
_AHEAD_BYTES = 6 << 20
# After this it sends the block itself, and Flink holds it back as usual.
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
    def __init__(self) -> None:
        self._mark = _TICKET + os.urandom(8)
        self._sent = 0

    def send(self, address: Address, data: bytes) -> bytes:
        """What to emit: a ticket if the receiver is in this worker, or else the data."""
        if len(data) < _SMALL_BYTES:
            return data
        with _changed:
            has_room = _changed.wait_for(lambda: self._ahead(address) < _AHEAD_BYTES, _WAIT_SECONDS)
            if not has_room or address not in _waiting:
                return data
            self._sent += 1
            ticket = self._mark + self._sent.to_bytes(8)
            _waiting[address][ticket] = data
            return ticket

    def _ahead(self, address: Address) -> int:
        blocks = _waiting.get(address, {}).items()
        return sum(len(data) for ticket, data in blocks if ticket.startswith(self._mark))
