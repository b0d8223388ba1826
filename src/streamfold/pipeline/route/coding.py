"""Translate a block's own class and category codes to those of the whole stream."""

from collections import Counter

import numpy as np

from streamfold.pipeline.route.category_dictionary import CategoryDictionary
from streamfold.pipeline.route.dictionary import ClassDictionary
from streamfold.schemas.arrays import Flags, Ints, State
from streamfold.schemas.blocks import MISSING, Coded, PackedBlock, Rows
from streamfold.schemas.features import Schema
from streamfold.schemas.limits import CATEGORIES


class Coder:
    def __init__(self, schema: Schema) -> None:
        self.classes = ClassDictionary()
        self.categories = {name: CategoryDictionary(CATEGORIES) for name in schema.nominal}
        # By column, the values that came when its dictionary was full.
        self.excess: Counter[str] = Counter()

    def labels(self, block: PackedBlock) -> tuple[Ints, Flags | None]:
        """The class codes, and the rows whose class is past the limit, if there are any."""
        labels, refused = self.classes.recode(block.labels)
        return labels, (labels == MISSING) & (block.labels.codes != MISSING) if refused else None

    def rows(self, block: PackedBlock, refused: Flags | None = None) -> Rows:
        """The block's features. Refused rows add nothing to the dictionaries."""
        codes = np.empty((len(block), len(self.categories)), np.int32)
        for place, (name, dictionary) in enumerate(self.categories.items()):
            column = block.categories[place]
            if refused is not None:
                column = Coded(np.where(refused, np.int32(MISSING), column.codes), column.names)
            if excess := dictionary.recode(column, codes, place):
                self.excess[name] += excess
        return Rows(block.numbers, codes, block.words)

    def peek(self, block: PackedBlock) -> Rows:
        """The features that each row would get if it came next. Nothing changes."""
        codes = np.empty((len(block), len(self.categories)), np.int32)
        for place, dictionary in enumerate(self.categories.values()):
            column = block.categories[place]
            codes[:, place] = np.array([*map(dictionary.peek, column.names), MISSING])[column.codes]
        return Rows(block.numbers, codes, block.words)

    def state(self) -> State:
        categories = {name: dictionary.state() for name, dictionary in self.categories.items()}
        return {"classes": self.classes.state(), "categories": categories}

    def restore(self, state: State) -> None:
        """A column that the state lacks starts empty."""
        self.classes.restore(state["classes"])
        for name in self.categories.keys() & state["categories"].keys():
            self.categories[name].restore(state["categories"][name])
