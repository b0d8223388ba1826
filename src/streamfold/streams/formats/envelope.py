"""Taking the sample out of an envelope, such as a Debezium change event or a CloudEvent."""

from base64 import b64decode
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from streamfold.schemas import limits
from streamfold.streams.columns.table import TOO_LARGE, Fault, shown
from streamfold.streams.formats.envelope_decimals import with_decimals

# The row is a delete. It is counted, not rejected.
DELETED = Fault("is a delete")
# A change event may be within these members: Kafka Connect's, and a CloudEvent's.
WRAPPERS = ("payload", "data")

_EVENT_KEYS = {"before", "after", "op", "source", "ts_ms", "ts_us", "ts_ns", "transaction"}
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_TEXT = msgspec.json.Decoder(str)
_ERRORS = (ValueError, RecursionError)

Members = dict[str, msgspec.Raw]


class Envelope(NamedTuple):
    """Where the sample is in a record. A change event there is opened too."""

    path: tuple[str, ...] = ()
    # Whether a record that lacks the member is itself the sample.
    optional: bool = False

    @classmethod
    def of(cls, unwrap: str | None, *, optional: bool = False) -> "Envelope":
        return cls(tuple(unwrap.split(".")) if unwrap else (), optional)

    @property
    def absent(self) -> Fault:
        return Fault(f"has no member {shown('.'.join(self.path))}, which --unwrap names")


NO_ENVELOPE = Envelope()


def is_change_event(keys: Collection[str]) -> bool:
    """Tell by an object's keys whether it is Debezium's envelope."""
    if "after" not in keys:
        return False
    return ("op" in keys and "source" in keys) or (len(keys) > 1 and _EVENT_KEYS.issuperset(keys))


def may_hold_events(records: list[bytes]) -> bool:
    return b'"after"' in b"".join(records)


def may_lead_to_event(column: str) -> bool:
    return column.startswith(("after", *WRAPPERS))


def unwrap_json(records: list[bytes], envelope: Envelope) -> tuple[list[bytes], dict[int, Fault]]:
    """Replace each JSON record by its sample. A delete gets the fault DELETED.

    A record that is no JSON object stays as it is, for the JSON reader to say why.
    """
    if not envelope.path and not may_hold_events(records):
        return records, {}
    samples, faults = [], {}
    for row, record in enumerate(records):
        sample = _sample(record, envelope)
        if isinstance(sample, Fault):
            faults[row], sample = sample, b"{}"
        samples.append(sample)
    return samples, faults


def _sample(record: bytes, envelope: Envelope) -> bytes | Fault:
    if len(record) > limits.RECORD_BYTES:
        return TOO_LARGE
    if (members := _members(record)) is None:
        return record
    value, path = record, envelope.path
    # Each Kafka Connect schema that was passed, and how many steps of the path lead to it.
    schema, depth = members.get("schema"), 0
    for step, key in enumerate(path):
        if members is None or key not in members:
            if not envelope.optional:
                return envelope.absent
            return _sample(record, NO_ENVELOPE)
        if "schema" in members:
            schema, depth = members["schema"], step
        if (value := _opened(members[key], key)) == b"null":
            return DELETED
        members = _members(value)
    if members is not None and (event := _after_image(members, len(WRAPPERS))):
        value, inner = event
        if "schema" in members:
            schema, depth = members["schema"], len(path)
        path = (*path, *inner)
    if value == b"null":
        return DELETED
    if schema is not None and path[depth : depth + 1] == ("payload",):
        return with_decimals(value, bytes(schema), path[depth + 1 :])
    return value


def _after_image(members: Members, depth: int) -> tuple[bytes, tuple[str, ...]] | None:
    """Find a change event here or within wrappers. Give its new row, and the path to that."""
    if is_change_event(members):
        after = _opened(members["after"], "after")
        return (after, ("after",)) if after == b"null" or after.startswith(b"{") else None
    for key in WRAPPERS if depth else ():
        inner = _members(members[key]) if key in members else None
        if inner and (found := _after_image(inner, depth - 1)):
            return found[0], (key, *found[1])
    return None


def _members(value: bytes | msgspec.Raw) -> Members | None:
    try:
        return _MEMBERS.decode(value)
    except _ERRORS:
        return None


def _opened(member: msgspec.Raw, key: str) -> bytes:
    """Give a member's JSON. A string that holds an object stands for that object."""
    value = bytes(member)
    if not value.startswith(b'"'):
        return value
    try:
        text = _TEXT.decode(value).encode()
        inner = (b64decode(text) if key.endswith("_base64") else text).lstrip()
    except _ERRORS:
        return value
    return inner if inner.startswith(b"{") else value
