"""Every model as a scikit-learn estimator."""

import operator
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self

import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.estimators.tables import ArrayRows, FrameRows
from streamfold.learners.catalog import resolve_model
from streamfold.learners.group import MemberGroup
from streamfold.pipeline.route.dictionary import Dictionary
from streamfold.schemas import limits
from streamfold.schemas.arrays import Floats, Ints
from streamfold.schemas.blocks import MISSING, Events, Rows
from streamfold.schemas.job import Job
from streamfold.schemas.spec import spec_settings
from streamfold.streams.formats.in_memory import as_frame

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ModuleNotFoundError as error:
    raise ImportError("Estimators need scikit-learn: install streamfold[sklearn].") from error

_OPTION = "options__"


class StreamClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A model, named by its SPEC. `fit` makes one pass over the rows, in their order.

    Parameters
    ----------
    model : the model and its options.
    options : override those in `model`. A search can vary one as `options__NAME`.
    seed : fixes every random draw.
    numeric, nominal, text : columns of a frame, by kind. Others are typed as those of a file are.

    >>> StreamClassifier("knn", {"k": 1}).fit([[0.0], [1.0]], ["a", "b"]).predict([[0.9]]).tolist()
    ['b']
    """

    def __init__(
        self,
        model: str = "auto",
        options: dict[str, Any] | None = None,
        *,
        seed: int = 1,
        numeric: Collection[str] = (),
        nominal: Collection[str] = (),
        text: Collection[str] = (),
    ) -> None:
        self.model = model
        self.options = options
        self.seed = seed
        self.numeric = numeric
        self.nominal = nominal
        self.text = text

    def set_params(self, **params: Any) -> Self:
        own = {key: value for key, value in params.items() if not key.startswith(_OPTION)}
        super().set_params(**own)
        if options := {key.removeprefix(_OPTION): params[key] for key in params if key not in own}:
            self.options = (self.options or {}) | options
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.__sklearn_is_fitted__():
            del self.classes_
        return self.partial_fit(X, y, sample_weight=sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Go on learning. `classes` is optional: a new class may come at any time."""
        is_first = not self.__sklearn_is_fitted__()
        X = self._checked(X, is_first)
        if y is None:
            raise ValueError("StreamClassifier requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        # scikit-learn refuses classes that are bytes, as scipy reads them from ARFF.
        are_bytes = len(y) > 0 and isinstance(y[0], bytes)
        if not are_bytes:
            y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
            check_classification_targets(y)
        weights = _checked_weights(np.ones(len(y)) if sample_weight is None else sample_weight)
        check_consistent_length(X, y, weights)
        if is_first:
            self._start(X, weights)
        blocks = self._reader.blocks(X, learns=True)
        known = [y, *([] if is_first else [self.classes_]), *([] if classes is None else [classes])]
        every = np.unique(np.concatenate(known)) if are_bytes else unique_labels(*known)
        labels = self._coded(y, every)
        for events in self._events(blocks, labels, weights):
            self._group.votes(events, len(self.classes_))
        self._samples += len(y)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`. Where the model has no answer, they are equal."""
        check_is_fitted(self)
        X = self._checked(X, is_first=False)
        no_labels = np.full(X.shape[0], MISSING, np.int32)
        blocks = self._events(
            self._reader.blocks(X, learns=False), no_labels, np.zeros(len(no_labels))
        )
        votes = np.vstack([self._group.votes(events, len(self.classes_)) for events in blocks])
        votes = votes[:, list(map(self._classes.code, self.classes_.tolist()))]
        votes[~votes.any(axis=1)] = 1.0
        probabilities: Floats = votes / votes.sum(axis=1, keepdims=True)
        return probabilities

    def predict(self, X: Any) -> Any:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _start(self, X: Any, weights: Floats) -> None:
        if not weights.any():
            raise ValueError("Every sample_weight is zero, so there is nothing to learn.")
        if X.shape[1] > limits.FEATURES:
            raise StreamfoldError(
                f"X has {X.shape[1]:,} features; the limit is {limits.FEATURES:,}."
            )
        self._reader: ArrayRows | FrameRows
        numeric, nominal, text = (
            (names,) if isinstance(names, str) else tuple(map(str, names))
            for names in (self.numeric, self.nominal, self.text)
        )
        if isinstance(X, pl.DataFrame):
            self._reader = FrameRows(
                X, Job(source="X", numeric=numeric, nominal=nominal, text=text)
            )
        elif numeric or nominal or text:
            raise StreamfoldError(
                "`numeric`, `nominal` and `text` name columns, so X must be a frame."
            )
        else:
            self._reader = ArrayRows(X.shape[1])
        self.schema_ = self._reader.schema
        self._group = MemberGroup(
            resolve_model(self._spec()), self.schema_, operator.index(self.seed)
        )
        self._classes = Dictionary[Any](limits.CLASSES)
        self._samples = 0

    def _spec(self) -> str:
        settings = spec_settings(self.model) | (self.options or {})
        listed = ",".join(f"{key}=({value})" for key, value in settings.items())
        return f"{self.model.partition(':')[0]}:{listed}" if self.options else self.model

    def _checked(self, X: Any, is_first: bool) -> Any:
        """Give X in the form that the model was first given: a frame, or an array of floats."""
        if _has_names(X) and not hasattr(X, "iloc"):
            X = as_frame(X).lazy().collect()
        if not (
            _has_names(X) or _has_words(X) if is_first else isinstance(self._reader, FrameRows)
        ):
            floats = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
            return validate_data(self, X, reset=is_first, accept_sparse="csr", **floats)
        validate_data(self, X, reset=is_first, skip_check_array=True)
        frame = as_frame(X).lazy().collect()
        if is_first:
            self._columns = frame.columns
        return frame.rename(dict(zip(frame.columns, self._columns, strict=True)))

    def _coded(self, y: Any, classes: Any) -> Ints:
        """Classes are coded as they first appear, as in a job, so that a new one moves no other."""
        if len(classes) > limits.CLASSES:
            raise StreamfoldError(
                f"y has {len(classes):,} classes; the limit is {limits.CLASSES:,}."
            )
        present, firsts, places = np.unique(y, return_index=True, return_inverse=True)
        for label in [*present[firsts.argsort()].tolist(), *classes.tolist()]:
            self._classes.code(label)
        self.classes_ = classes
        return np.array(list(map(self._classes.code, present.tolist())), np.int32)[places]

    def _events(self, blocks: Iterator[Rows], labels: Ints, weights: Floats) -> Iterator[Events]:
        """The rows without a label are predicted."""
        stop = 0
        for rows in blocks:
            start, stop = stop, stop + len(rows.numbers)
            sample = self._samples + 1 + np.arange(start, stop)
            predict = labels[start:stop] == MISSING
            yield Events(rows, sample, labels[start:stop], predict, weights[start:stop], ~predict)


def _has_names(X: Any) -> bool:
    is_dicts = isinstance(X, list) and len(X) > 0 and isinstance(X[0], Mapping)
    return is_dicts or isinstance(X, pl.LazyFrame) or hasattr(X, "columns")


def _has_words(X: Any) -> bool:
    """Tell whether an array or a list of rows holds strings, and so needs its columns typed."""
    if isinstance(X, list):
        X = np.array(X, dtype=object)
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "OUS":
        return False
    return any(isinstance(value, str | bytes) for value in X[: limits.INFERENCE_ROWS].flat)


def _checked_weights(given: Any) -> Floats:
    weights: Floats = check_array(given, ensure_2d=False, dtype=np.float64, order="C", copy=True)
    if weights.ndim != 1 or weights.min() < 0 or weights.max() > limits.WEIGHT:
        raise ValueError(f"sample_weight must be one number a row, from 0 to {limits.WEIGHT:g}.")
    return weights
