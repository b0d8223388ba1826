"""A user's own River classifier, named by import path.

It is the one learner that runs in Python, a sample at a time, and the one whose state is a pickle.
"""

import ast
import inspect
import math
import pickle
from collections import Counter
from collections.abc import Iterator, Sequence
from pkgutil import resolve_name
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from streamfold.compiled.random import derive_key
from streamfold.errors import StreamfoldError
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import MISSING, Events, Rows
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options, spec_settings

# A model that takes no weights learns a heavy sample again and again.
_MOST_REPEATS = 1000


class RiverOptions(Options, frozen=True):
    path: Annotated[
        str,
        Meta(
            description="The import path of a class, or of a function that returns a model. "
            "Every other option is passed to it."
        ),
    ] = msgspec.field(name="class")
    seed: Annotated[int, Meta(description="Mixed with the job's seed.")] = 0


class _WithArguments(RiverOptions, frozen=True):
    arguments: dict[str, Any] = msgspec.field(default_factory=dict)


class RiverModel(Learner[_WithArguments]):
    """Your own River classifier, at River's speed: river:class=river.tree.HoeffdingTreeClassifier.

    It gets numbers as floats and categories as strings (their codes), under the columns' names,
    and no key for a missing value. Text comes as counts of hashed words. Classes are 0, 1, 2, ...
    """

    options_type = RiverOptions
    runs_user_code = True

    def __init__(self, options: _WithArguments, context: LearnerContext) -> None:
        super().__init__(options, context)
        shape = context.shape
        names: Sequence[Any] = context.features or range(shape.numeric + shape.nominal)
        self._numeric, self._nominal = names[: shape.numeric], names[shape.numeric :]
        self._model = _build(options, context.key, self._nominal)
        self._trained: set[int] = set()
        self._takes_weights = "w" in inspect.signature(self._model.learn_one).parameters

    @classmethod
    def parse(cls, spec: str) -> _WithArguments:
        arguments = {key: _literal(value) for key, value in spec_settings(spec).items()}
        path, seed = arguments.pop("class", None), arguments.pop("seed", 0)
        if not isinstance(path, str) or not isinstance(seed, int):
            raise StreamfoldError(
                f"In {spec!r}: class must be an import path, such as "
                "river.tree.HoeffdingTreeClassifier, and seed a whole number."
            )
        return _WithArguments(path=path, seed=seed, arguments=arguments)

    @classmethod
    def check(cls, options: _WithArguments) -> None:
        _build(options, 0, ())

    @classmethod
    def reads_text(cls, options: _WithArguments) -> bool:
        return True

    def process(self, events: Events, votes: Floats) -> Longs:
        answers = iter(votes)
        for row, features in enumerate(self._dicts(events.rows)):
            sample = int(events.sample[row])
            try:
                if events.predict[row]:
                    self._predict(features, next(answers))
                if events.weight[row] > 0:
                    self._learn(features, int(events.label[row]), float(events.weight[row]), sample)
            except Exception as error:
                raise StreamfoldError(
                    f"{self.options.path} failed on sample {sample}: {_describe(error)}"
                ) from error
        return NO_DRIFTS

    def state(self) -> State:
        return {"pickle": pickle.dumps(self._model), "trained": sorted(self._trained)}

    def restore(self, state: State) -> None:
        self._model = pickle.loads(state["pickle"])
        self._trained = set(state["trained"])

    def size(self) -> ModelSize:
        return ModelSize(bytes=len(pickle.dumps(self._model)))

    def _dicts(self, rows: Rows) -> Iterator[dict[Any, Any]]:
        for row in range(len(rows.numbers)):
            numbers = zip(self._numeric, rows.numbers[row].tolist(), strict=True)
            codes = zip(self._nominal, rows.categories[row].tolist(), strict=True)
            words = rows.words.buckets[rows.words.starts[row] : rows.words.starts[row + 1]]
            yield {
                **{name: value for name, value in numbers if not math.isnan(value)},
                **{name: str(code) for name, code in codes if code != MISSING},
                **Counter(f"word {bucket}" for bucket in words.tolist()),
            }

    def _predict(self, features: dict[Any, Any], vote: Floats) -> None:
        if not self._trained:
            return
        try:
            probabilities = self._model.predict_proba_one(features)
        except (NotImplementedError, AttributeError):
            probabilities = {self._model.predict_one(features): 1.0}
        for label, probability in probabilities.items():
            if label in self._trained and math.isfinite(probability):
                vote[int(label)] = probability
        np.clip(vote, 0.0, 1.0, out=vote)

    def _learn(self, features: dict[Any, Any], label: int, weight: float, sample: int) -> None:
        if label > 1 and not getattr(self._model, "_multiclass", True):
            raise StreamfoldError(
                "it tells only two classes apart, and this is a third. "
                "Wrap it in river.multiclass.OneVsRestClassifier."
            )
        self._trained.add(label)
        if self._takes_weights:
            self._model.learn_one(features, label, w=weight)
            return
        if weight > _MOST_REPEATS:
            raise StreamfoldError(f"it takes no weights, and {weight:g} is too many repeats.")
        chance = derive_key(self.context.key, sample) / 2**63 if weight % 1 else 0.0
        for _ in range(int(weight + chance)):
            self._model.learn_one(features, label)


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text


def _build(options: _WithArguments, key: int, nominal: Sequence[Any]) -> Any:
    try:
        make = resolve_name(options.path)
        offered = {"seed": key % 2**32, "nominal_attributes": list(nominal)}
        taken = offered.keys() & inspect.signature(make).parameters.keys()
        model = make(**{name: offered[name] for name in taken} | options.arguments)
    except Exception as error:
        raise StreamfoldError(
            f"Cannot make the model {options.path}: {_describe(error)}. "
            "Its package must be installed, or on PYTHONPATH, wherever the job runs."
        ) from error
    if not (hasattr(model, "learn_one") and hasattr(model, "predict_one")):
        raise StreamfoldError(
            f"{options.path} is not a River classifier: it needs learn_one and predict_one."
        )
    return model


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, StreamfoldError) else f"{type(error).__name__}: {error}"
