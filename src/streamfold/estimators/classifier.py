"""Any model, one sample at a time, as a River classifier."""

import operator
import warnings
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any, cast

from streamfold.errors import StreamfoldError
from streamfold.estimators.first_samples import FirstSamples, KeptSample
from streamfold.estimators.river_base import RiverClassifier
from streamfold.estimators.row_buffer import ROWS, RowBuffer
from streamfold.learners.catalog import resolve_model
from streamfold.learners.group import MemberGroup
from streamfold.pipeline.route.coding import Coder
from streamfold.pipeline.route.dictionary import Dictionary
from streamfold.schemas import limits
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.features import Schema
from streamfold.streams.columns.names import class_name
from streamfold.streams.columns.table import NO_VALUES
from streamfold.streams.columns.values import plain_value, text_of
from streamfold.streams.formats.dicts import DictReader, FeatureRow, Sample, SampleError, as_dict

_MOST_WARNINGS = 20


class Classifier(RiverClassifier):
    """A model, named by its SPEC, that learns from dicts.

    >>> model = Classifier("hoeffding-tree:grace=50")
    >>> model.learn_one({"amount": 12.5, "country": "NZ"}, "honest")
    >>> model.predict_one({"amount": 9.0})
    'honest'

    Parameters
    ----------
    spec : the model and its options.
    seed : fixes every random draw.
    numeric, nominal, text : features of each kind. Others are typed as the columns of a file are.
    """

    # Tells River that there may be more than two classes.
    _multiclass = True

    def __init__(
        self,
        spec: str = "auto",
        *,
        seed: int = 1,
        numeric: Iterable[Hashable] = (),
        nominal: Iterable[Hashable] = (),
        text: Iterable[Hashable] = (),
    ) -> None:
        # River clones a model from the attributes that are named as its parameters.
        self.spec, self.seed = spec, operator.index(seed)
        self.numeric, self.nominal, self.text = (
            [keys] if isinstance(keys, str) else list(map(str, keys))
            for keys in (numeric, nominal, text)
        )
        self._classes = Dictionary[Hashable](limits.CLASSES)
        # The classes as the user first gave them, and the code of each value that has been given.
        self._labels: list[Hashable] = []
        self._codes: dict[Hashable, int] = {}
        self._keys: set[Hashable] = set()
        self._warnings = 0
        self._predicted: tuple[Sample, Sample, FeatureRow] | None = None
        first = FirstSamples(self.numeric, self.nominal, self.text)
        self._first: FirstSamples | None = first
        self._reader: DictReader
        self._rebuild(DictReader(first.declared_schema()), [])

    @property
    def schema(self) -> Schema:
        """The features and their kinds, and the keys that are left out."""
        return self._reader.schema

    def learn_one(self, x: Sample, y: Hashable, w: float = 1.0) -> None:
        """Learn that the features `x` have the class `y`, with the weight `w`."""
        if not 0 <= w <= limits.WEIGHT:
            raise StreamfoldError(f"{w!r} is not a weight from 0 to {limits.WEIGHT:g}.")
        x = as_dict(x)
        if self._first is not None:
            self._learn_first(self._first, plain_value(x), y, w)
            return
        row = self._read(x)
        if not x.keys() <= self._keys and self._warnings < _MOST_WARNINGS:
            self._report_new_keys(x)
        label = self._codes.get(y)
        self._learn(row, self._code(y) if label is None else label, w)

    def predict_one(self, x: Sample) -> Any:
        """Give the likeliest class, or None before anything has been learnt."""
        votes = self._votes(x)
        most = max(votes, default=0.0)
        return self._labels[votes.index(most)] if most else None

    def predict_proba_one(self, x: Sample) -> dict[Any, float]:
        """Give each class's probability, or nothing before anything has been learnt."""
        votes = self._votes(x)
        if not (total := sum(votes)):
            return {}
        return {label: vote / total for label, vote in zip(self._labels, votes, strict=True)}

    def __repr__(self) -> str:
        return f"Classifier({self.spec!r}, seed={self.seed})"

    def _learn_first(self, first: FirstSamples, x: dict[str, Any], y: Hashable, w: float) -> None:
        """Learn one of the samples that the schema is inferred from."""
        row, schema = self._reader.row(x), first.schema_with(x)
        if schema is not None:
            reader = DictReader(schema)
            row = reader.row(x)
            if _meaning(schema) != _meaning(self.schema):
                self._rebuild(reader, first.samples)
            self._reader = reader
        first.add(KeptSample(x, self._codes[y] if y in self._codes else self._code(y), w))
        self._learn(row, first.samples[-1].label, w)
        if len(first.samples) == limits.INFERENCE_ROWS:
            empty = {name for name, why in self.schema.left_out.items() if why == NO_VALUES}
            self._keys.update({key for kept in first.samples for key in kept.features} - empty)
            self._keys.update(self.numeric, self.nominal, self.text)
            self._first = self._predicted = None

    def _rebuild(self, reader: DictReader, samples: list[KeptSample]) -> None:
        """Make a model for a new schema, and learn the samples again."""
        self._group = MemberGroup(resolve_model(self.spec), reader.schema, self.seed)
        self._buffer = RowBuffer(reader.schema, Coder(reader.schema))
        self._reader, self._samples = reader, 0
        for features, label, weight in samples:
            # A job would have rejected a sample that does not fit the schema.
            with suppress(SampleError):
                self._learn(reader.row(features), label, weight)

    def _report_new_keys(self, x: Sample) -> None:
        keys = {key for key in x.keys() - self._keys if plain_value(x[key]) is not None}
        if new := sorted(map(repr, (key for key in keys if str(key) not in self._keys))):
            self._warnings += 1
            warnings.warn(
                f"The model cannot use {', '.join(new)}: it had no value in the first "
                f"{limits.INFERENCE_ROWS:,} samples. Declare it with numeric= or nominal=.",
                stacklevel=3,
            )
        self._keys |= keys

    def _code(self, label: Hashable) -> int:
        """Code a class that has not been given in this form: 1, 1.0 and "1" are one class."""
        value = plain_value(label)
        name = label if type(value) is list else class_name(text_of(value) or "", frozenset({""}))
        if name is None:
            raise StreamfoldError(
                f"A sample cannot be learnt without its class, but y is {label!r}."
            )
        if (code := self._classes.code(name)) == MISSING:
            raise StreamfoldError(
                f"{label!r} is one class more than the {limits.CLASSES:,} allowed."
            )
        if code == len(self._labels):
            self._labels.append(label)
        self._codes[label] = code
        return code

    def _read(self, x: Sample) -> FeatureRow:
        """Read a sample, unless it has just been predicted and has not changed since."""
        if self._predicted is not None:
            (sample, copy, row), self._predicted = self._predicted, None
            # A nested value could have changed in the copy too.
            if sample is x and self._reader.is_flat and _equal(copy, x):
                return row
        return self._reader.row(x)

    def _learn(self, row: FeatureRow, label: int, weight: float) -> None:
        self._samples += 1
        self._buffer.add(row, self._samples, label, weight)
        if self._buffer.count == ROWS:
            self._group.votes(self._buffer.take(), len(self._labels))

    def _votes(self, x: Sample) -> list[float]:
        x = as_dict(x)
        row = self._reader.row(x)
        self._predicted = (x, dict(x), row)
        self._buffer.add(row, self._samples + 1, MISSING, 0.0)
        votes = self._group.votes(self._buffer.take(), len(self._labels))
        return cast(list[list[float]], votes.tolist())[0]


def _equal(one: Sample, other: Sample) -> bool:
    try:
        return one == other
    except (TypeError, ValueError):  # pandas' NA and arrays are neither equal nor unequal
        return False


def _meaning(schema: Schema) -> tuple[object, ...]:
    """The parts of a schema that a model depends on."""
    return schema.numeric, schema.nominal, schema.text, schema.keeps_na
