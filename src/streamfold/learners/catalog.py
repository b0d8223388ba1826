"""The models by name, and the learners that a SPEC stands for."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from streamfold.compiled.random import derive_key
from streamfold.errors import StreamfoldError
from streamfold.learners.base import DEFAULT_MEMORY, Learner, LearnerContext
from streamfold.schemas.features import Schema, Shape
from streamfold.schemas.spec import Options, spec_name

# Import paths, so that a job loads only the kernels that it uses.
LEARNERS = {
    "auto": "stack.auto:Auto",
    "random": "baselines:Random",
    "majority": "baselines:Majority",
    "no-change": "baselines:NoChange",
    "naive-bayes": "trees.hoeffding:NaiveBayes",
    "hoeffding-tree": "trees.hoeffding:HoeffdingTree",
    "hat": "trees.adaptive:AdaptiveTree",
    "efdt": "trees.efdt:AnytimeTree",
    "bagging": "ensembles.bagging:Bagging",
    "adwin-bagging": "ensembles.adwin_bagging:AdwinBagging",
    "leveraging-bagging": "ensembles.adwin_bagging:LeveragingBagging",
    "boosting": "ensembles.boosting:Boosting",
    "arf": "ensembles.forest:AdaptiveRandomForest",
    "srp": "ensembles.forest:RandomPatches",
    "aue": "ensembles.accuracy_updated:AccuracyUpdated",
    "cvfdt": "trees.cvfdt.learner:ConceptAdaptingTree",
    "id3": "trees.id3:BatchTree",
    "multinomial-nb": "bayes.multinomial:MultinomialBayes",
    "logistic": "gradient.linear:Logistic",
    "svm": "gradient.linear:SupportVectorMachine",
    "knn": "neighbours:Neighbours",
    "mlp": "gradient.mlp:Perceptron",
    "window-forest": "window.window_forest:WindowForest",
    "window-boosting": "window.window_boosting:WindowBoosting",
    "stack": "stack.custom:CustomStack",
    "river": "river_model:RiverModel",
}


@dataclass(frozen=True, eq=False)
class Model:
    """A checked SPEC."""

    spec: str
    learner_type: type[Learner[Any]]
    options: Options

    @property
    def units(self) -> int:
        return self.learner_type.units(self.options)

    @property
    def reads_text(self) -> bool:
        return self.learner_type.reads_text(self.options)

    @property
    def is_tree(self) -> bool:
        return self.units == 1 and self.learner_type.rules is not Learner.rules

    @property
    def detects_drift(self) -> bool:
        return self.learner_type.detects_drift(self.options)

    def least_memory(self, shape: Shape) -> int:
        """Return the bytes that each member needs."""
        return self.learner_type.least_memory(self.options, shape)

    def check(self, schema: Schema) -> None:
        """Refuse a stream that this model cannot read."""
        if schema.text and not self.reads_text:
            raise StreamfoldError(
                f"{self.spec!r} cannot use the text column {schema.text[0]!r}. "
                "Choose auto, multinomial-nb, logistic or svm, or leave the column out."
            )

    def learners(
        self,
        shape: Shape,
        seed: int,
        fold: int = 0,
        features: tuple[str, ...] = (),
        memory: int = DEFAULT_MEMORY,
    ) -> list[Learner[Any]]:
        """Build every member, untrained. They share `memory` equally."""
        each = max(memory // self.units, self.least_memory(shape))
        return [self.learner(shape, seed, fold, unit, features, each) for unit in range(self.units)]

    def learner(
        self,
        shape: Shape,
        seed: int,
        fold: int = 0,
        member: int = 0,
        features: tuple[str, ...] = (),
        memory: int = DEFAULT_MEMORY,
    ) -> Learner[Any]:
        key = derive_key(seed, getattr(self.options, "seed", 0), fold, member)
        return self.learner_type(self.options, LearnerContext(shape, key, member, features, memory))


@cache
def installed_learners() -> dict[str, str]:
    """Map each model's name to its import path: the built-in ones, then those of entry points."""
    built_in = {name: f"streamfold.learners.{path}" for name, path in LEARNERS.items()}
    points = entry_points(group="streamfold.learners")
    return built_in | {point.name: point.value for point in points if point.name not in built_in}


def learner_type(spec: str) -> type[Learner[Any]]:
    """Import the class that a SPEC names, by a name or by an import path."""
    name = spec.partition(":")[0].strip()
    if name in LEARNERS:
        # Fast path: listing the entry points reads every installed package.
        path = f"streamfold.learners.{LEARNERS[name]}"
    else:
        known = installed_learners()
        path = name if "." in name else known[spec_name(spec, known, "model")]
    try:
        found = resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise StreamfoldError(
            f"Cannot import the model {name}: {error}. "
            "Its package must be installed wherever the job runs."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise StreamfoldError(f"{path} is not a subclass of streamfold.learners.base.Learner.")
    return found


def runs_user_code(spec: str) -> bool:
    """Tell whether only the user may name this model, without importing an import path."""
    return "." in spec.partition(":")[0] or learner_type(spec).runs_user_code


def resolve_model(spec: str) -> Model:
    kind = learner_type(spec)
    return Model(spec, kind, kind.parse(spec))
