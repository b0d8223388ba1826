"""Any model, one sample at a time, with River's method names."""

import warnings
from collections.abc import Hashable, Iterable
from typing import Any, cast

from streamfold.errors import StreamfoldError
from streamfold.estimators.dicts import DictReader, Features, Row, kind_of
from streamfold.estimators.row_buffer import ROWS, RowBuffer
from streamfold.learners.catalog import resolve_model
from streamfold.learners.group import MemberGroup
from streamfold.schemas import limits
from streamfold.schemas.blocks import MISSING
from streamfold.streams.columns.table import Kind

# This many first samples are kept, to be learnt again if one of them brings a new feature.
_INFERENCE_SAMPLES = 200
_MOST_WARNINGS = 20


class Classifier:
    """A model, named by its SPEC, that learns from dicts.

    >>> model = Classifier("hoeffding-tree:grace=50")
    >>> model.learn_one({"amount": 12.5, "country": "NZ"}, "honest")
    >>> model.predict_one({"amount": 9.0})
    'honest'

    Parameters
    ----------
    spec : the model and its options.
    seed : fixes every random draw.
    numeric, nominal, text : features of each kind. Others are typed from the first 200 samples.
    """

    def __init__(
        self,
        spec: str = "hoeffding-tree",
        *,
        seed: int = 1,
        numeric: Iterable[Hashable] = (),
        nominal: Iterable[Hashable] = (),
        text: Iterable[Hashable] = (),
    ) -> None:
        self.spec, self.seed = spec, seed
        declared = {Kind.NUMERIC: numeric, Kind.NOMINAL: nominal, Kind.TEXT: text}
        self._kinds: dict[Hashable, Kind] = {
            key: kind
            for kind, keys in declared.items()
            for key in ([keys] if isinstance(keys, str) else keys)
        }
        self._classes: dict[Hashable, int] = {}
        self._first_samples: list[tuple[Features, int, float]] = []
        self._ignored: set[Hashable] = set()
        self._rebuild(self._kinds)

    def learn_one(self, x: Features, y: Hashable, w: float = 1.0) -> None:
        """Learn that the features `x` have the class `y`, with the weight `w`."""
        if not 0 <= w <= limits.WEIGHT:
            raise StreamfoldError(f"{w!r} is not a weight from 0 to {limits.WEIGHT:g}.")
        if not x.keys() <= self._kinds.keys():
            self._add_features(x)
        row = self._read(x)
        label = self._classes.get(y)
        if label is None:
            label = self._new_class(y)
        if self._samples < _INFERENCE_SAMPLES:
            self._first_samples.append((dict(x), label, w))
        self._learn(row, label, w)

    def predict_one(self, x: Features) -> Any:
        """The likeliest class, or None before anything has been learnt."""
        votes = self._votes(x)
        most = max(votes, default=0.0)
        return list(self._classes)[votes.index(most)] if most else None

    def predict_proba_one(self, x: Features) -> dict[Any, float]:
        """Each class's probability. It is empty before anything has been learnt."""
        votes = self._votes(x)
        if not (total := sum(votes)):
            return {}
        return {label: vote / total for label, vote in zip(self._classes, votes, strict=True)}

    def __repr__(self) -> str:
        return f"Classifier({self.spec!r}, seed={self.seed})"

    def _rebuild(self, kinds: dict[Hashable, Kind]) -> None:
        reader = DictReader(kinds)
        self._group = MemberGroup(resolve_model(self.spec), reader.schema, self.seed)
        self._kinds, self._reader, self._buffer = kinds, reader, RowBuffer(reader.schema)
        self._latest: tuple[Features, Row] = ({}, reader.read({}))
        self._samples = 0
        for features, label, weight in self._first_samples:
            self._learn(reader.read(features), label, weight)

    def _add_features(self, features: Features) -> None:
        unknown = features.keys() - self._kinds.keys() - self._ignored
        new = {key: kind for key in unknown if (kind := kind_of(key, features[key])) is not None}
        if new and self._samples < _INFERENCE_SAMPLES:
            self._rebuild(self._kinds | new)
        elif new and len(self._ignored) < _MOST_WARNINGS:
            self._ignored.update(new)
            warnings.warn(
                f"The model cannot use {', '.join(sorted(map(repr, new)))}: it had no value in the "
                f"first {_INFERENCE_SAMPLES} samples. Declare it with numeric= or nominal=.",
                stacklevel=3,
            )

    def _new_class(self, label: Hashable) -> int:
        if label is None or label != label:
            raise StreamfoldError(f"A sample cannot be learnt without its class, but y is {label}.")
        if len(self._classes) == limits.CLASSES:
            raise StreamfoldError(
                f"{label!r} is one class more than the {limits.CLASSES:,} allowed."
            )
        return self._classes.setdefault(label, len(self._classes))

    def _read(self, features: Features) -> Row:
        """Read a sample, or reuse the last reading: most are predicted and then learnt."""
        try:
            is_latest = features == self._latest[0]
        except (TypeError, ValueError):  # pandas' NA and arrays are neither equal nor unequal
            is_latest = False
        if not is_latest:
            self._latest = (dict(features), self._reader.read(features))
        return self._latest[1]

    def _learn(self, row: Row, label: int, weight: float) -> None:
        self._samples += 1
        if weight:
            self._buffer.add(row, self._samples, label, weight)
            if self._buffer.count == ROWS:
                self._group.votes(self._buffer.take(), len(self._classes))

    def _votes(self, features: Features) -> list[float]:
        self._buffer.add(self._read(features), self._samples + 1, MISSING, 0.0)
        votes = self._group.votes(self._buffer.take(), len(self._classes))
        return cast(list[list[float]], votes.tolist())[0]
