"""Answers to prediction requests, apart from HTTP."""

import threading
from itertools import pairwise
from typing import Any

import msgspec

from streamfold.pipeline.explanation import Explainer
from streamfold.pipeline.predictor import Predictor
from streamfold.schemas.blocks import MISSING, PackedBlock
from streamfold.schemas.messages import ExplainedPrediction, Prediction
from streamfold.streams.formats.dicts import DictReader


class PredictionService:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        # Held while the model predicts, and while it learns from a topic.
        self.lock = threading.Lock()
        self._reader = DictReader(predictor.schema)
        self._explainer = Explainer(predictor)
        self._load_kernels()

    def answer(self, samples: list[dict[str, Any]], explain: bool = False) -> list[Prediction]:
        """Give the message of each sample as if it came next, or raise `SampleError`."""
        if not samples:
            return []
        block, predictor = self._reader.block(samples), self.predictor
        with self.lock:
            predicted, probabilities = predictor.decide(predictor.features(block))
            explanations = self._explainer.explain(block) if explain else None
            classes, number = predictor.classes, predictor.engine.router.latest + 1
        messages = [
            Prediction(
                run=predictor.run,
                id=name or str(number),
                sample=number,
                model=predictor.spec,
                predicted=None if code == MISSING else classes[code],
                probabilities=dict(zip(classes, row, strict=True)),
            )
            for name, code, row in zip(
                _ids(block), predicted.tolist(), probabilities.tolist(), strict=True
            )
        ]
        if explanations is None:
            return messages
        return [
            ExplainedPrediction(**msgspec.structs.asdict(message), explanation=effects)
            for message, effects in zip(messages, explanations, strict=True)
        ]

    def _load_kernels(self) -> None:
        """Answer a made-up sample, so that no request waits for the compiler."""
        schema = self.predictor.schema
        sample = {schema.target: None} | ({schema.time: "2020-01-01"} if schema.time else {})
        # A stack compiles its path for single rows when it meets the second.
        for _ in range(2):
            self.answer([sample])


def _ids(block: PackedBlock) -> list[str]:
    if block.ids is None:
        return [""] * len(block)
    starts, data = block.ids.starts.tolist(), block.ids.data.tobytes()
    return [data[start:end].decode() for start, end in pairwise(starts)]
