"""Single rows, gathered into blocks of events."""

from collections.abc import Callable
from functools import partial
from struct import pack_into

import numpy as np

from streamfold.pipeline.route.category_dictionary import CategoryDictionary
from streamfold.pipeline.route.coding import Coder
from streamfold.schemas.blocks import MISSING, Events, Rows, Words
from streamfold.schemas.features import Schema
from streamfold.streams.columns.words import hash_rows
from streamfold.streams.formats.dicts import FeatureRow

ROWS = 256
# Twice as fast as numpy's assignment from a list.
_write: Callable[..., None] = pack_into


class RowBuffer:
    """Collects rows in arrays that are reused, since allocating costs more than learning."""

    def __init__(self, schema: Schema, coder: Coder) -> None:
        self.count = 0
        self._dictionaries = list(coder.categories.values())
        self._floats, self._ints = f"{len(schema.numeric)}d", f"{len(schema.nominal)}i"
        self._text = schema.text
        self._texts: list[list[str]] = []
        self._numbers = np.zeros((ROWS, len(schema.numeric)))
        self._categories = np.zeros((ROWS, len(schema.nominal)), np.int32)
        self._sample = np.zeros(ROWS, np.int64)
        self._label = np.zeros(ROWS, np.int32)
        self._predict = np.zeros(ROWS, np.bool_)
        self._weight = np.zeros(ROWS)
        self._arrives = np.zeros(ROWS, np.bool_)
        self._views: dict[int, Events] = {}

    def add(self, row: FeatureRow, sample: int, label: int, weight: float) -> None:
        """Add a row to be learnt, or to be predicted if its label is MISSING."""
        place, learns = self.count, label != MISSING
        _write(self._floats, self._numbers, 8 * len(row.numbers) * place, *row.numbers)
        if names := row.categories:
            # A prediction must not change the dictionaries.
            code: Callable[..., int] = (
                CategoryDictionary.code if learns else CategoryDictionary.peek
            )
            if None in names:
                code = partial(_code_or_missing, code)
            codes = map(code, self._dictionaries, names)
            _write(self._ints, self._categories, 4 * len(names) * place, *codes)
        self._sample[place] = sample
        self._label[place] = label
        self._predict[place], self._arrives[place] = not learns, learns
        self._weight[place] = weight
        if self._text:
            self._texts.append(row.texts)
        self.count += 1

    def take(self) -> Events:
        """Empty the buffer. The events hold until the next row is added."""
        count, self.count = self.count, 0
        if self._text:
            texts, self._texts = self._texts, []
            return self._events(count, hash_rows(self._text, texts))
        if count not in self._views:
            self._views[count] = self._events(count, hash_rows((), [()] * count))
        return self._views[count]

    def __getstate__(self) -> dict[str, object]:
        # A copy of a view would no longer share the buffer's memory.
        return vars(self) | {"_views": {}}

    def _events(self, count: int, words: Words) -> Events:
        rows = Rows(self._numbers[:count], self._categories[:count], words)
        columns = (self._sample, self._label, self._predict, self._weight, self._arrives)
        return Events(rows, *(column[:count] for column in columns))  # type: ignore[arg-type]


def _code_or_missing(
    code: Callable[..., int], dictionary: CategoryDictionary, name: str | None
) -> int:
    return MISSING if name is None else code(dictionary, name)
