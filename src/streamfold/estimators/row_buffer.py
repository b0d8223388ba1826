"""Single rows, gathered into blocks of events."""

import numpy as np

from streamfold.estimators.dicts import Row
from streamfold.schemas.blocks import Events, Rows, Words
from streamfold.schemas.features import Schema

ROWS = 256


class RowBuffer:
    """Collects rows in arrays that are reused, since allocating costs more than learning."""

    def __init__(self, schema: Schema) -> None:
        self.count = 0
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

    def add(self, row: Row, sample: int, label: int, weight: float) -> None:
        """A row of weight 0 is to be predicted, and any other to be learnt."""
        place = self.count
        self._numbers[place] = row.numbers
        self._categories[place] = row.categories
        self._sample[place] = sample
        self._label[place] = label
        self._predict[place], self._arrives[place] = not weight, weight > 0
        self._weight[place] = weight
        if self._text:
            self._texts.append(row.texts)
        self.count += 1

    def take(self) -> Events:
        """Empty the buffer. The events hold until the next row is added."""
        count, self.count = self.count, 0
        if self._text:
            return self._events(count, self._take_words())
        if count not in self._views:
            no_words = Words(np.zeros(count + 1, np.int64), np.zeros(0, np.int32))
            self._views[count] = self._events(count, no_words)
        return self._views[count]

    def __getstate__(self) -> dict[str, object]:
        # A copy of a view would no longer share the buffer's memory.
        return vars(self) | {"_views": {}}

    def _events(self, count: int, words: Words) -> Events:
        rows = Rows(self._numbers[:count], self._categories[:count], words)
        columns = (self._sample, self._label, self._predict, self._weight, self._arrives)
        return Events(rows, *(column[:count] for column in columns))  # type: ignore[arg-type]

    def _take_words(self) -> Words:
        import polars as pl

        from streamfold.streams.columns.words import hash_words

        texts, self._texts = self._texts, []
        columns = zip(self._text, zip(*texts, strict=True), strict=True)
        return hash_words({name: pl.Series(column) for name, column in columns})
