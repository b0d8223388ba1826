"""The interface of a wire format: record values in, a table out."""

from collections.abc import Callable

from streamfold.schemas.features import Schema
from streamfold.streams.columns.table import Table

# Gives a row for each record. A record that cannot be decoded is in the table's `faults`.
# The table needs only the columns that the schema uses, or every column if there is no schema yet.
Decoder = Callable[[list[bytes], Schema | None], Table]
