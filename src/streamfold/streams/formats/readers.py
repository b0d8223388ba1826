"""The interface of a file's reader."""

from collections.abc import Iterator
from typing import Protocol

from streamfold.schemas.features import Schema
from streamfold.streams.columns.table import Table


class Reader(Protocol):
    def sample(self) -> Table:
        """The first rows, which `tables` will give again."""

    def tables(self, schema: Schema | None) -> Iterator[Table]:
        """Every row, once. A reader may leave out the columns that the schema does not use."""

    def progress(self) -> float | None: ...

    def close(self) -> None:
        """Close a reader whose tables will not be read. `tables` closes it when it ends."""
