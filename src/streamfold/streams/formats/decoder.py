"""The interface of a wire format: record values in, a table out."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from streamfold.schemas.features import Schema
from streamfold.streams.columns.packing import used_columns
from streamfold.streams.columns.table import Fault, Kind, Table
from streamfold.streams.formats.envelope import (
    NO_ENVELOPE,
    Envelope,
    may_hold_events,
    may_lead_to_event,
    unwrap_json,
)
from streamfold.streams.formats.json.json_table import JsonTable, sample_table
from streamfold.streams.formats.json.scanned_table import scanned_table

# The column that holds each record's key.
KEY = "@key"


class Wanted(NamedTuple):
    """What to read from records."""

    schema: Schema
    envelope: Envelope = NO_ENVELOPE
    keys: list[str | None] | None = None  # given if the schema uses the column KEY


class Decoder(ABC):
    """Decodes the records of one format and one writer's schema. No record may make it raise."""

    # How many records to decode at once. This many stay in the processor's cache.
    batch_rows = 4096

    @abstractmethod
    def as_json(self, records: list[bytes]) -> tuple[list[bytes], dict[int, Fault]]:
        """Give each record as JSON. A row with a fault may hold anything."""

    def kinds(self, envelope: Envelope) -> dict[str, Kind]:
        """Give the kinds of the columns whose types the format states."""
        return {}

    def samples(
        self, records: list[bytes], envelope: Envelope
    ) -> tuple[list[bytes], dict[int, Fault]]:
        """Give the sample in each record as JSON. Every format's columns are inferred from it."""
        values, faults = self.as_json(records)
        values, envelope_faults = unwrap_json(values, envelope)
        return values, envelope_faults | faults

    def table(self, records: list[bytes], wanted: Wanted) -> Table:
        """Give a row for each record. Override this where there is a quicker way than JSON."""
        values, faults = self.as_json(records)
        table = _table_if_bare(values, wanted)
        if table is None:
            values, envelope_faults = unwrap_json(values, wanted.envelope)
            table, faults = scanned_table(values, wanted.schema), envelope_faults | faults
        # A rejection shows the record as it came.
        table.records = records
        table.faults |= faults
        if wanted.keys is not None:
            table.values[KEY] = wanted.keys
        return table


def _table_if_bare(values: list[bytes], wanted: Wanted) -> JsonTable | None:
    """Fast path: search for change events only if a record has a key that one would have."""
    known = (*used_columns(wanted.schema), *wanted.schema.left_out)
    if wanted.envelope.path or may_hold_events(values[:1]) or any(map(may_lead_to_event, known)):
        return None
    table = scanned_table(values, wanted.schema)
    return None if (table.faults or table.unknown_keys({})) and may_hold_events(values) else table


def inference_table(samples: list[bytes], faults: dict[int, Fault]) -> JsonTable:
    """Make the table that columns are inferred from, out of what `Decoder.samples` gives."""
    table = sample_table([b"{}" if row in faults else each for row, each in enumerate(samples)])
    table.faults |= {row: fault for row, fault in faults.items() if row < len(table)}
    return table


class UnreadableDecoder(Decoder):
    """Rejects every record for one reason."""

    def __init__(self, reason: str) -> None:
        self._fault = Fault(reason)

    def as_json(self, records: list[bytes]) -> tuple[list[bytes], dict[int, Fault]]:
        return [b"{}"] * len(records), dict.fromkeys(range(len(records)), self._fault)
