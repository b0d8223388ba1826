"""Train, compare and serve classifiers on a drifting stream."""

from importlib import import_module
from typing import TYPE_CHECKING

from streamfold.errors import StreamfoldError

if TYPE_CHECKING:
    from streamfold.estimators.classifier import Classifier
    from streamfold.estimators.trained_model import TrainedModel, load
    from streamfold.runs.result import Result
    from streamfold.runs.start import evaluate

__all__ = ["Classifier", "Result", "StreamfoldError", "TrainedModel", "evaluate", "load"]

# Imported on first use, so that the command starts quickly.
_HOMES = {
    "Classifier": "estimators.classifier",
    "Result": "runs.result",
    "evaluate": "runs.start",
    "TrainedModel": "estimators.trained_model",
    "load": "estimators.trained_model",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamfold' has no attribute {name!r}")
    return getattr(import_module(f"streamfold.{_HOMES[name]}"), name)
