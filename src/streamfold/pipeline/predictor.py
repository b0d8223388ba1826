"""Predicting outside the stream, with no change to a model or to any entity's history."""

from collections.abc import Collection

import numpy as np

from streamfold.evaluation.metrics.positive import decision_rule
from streamfold.learners.group import sum_votes
from streamfold.persistence.loading import check_classes, saved_keys
from streamfold.persistence.model_file import SavedModel
from streamfold.pipeline.local_engine import LocalEngine
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.score import decided
from streamfold.schemas.arrays import Floats, Ints, Longs
from streamfold.schemas.blocks import MISSING, Events, PackedBlock, Predictions, Rows
from streamfold.schemas.job_file import make_job


class Predictor:
    """Predicts each row as if it were the next sample of an engine's stream."""

    def __init__(self, engine: LocalEngine, run: str) -> None:
        """The engine has one model."""
        (model,), self.schema = engine.plan.models, engine.plan.schema
        self.engine, self.spec, self.run = engine, model.spec, run
        self._units = engine.plan.kept_units(model)
        self.refresh()

    @classmethod
    def of_saved(cls, saved: SavedModel, trusted: Collection[str] = ()) -> "Predictor":
        header, place = saved.header, {"source": "(a loaded model)", "load": saved.path}
        job = make_job(saved_keys(saved, trusted) | place, where=f"In {saved.path}: ")
        with saved.checking():
            engine = LocalEngine(Plan(job, header.schema), header.run)
            engine.load()
            predictor = cls(engine, header.run)
            check_classes(predictor.members, len(predictor.classes))
        return predictor

    def refresh(self) -> None:
        """Take note of what the engine has learnt since."""
        self.classes = self.engine.router.classes
        self.rule = decision_rule(self.engine.plan.job, self.classes)
        self.members = list(map(self.engine.learner, self._units))

    def features(self, block: PackedBlock) -> Rows:
        return self.engine.router.peek(block)

    def decide(self, rows: Rows, first: int = 1) -> tuple[Ints, Floats]:
        """Return the predicted classes and the probabilities."""
        count = len(rows.numbers)
        asked, labels = np.ones(count, np.bool_), np.full(count, MISSING, np.int32)
        events = Events(rows, self._samples(first, count), labels, asked, np.zeros(count), ~asked)
        alone = len(self.members) == 1
        return decided(sum_votes(self.members, events, len(self.classes), alone)[0], self.rule)

    def predict(self, block: PackedBlock, first: int = 1) -> Predictions:
        """Predict a block whose rows are numbered from `first`."""
        predicted, probabilities = self.decide(self.features(block), first)
        return Predictions(
            model=self.spec,
            role=0,
            classes=self.classes,
            sample=np.arange(first, first + len(block)),
            label=np.full(len(block), MISSING, np.int32),
            predicted=predicted,
            probabilities=probabilities,
        )

    def _samples(self, first: int, count: int) -> Longs:
        start = self.engine.router.latest + first
        return np.arange(start, start + count)
