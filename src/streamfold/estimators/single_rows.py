"""Predict one row at a time with a trained model, in arrays that are reused."""

import threading

import numpy as np

from streamfold.compiled import kernel, signed
from streamfold.estimators.row_buffer import RowBuffer
from streamfold.evaluation.metrics.prediction_log import DecisionRule, decide
from streamfold.learners.group import sum_votes
from streamfold.pipeline.predictor import Predictor
from streamfold.schemas.arrays import Floats, Ints
from streamfold.schemas.blocks import MISSING
from streamfold.streams.formats.dicts import FeatureRow

# Kernels release the interpreter's lock, so two threads could otherwise mix their rows.
_LOCK = threading.Lock()


class SingleRows:
    """Gives what `Predictor.decide` does, for a schema that has no derived features."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._router = predictor, predictor.engine.router
        self._buffer = RowBuffer(predictor.schema, self._router.coder)
        self._votes, self._probabilities = np.zeros((2, 1, 0))
        self._predicted = np.empty(1, np.int32)

    def decide(self, row: FeatureRow) -> tuple[int, list[float]]:
        """Return the predicted class and the probabilities."""
        predictor = self._predictor
        members, classes = predictor.members, len(predictor.classes)
        with _LOCK:
            if self._votes.shape[1] != classes:
                self._votes, self._probabilities = np.zeros((2, 1, classes))
            self._buffer.add(row, self._router.latest + 1, MISSING, 0.0)
            events, votes = self._buffer.take(), self._votes
            if len(members) == 1 and classes:
                members[0].process(events, votes)
            else:
                votes = sum_votes(members, events, classes, len(members) == 1)[0]
            code = _decide(votes, *predictor.rule, self._probabilities, self._predicted)
            return code, self._probabilities.tolist()[0]


@kernel
def _decide(
    votes: Floats, positive: int, threshold: float, probabilities: Floats, predicted: Ints
) -> int:
    """Decide, and clear the votes. The rule comes in parts: numba takes a named tuple slowly."""
    decide(votes, DecisionRule(positive, threshold), probabilities, predicted)
    for code in range(votes.shape[1]):
        votes[0, code] = 0.0
    return signed(predicted[0])
