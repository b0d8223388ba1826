"""Samples as dicts, turned into rows of features."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

from streamfold.errors import StreamfoldError
from streamfold.pipeline.route.dictionary import Dictionary
from streamfold.schemas import limits
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.features import Schema
from streamfold.streams.columns.names import class_name
from streamfold.streams.columns.table import Kind

Features: TypeAlias = Mapping[Any, Any]


class Row(NamedTuple):
    numbers: list[float]
    categories: list[int]
    texts: list[str]


def kind_of(key: Hashable, value: object) -> Kind | None:
    """None for a missing value, which says nothing about its feature."""
    if isinstance(value, Mapping | list | tuple | set):
        raise StreamfoldError(f"The feature {key!r} holds a {type(value).__name__}, not one value.")
    name = None if value is None else class_name(str(value))
    if name is None:
        return None
    is_number = hasattr(value, "__float__") and name not in ("true", "false")
    return Kind.NUMERIC if is_number and not isinstance(value, str) else Kind.NOMINAL


class DictReader:
    """Features are ordered by name, and categories spelt, as they are when a file is read."""

    def __init__(self, kinds: dict[Hashable, Kind]) -> None:
        if len(kinds) > limits.FEATURES:
            raise StreamfoldError(f"There are more than {limits.FEATURES:,} features.")
        self._numeric, self._nominal, self._text = (
            sorted((key for key in kinds if kinds[key] == kind), key=str)
            for kind in (Kind.NUMERIC, Kind.NOMINAL, Kind.TEXT)
        )
        self.schema = Schema(
            target="",
            numeric=tuple(map(str, self._numeric)),
            nominal=tuple(map(str, self._nominal)),
            text=tuple(map(str, self._text)),
        )
        self._dictionaries: list[Any] = [Dictionary(limits.CATEGORIES) for _ in self._nominal]
        # From values as they come to their codes, which spares spelling each one anew.
        self._codes: list[dict[Any, int]] = [{None: MISSING} for _ in self._nominal]

    def read(self, features: Features) -> Row:
        value_of = features.get
        numbers: list[Any] = list(map(value_of, self._numeric))
        try:
            is_plain = math.hypot(*numbers) <= limits.MAGNITUDE
        except (TypeError, OverflowError):
            is_plain = False
        if not is_plain:
            numbers = list(map(_number, self._numeric, numbers))
        try:
            codes = list(map(dict.__getitem__, self._codes, map(value_of, self._nominal)))
        except (KeyError, TypeError):
            codes = [self._code(place, value_of(key)) for place, key in enumerate(self._nominal)]
        texts = [_text(value_of(key)) for key in self._text] if self._text else []
        return Row(numbers, codes, texts)

    def _code(self, place: int, value: object) -> int:
        if kind_of(self._nominal[place], value) is None:
            return MISSING
        code = self._dictionaries[place].code(class_name(str(value)) or "")
        if len(self._codes[place]) <= limits.CATEGORIES:
            self._codes[place][value] = code
        return code


def _number(key: Hashable, value: Any) -> float:
    if kind_of(key, value) is None:
        return math.nan
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    except (TypeError, ValueError):
        raise StreamfoldError(
            f"The feature {key!r} is numeric, but {value!r} is not a number. "
            f"If it holds categories, pass nominal=[{key!r}]."
        ) from None
    if abs(number) > limits.MAGNITUDE:
        raise StreamfoldError(f"The feature {key!r} is not between ±{limits.MAGNITUDE:g}: {value}.")
    return number


def _text(value: object) -> str:
    return "" if value is None or value != value else str(value)
