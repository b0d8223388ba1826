"""Write predictions as CSV that is safe to open in a spreadsheet."""

import re
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Self

import polars as pl

from streamfold.schemas.arrays import Ints, grown
from streamfold.schemas.blocks import MISSING, PackedBlock, Predictions
from streamfold.schemas.codec import decode, encode
from streamfold.streams.columns.strings import series_of

_LENGTH = struct.Struct("<Q")
_FORMULA = r"^[=@+\-\t\r]"
_NUMBER = r"^[+-][0-9.]*$"


class PredictionsFile:
    """Writes a run's predictions at its end, when all the classes for the header are known."""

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
            pl.lit(_escaped(predictions.model)).alias("model"),
            pl.lit(predictions.role).alias("fold"),
            _named("label", predictions.label, self._classes),
            *_prediction_columns(predictions, self._classes),
        )


def write_predictions(
    file: BinaryIO, block: PackedBlock, predicted: Predictions, header: bool
) -> None:
    """Write a saved model's predictions, each with the `line` of its row in the input."""
    columns = [pl.Series("sample", predicted.sample)]
    if block.lines is not None:
        columns.append(pl.Series("line", block.lines))
    if block.ids is not None:
        ids = series_of(block.ids).alias("id")
        is_formula = ids.str.contains(_FORMULA) & ~ids.str.contains(_NUMBER)
        columns.append(ids.zip_with(~is_formula, "'" + ids))
    columns.append(_named("label", block.labels.codes, block.labels.names))
    frame = pl.DataFrame([*columns, *_prediction_columns(predicted, predicted.classes)])
    frame.write_csv(file, include_header=header)


def _prediction_columns(predictions: Predictions, classes: list[str]) -> Iterator[pl.Series]:
    """Yield the predicted class and each class's probability, empty for a null prediction."""
    yield _named("prediction", predictions.predicted, classes)
    probabilities = grown(predictions.probabilities, (0, len(classes)))
    null = pl.Series(predictions.predicted == MISSING)
    for code, name in enumerate(classes):
        yield pl.Series(f"p_{name}", probabilities[:, code]).set(null, None)


def _named(title: str, codes: Ints, names: list[str]) -> pl.Series:
    # MISSING is -1, so it picks the None at the end.
    return pl.Series(title, [*map(_escaped, names), None], pl.String).gather(codes)


def _escaped(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, such as =1+1."""
    return f"'{text}" if re.match(_FORMULA, text) and not re.fullmatch(_NUMBER, text) else text
