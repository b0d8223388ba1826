"""A trained model as a Python object."""

import time
from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfold.errors import StreamfoldError
from streamfold.estimators.river_base import RiverClassifier
from streamfold.estimators.single_rows import SingleRows
from streamfold.persistence.model_folder import chosen_model
from streamfold.pipeline.explanation import Explainer
from streamfold.pipeline.predictor import Predictor
from streamfold.pipeline.steps import Arrival
from streamfold.schemas.arrays import Floats, Ints
from streamfold.schemas.blocks import MISSING, PackedBlock
from streamfold.streams.columns.packing import feature_columns
from streamfold.streams.formats.dicts import DictReader, Sample, SampleError, as_dict

if TYPE_CHECKING:
    import polars as pl


def load(path: str | PathLike[str], model: str | None = None) -> "TrainedModel":
    """Open a saved model.

    Parameters
    ----------
    path : a saved model's file, or the folder that was given to `save`.
    model : the SPEC of the model, if the folder holds several or the model runs your own code.
    """
    return TrainedModel(Predictor.of_saved(chosen_model(Path(path), model), [model or ""]))


class TrainedModel(RiverClassifier):
    """A model with its columns, dictionaries and entity history. Classes are named by strings.

    Predicting changes nothing. `learn_one` trains the model, and adds the sample to the history.
    """

    _multiclass = True

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._reader = DictReader(predictor.schema)
        self._single_rows = None if predictor.schema.derived else SingleRows(predictor)
        self._feature_keys = {name.partition(".")[0] for name in feature_columns(predictor.schema)}

    @property
    def spec(self) -> str:
        return self._predictor.spec

    @property
    def classes(self) -> list[str]:
        return list(self._predictor.classes)

    def predict_one(self, x: Any) -> str | None:
        """Return the class of one sample, or None if nothing has been learnt.

        Parameters
        ----------
        x : a dict, a pandas row or a named tuple, with the columns of the stream.
        """
        code = self._decide_one(as_dict(x))[0]
        return None if code == MISSING else self._predictor.classes[code]

    def predict_proba_one(self, x: Any) -> dict[str, float]:
        """Return each class's probability for one sample, or {} if nothing has been learnt."""
        code, probabilities = self._decide_one(as_dict(x))
        if code == MISSING:
            return {}
        return dict(zip(self._predictor.classes, probabilities, strict=True))

    def explain_one(self, x: Any) -> list[dict[str, Any]]:
        """List the features that moved the predicted class's probability most, largest first.

        Each has its `feature`, its `value` and its `effect`, which is a Shapley value.
        """
        (effects,) = self._explainer.explain(self._reader.block([as_dict(x)]))
        return list(map(msgspec.structs.asdict, effects))

    def predict(self, frame: Any) -> NDArray[Any]:
        """Return the class of each row.

        Parameters
        ----------
        frame : a pandas or polars frame, or an Arrow table. Columns are matched by name.
        """
        names = np.array([*self._predictor.classes, None], object)
        codes = [self._decide(block)[0] for block in self._blocks(frame)]
        return np.asarray(names.take(np.concatenate([np.zeros(0, np.int32), *codes])))

    def predict_proba(self, frame: Any) -> "pl.DataFrame":
        """Return the probabilities of each row, with a column for each class."""
        import polars as pl

        classes = self._predictor.classes
        parts = [self._decide(block)[1] for block in self._blocks(frame)]
        table = np.concatenate([np.zeros((0, len(classes))), *parts])
        return pl.DataFrame(table, classes, orient="row")

    def learn_one(self, x: Any, y: Any) -> None:
        """Learn that the sample `x` has the class `y`."""
        block = self._reader.block([{**as_dict(x), self._predictor.schema.target: y}])
        if block.labels.codes[0] == MISSING:
            raise StreamfoldError(f"A sample cannot be learnt without its class, but y is {y!r}.")
        results = list(self._predictor.engine.process(Arrival(block), time.time()))
        self._predictor.refresh()
        for rejections in (each for each in results if isinstance(each, list)):
            raise StreamfoldError(f"The sample was not learnt: {rejections[0].reason}.")

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model to a folder, as the `save` of a job does."""
        self._predictor.engine.save(Path(folder))

    def __repr__(self) -> str:
        return f"<TrainedModel: {self.spec}, {self._predictor.engine.router.latest:,} samples>"

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._predictor)

    def _decide_one(self, x: Sample) -> tuple[int, list[float]]:
        # A block is read for a sample with no feature, since that may be an error.
        if self._single_rows is not None and not self._feature_keys.isdisjoint(x):
            return self._single_rows.decide(self._reader.row(x))
        predicted, probabilities = self._decide(self._reader.block([x]))
        return predicted[0], probabilities[0].tolist()

    def _decide(self, block: PackedBlock) -> tuple[Ints, Floats]:
        return self._predictor.decide(self._predictor.features(block))

    def _blocks(self, frame: Any) -> Iterator[PackedBlock]:
        from streamfold.streams.sources import open_frame

        predictor = self._predictor
        for block in open_frame(frame, predictor.engine.plan.job, predictor.schema).blocks():
            for bad in block.rejections:
                error = SampleError(bad.reason, bad.column)
                raise StreamfoldError(f"Row {bad.line} (from 1) cannot be predicted. {error}")
            yield block
