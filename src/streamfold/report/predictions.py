"""Predictions as CSV that is safe to open in a spreadsheet."""

import re
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import polars as pl

from streamfold.schemas.arrays import Ints
from streamfold.schemas.blocks import MISSING, Predictions
from streamfold.schemas.codec import decode, encode

_LENGTH = struct.Struct("<Q")
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*$)")


class PredictionsFile:
    """The header needs every class, so predictions wait in a temporary file until the end."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        self._classes: list[str] = []

    def __enter__(self) -> Self:
        self._waiting = tempfile.TemporaryFile(dir=self._path.parent)
        return self

    def write(self, predictions: list[Predictions]) -> None:
        """Take one block's predictions, by all models and folds."""
        if predictions:
            self._classes = predictions[0].classes
            data = encode(predictions)
            self._waiting.write(_LENGTH.pack(len(data)) + data)

    def __exit__(self, failure: object, *_: object) -> None:
        with self._waiting:
            # A run that fails before its first prediction leaves an older file alone.
            if failure is not None and self._waiting.tell() == 0:
                return
            with self._path.open("wb") as file:
                columns = ["sample", "model", "fold", "label", "prediction"]
                columns += [f"p_{name}" for name in self._classes]
                pl.DataFrame(schema=columns).write_csv(file)
                for block in self._blocks():
                    frames = (self._frame(predictions) for predictions in block)
                    rows = pl.concat(frames).sort("sample", maintain_order=True)
                    rows.write_csv(file, include_header=False)

    def _blocks(self) -> Iterator[list[Predictions]]:
        self._waiting.seek(0)
        while length := self._waiting.read(_LENGTH.size):
            yield decode(self._waiting.read(_LENGTH.unpack(length)[0]), list[Predictions])

    def _frame(self, predictions: Predictions) -> pl.DataFrame:
        return pl.DataFrame({"sample": predictions.sample}).with_columns(
            pl.lit(as_cell(predictions.model)).alias("model"),
            pl.lit(predictions.role).alias("fold"),
            *prediction_columns(predictions, self._classes),
        )


def prediction_columns(predictions: Predictions, classes: list[str]) -> list[pl.Series]:
    """`label`, `prediction` and a probability per class. A null prediction has empty cells."""
    names = pl.Series([*map(as_cell, classes), None], dtype=pl.String)

    def named(title: str, codes: Ints) -> pl.Series:
        return names.gather(codes).alias(title)  # MISSING counts from the end

    known = predictions.probabilities.shape[1]
    null = pl.Series(predictions.predicted == MISSING)
    columns = [named("label", predictions.label), named("prediction", predictions.predicted)]
    for code, name in enumerate(classes):
        values = predictions.probabilities[:, code] if code < known else null.cast(pl.Float64)
        columns.append(pl.Series(f"p_{name}", values).set(null, None))
    return columns


def as_cell(text: str) -> str:
    """A spreadsheet would run text such as =1+1; a leading apostrophe keeps it text."""
    return f"'{text}" if _FORMULA.match(text) else text
