"""The options that trees share. Defaults are MOA's."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from streamfold.learners.trees.criteria import CriterionName
from streamfold.schemas.spec import Options

LeafName: TypeAlias = Literal["majority", "bayes", "adaptive"]

Grace: TypeAlias = Annotated[
    int, Meta(ge=1, le=10**15, description="Samples that a leaf sees between attempts to split.")
]
Delta: TypeAlias = Annotated[
    float, Meta(gt=0, lt=1, description="δ: the chance allowed of splitting on the wrong feature.")
]
Splits: TypeAlias = Annotated[
    Literal["multiway", "binary"],
    Meta(description="On a nominal feature: a branch per category, or one against the rest."),
]
Drift: TypeAlias = Annotated[
    float, Meta(gt=0, lt=1, description="ADWIN's δ for a drift: the higher, the more sensitive.")
]
Memory: TypeAlias = Annotated[
    float, Meta(gt=0, le=4_096, description="The memory budget of one tree, in MiB.")
]
Smoothing: TypeAlias = Annotated[
    float, Meta(ge=0, le=1e6, description="Added to each count of a category in Bayes' rule.")
]


class TreeOptions(Options, frozen=True, kw_only=True):
    grace: Grace = 200
    delta: Delta = 1e-7
    tie: Annotated[
        float, Meta(ge=0, le=1, description="τ: split anyway once the bound is below this.")
    ] = 0.05
    criterion: Annotated[CriterionName, Meta(description="How splits are judged.")] = "info-gain"
    splits: Splits = "multiway"
    thresholds: Annotated[
        int, Meta(ge=1, le=1_000, description="Thresholds tried on a numeric feature.")
    ] = 10
    min_branch: Annotated[
        float, Meta(ge=0, lt=0.5, description="The share of samples that two branches must exceed.")
    ] = 0.01
    leaves: Annotated[
        LeafName, Meta(description="How a leaf predicts; adaptive takes the better of the others.")
    ] = "adaptive"
    smoothing: Smoothing = 1.0
    memory: Memory = 32.0
    drop_poor: Annotated[
        bool, Meta(description="When memory runs short, first drop each leaf's poor features.")
    ] = False
