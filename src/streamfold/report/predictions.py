"""Write predictions as CSV that is safe to open in a spreadsheet."""

import re
import struct
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
import polars as pl

from streamfold.outputs import whole_file, writing
from streamfold.schemas.arrays import Floats, Ints, Longs, grown
from streamfold.schemas.blocks import MISSING, NO_TIME, PackedBlock, Predictions, Strings
from streamfold.schemas.codec import decode, encode
from streamfold.schemas.limits import FEATURES_EXPLAINED
from streamfold.schemas.messages import Effect
from streamfold.streams.columns.strings import series_of

_LENGTH = struct.Struct("<Q")
_FORMULA = r"^[=@+\-\t\r]"
_NUMBER = r"^[+-][0-9.]*$"
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.fZ"


class PredictionsFile:
    """Writes a run's predictions at its end, when all the classes and late labels are known."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        # Each class that the run has had, and its column. A block's own codes may be reused.
        self._classes: dict[str, int] = {}
        self._has_ids = self._has_times = False
        self._first_sample: int | None = None
        # From the first sample on, the labels that came after their prediction.
        self._late_labels = np.zeros(0, np.int32)

    def __enter__(self) -> Self:
        with writing(self._path):
            self._spilled = tempfile.TemporaryFile(dir=self._path.parent)
        self._failure: OSError | None = None
        return self

    def write(self, predictions: list[Predictions]) -> None:
        """Take one block's predictions, by all models and folds."""
        if not predictions or self._failure is not None:
            return
        if self._first_sample is None:
            firsts = (int(part.sample.min()) for part in predictions if len(part.sample))
            self._first_sample = min(firsts, default=None)
        for part in predictions:
            self._note(part)
        data = encode(predictions)
        try:
            self._spilled.write(_LENGTH.pack(len(data)) + data)
        except OSError as error:
            # The run goes on, so that its scores are not lost too.
            self._failure = error

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            # A run that fails leaves an older file alone.
            if failure is None:
                with whole_file(self._path) as file:
                    self._write_rows(file)
        finally:
            with suppress(OSError):
                self._spilled.close()

    def _note(self, part: Predictions) -> None:
        for name in part.classes:
            self._classes.setdefault(name, len(self._classes))
        self._has_ids |= part.ids is not None
        self._has_times |= part.times is not None
        if part.late_sample is not None and part.late_label is not None:
            self._note_labels(part.late_sample, self._columns(part)[part.late_label])

    def _note_labels(self, samples: Longs, labels: Ints) -> None:
        if self._first_sample is None or not len(samples):
            return
        # A resumed run gets labels for samples that the run before it predicted.
        places = samples - self._first_sample
        if (needed := int(places.max()) + 1) > len(self._late_labels):
            self._late_labels = grown(self._late_labels, (2 * needed,), MISSING)
        self._late_labels[places[places >= 0]] = labels[places >= 0]

    def _write_rows(self, file: BinaryIO) -> None:
        if self._failure is not None:
            raise self._failure
        columns = ["sample", *["id"] * self._has_ids, *["time"] * self._has_times]
        columns += ["model", "fold", "label", "prediction", *(f"p_{c}" for c in self._classes)]
        pl.DataFrame(schema=columns).write_csv(file)
        self._spilled.seek(0)
        while length := self._spilled.read(_LENGTH.size):
            block = decode(self._spilled.read(_LENGTH.unpack(length)[0]), list[Predictions])
            rows = pl.concat(map(self._frame, block)).sort("sample", maintain_order=True)
            file.write(rows.write_csv(include_header=False, datetime_format=_TIME_FORMAT).encode())

    def _frame(self, part: Predictions) -> pl.DataFrame:
        classes, columns = list(self._classes), self._columns(part)
        labels, places = columns[part.label], part.sample - (self._first_sample or 0)
        late = (labels == MISSING) & (places >= 0) & (places < len(self._late_labels))
        labels[late] = self._late_labels[places[late]]
        probabilities = np.zeros((len(labels), len(classes)))
        probabilities[:, columns[: part.probabilities.shape[1]]] = part.probabilities
        ids = _ids(part.ids, len(labels)) if self._has_ids else None
        times = _times(part.times, len(labels)) if self._has_times else None
        keys = [pl.Series("sample", part.sample), *(c for c in (ids, times) if c is not None)]
        return pl.DataFrame(keys).with_columns(
            pl.lit(_escaped(part.model)).alias("model"),
            pl.lit(part.role).alias("fold"),
            _named("label", labels, classes),
            *_prediction_columns(columns[part.predicted], probabilities, classes),
        )

    def _columns(self, part: Predictions) -> Ints:
        """Map a block's class codes to the file's. The last entry is for MISSING."""
        return np.array([*map(self._classes.__getitem__, part.classes), MISSING], np.int32)


def write_predictions(
    file: BinaryIO,
    block: PackedBlock,
    predicted: Predictions,
    explanations: list[list[Effect]] | None,
    header: bool,
) -> None:
    """Write a saved model's predictions, each with the `line` of its row in the input."""
    columns = [pl.Series("sample", predicted.sample)]
    if block.lines is not None:
        columns.append(pl.Series("line", block.lines))
    if block.ids is not None:
        columns.append(_ids(block.ids, len(block)))
    if block.times is not None:
        columns.append(_times(block.times, len(block)))
    columns.append(_named("label", block.labels.codes, block.labels.names))
    probabilities = grown(predicted.probabilities, (0, len(predicted.classes)))
    columns += _prediction_columns(predicted.predicted, probabilities, predicted.classes)
    for rank in range(FEATURES_EXPLAINED if explanations is not None else 0):
        effects = [each[rank] if rank < len(each) else None for each in explanations or ()]
        names = [effect and _escaped(effect.feature) for effect in effects]
        columns.append(pl.Series(f"feature_{rank + 1}", names, pl.String))
        columns.append(
            pl.Series(f"effect_{rank + 1}", [e and e.effect for e in effects], pl.Float64)
        )
    pl.DataFrame(columns).write_csv(file, include_header=header, datetime_format=_TIME_FORMAT)


def _ids(strings: Strings | None, count: int) -> pl.Series:
    if strings is None:
        return pl.Series("id", dtype=pl.String).extend_constant(None, count)
    ids = series_of(strings).alias("id")
    is_formula = ids.str.contains(_FORMULA) & ~ids.str.contains(_NUMBER)
    return ids.zip_with(~is_formula, "'" + ids).set(ids == "", None)


def _times(times: Longs | None, count: int) -> pl.Series:
    # numpy's "not a time" has the bits of NO_TIME, and becomes null.
    return pl.Series("time", (np.full(count, NO_TIME) if times is None else times).view("M8[ms]"))


def _prediction_columns(
    predicted: Ints, probabilities: Floats, classes: list[str]
) -> Iterator[pl.Series]:
    """Yield the predicted class and each class's probability, empty for a null prediction."""
    yield _named("prediction", predicted, classes)
    null = pl.Series(predicted == MISSING)
    for code, name in enumerate(classes):
        yield pl.Series(f"p_{name}", probabilities[:, code]).set(null, None)


def _named(title: str, codes: Ints, names: list[str]) -> pl.Series:
    # MISSING is -1, so it picks the None at the end.
    return pl.Series(title, [*map(_escaped, names), None], pl.String).gather(codes)


def _escaped(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, such as =1+1."""
    return f"'{text}" if re.match(_FORMULA, text) and not re.fullmatch(_NUMBER, text) else text
