"""Predicting with a saved model."""

from collections.abc import Collection

import numpy as np

from streamfold.evaluation.metrics.positive import decision_rule
from streamfold.persistence.loading import load_members
from streamfold.persistence.model_file import SavedModel
from streamfold.pipeline.memory import machine_budget
from streamfold.pipeline.route.coding import Coder
from streamfold.pipeline.route.derived_columns import DerivedColumns
from streamfold.pipeline.score import decided
from streamfold.schemas.blocks import Events, PackedBlock, Predictions
from streamfold.schemas.job import Job


class Predictor:
    """A saved model that predicts and learns nothing more."""

    def __init__(self, saved: SavedModel, trusted: Collection[str] = ()) -> None:
        self._header = header = saved.header
        self.schema = header.schema
        self._group = load_members(saved, trusted)
        self._coder = Coder(self.schema)
        self._derived = DerivedColumns(self.schema, machine_budget() << 20)
        with saved.checking():
            self._coder.restore(saved.memory.dictionaries)
            self._derived.restore(saved.memory.history)
        self.classes = self._coder.classes.names
        job = Job(source="", **{key: header.settings[key] for key in ("positive", "threshold")})
        self._rule = decision_rule(job, self.classes)
        self._predicted = 0

    def predict(self, block: PackedBlock) -> Predictions:
        """Predict every row. Samples are numbered from 1, and their labels are left out."""
        count, before = len(block), self._predicted
        self._predicted += count
        sample, no_labels = np.arange(before, before + count) + 1, np.full(count, -1, np.int32)
        derived = self._derived.peek(block, self._header.samples + 1)
        rows = self._coder.peek(block)._replace(numbers=derived)
        numbers = self._header.samples + sample
        always = np.ones(count, np.bool_)
        events = Events(rows, numbers, no_labels, always, np.zeros(count), ~always)
        predicted, probabilities = decided(self._group.votes(events, len(self.classes)), self._rule)
        return Predictions(
            model=self._header.spec,
            role=0,
            classes=self.classes,
            sample=sample,
            label=no_labels,
            predicted=predicted,
            probabilities=probabilities,
            ids=block.ids,
            times=block.times,
        )
