"""The models by name, and a SPEC turned into learners."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from streamfold.compiled.random import derive_key
from streamfold.learners.base import Learner, LearnerContext
from streamfold.schemas.features import Shape
from streamfold.schemas.spec import Options, spec_name

# Import paths, so that a job loads only the kernels that it uses.
LEARNERS = {
    "random": "baselines:Random",
    "majority": "baselines:Majority",
    "no-change": "baselines:NoChange",
    "naive-bayes": "trees.hoeffding:NaiveBayes",
    "hoeffding-tree": "trees.hoeffding:HoeffdingTree",
    "hat": "trees.adaptive:AdaptiveTree",
    "efdt": "trees.anytime:AnytimeTree",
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
    "river": "river_model:RiverModel",
}


@dataclass(frozen=True)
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

    def learner(
        self,
        shape: Shape,
        seed: int,
        fold: int = 0,
        member: int = 0,
        features: tuple[str, ...] = (),
    ) -> Learner[Any]:
        key = derive_key(seed, getattr(self.options, "seed", 0), fold, member)
        return self.learner_type(self.options, LearnerContext(shape, key, member, features))


def learner_type(name: str) -> type[Learner[Any]]:
    found: type[Learner[Any]] = resolve_name(f"streamfold.learners.{LEARNERS[name]}")
    return found


def resolve_model(spec: str) -> Model:
    kind = learner_type(spec_name(spec, LEARNERS, "model"))
    return Model(spec, kind, kind.parse(spec))
