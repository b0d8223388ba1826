"""Translate a block's own class and category codes to those of the whole stream."""

from collections import Counter

import numpy as np

from streamfold.pipeline.route.dictionary import Dictionary
from streamfold.schemas.arrays import Flags, Ints, State
from streamfold.schemas.blocks import MISSING, Coded, PackedBlock, Rows
from streamfold.schemas.features import Schema
from streamfold.schemas.limits import CATEGORIES, CLASSES


class Coder:
    def __init__(self, schema: Schema) -> None:
        self.classes = Dictionary[str](CLASSES)
        self.categories = {name: Dictionary[str](CATEGORIES) for name in schema.nominal}
        # By column, the values that came when its dictionary was full.
        self.excess: Counter[str] = Counter()

    def labels(self, block: PackedBlock) -> tuple[Ints, Flags | None]:
        """The class codes, and the rows whose class is past the limit, if there are any."""
        labels = np.empty((len(block), 1), np.int32)
        if self.classes.recode(block.labels, labels, 0):
            return labels[:, 0], (labels[:, 0] == MISSING) & (block.labels.codes != MISSING)
        return labels[:, 0], None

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

    def state(self) -> State:
        categories = {name: dictionary.names for name, dictionary in self.categories.items()}
        return {"classes": self.classes.names, "categories": categories}

    def restore(self, state: State) -> None:
        self.classes = Dictionary(CLASSES, state["classes"])
        for name in self.categories:
            self.categories[name] = Dictionary(CATEGORIES, state["categories"][name])
