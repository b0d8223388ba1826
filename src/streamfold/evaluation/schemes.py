"""Validation schemes: which folds test on a sample, and which train on it.

The distributed schemes are those of Bifet et al., "Efficient online evaluation of big data stream
classifiers" (KDD 2015).
"""

from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from streamfold.compiled import kernel
from streamfold.compiled.random import below, poisson, uniform
from streamfold.schemas.arrays import Bytes, Flags, Longs
from streamfold.schemas.limits import FOLDS, KEPT_SAMPLES
from streamfold.schemas.spec import Options, spec_name, spec_options

Folds = Annotated[int, Meta(ge=2, le=FOLDS, description="Learners in a group.")]
Tested = Annotated[
    Literal["own", "all"],
    Meta(description="With all, every learner predicts every sample before any trains on it."),
]
SetSize = Annotated[int, Meta(ge=1, le=KEPT_SAMPLES, description="Samples in the set.")]


class Roles(NamedTuple):
    """Both arrays are [folds, samples]."""

    tested: Flags
    repeats: Bytes  # how many times the fold trains on the sample


class Scheme(Options, frozen=True):
    # Why route keeps rows and sends them a second time, if it does.
    sends_again: ClassVar[Literal["to test", "to train", None]] = None

    @property
    def folds(self) -> int:
        return 1

    @property
    def tests_disjoint(self) -> bool:
        """Whether the folds of a group never test on the same sample, as fold tests require."""
        return False

    def roles(self, key: int, samples: Longs) -> Roles:
        """The roles of samples as they arrive. They depend on nothing but the sample numbers."""
        shape = (self.folds, len(samples))
        roles = Roles(np.zeros(shape, np.bool_), np.zeros(shape, np.uint8))
        self._fill(roles, key, samples)
        if getattr(self, "test", None) == "all":
            roles.tested[:] = True
        return roles

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        raise NotImplementedError


class Prequential(Scheme, frozen=True):
    """Test on each sample, then train on it."""

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        roles.tested[:] = True
        roles.repeats[:] = 1


class Holdout(Scheme, frozen=True):
    """Never learn a reserved set, and score it afresh at every report."""

    sends_again = "to test"

    file: Annotated[str | None, Meta(description="A file that holds the set.")] = None
    share: Annotated[
        float, Meta(gt=0, lt=1, description="Without a file, the share of the stream to reserve.")
    ] = 0.2
    size: SetSize = 1000

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        _train_unreserved(roles, key, samples, 0.0 if self.file else self.share)


class Chunks(Scheme, frozen=True):
    """Test on a whole chunk, then train on it."""

    sends_again = "to train"

    size: SetSize = 1000

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        roles.tested[:] = True


class Split(Scheme, frozen=True):
    """One sample in k tests all k learners; any other trains one of them."""

    k: Folds = 10
    test: Tested = "own"

    @property
    def folds(self) -> int:
        return self.k

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        _split(roles, key, samples)


class Cross(Scheme, frozen=True):
    """Each sample tests one of k learners and trains the others. Fold f is in group f // k."""

    k: Folds = 10
    c: Annotated[int, Meta(ge=1, le=FOLDS // 2, description="Independent groups.")] = 1
    test: Tested = "own"

    def __post_init__(self) -> None:
        if self.folds > FOLDS:
            raise ValueError(f"k × c is {self.folds}, above the limit of {FOLDS} folds.")

    @property
    def folds(self) -> int:
        return self.k * self.c

    @property
    def tests_disjoint(self) -> bool:
        return self.test == "own"

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        roles.repeats[:] = 1
        _cross(roles, key, samples, self.k)


class Bootstrap(Scheme, frozen=True):
    """Each of k learners trains with a Poisson(1) weight; those that drew 0 are tested."""

    k: Folds = 10
    test: Tested = "own"

    @property
    def folds(self) -> int:
        return self.k

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        _bootstrap(roles, key, samples)


SCHEMES: dict[str, type[Scheme]] = {
    "prequential": Prequential,
    "holdout": Holdout,
    "chunks": Chunks,
    "split": Split,
    "cross": Cross,
    "bootstrap": Bootstrap,
}


def resolve_scheme(spec: str) -> Scheme:
    return spec_options(spec, SCHEMES[spec_name(spec, SCHEMES, "validation scheme")])


@kernel
def _train_unreserved(roles: Roles, key: int, samples: Longs, share: float) -> None:
    for row in range(len(samples)):
        roles.repeats[0, row] = uniform(key, samples[row], 0) >= share


@kernel
def _split(roles: Roles, key: int, samples: Longs) -> None:
    folds = len(roles.tested)
    for row in range(len(samples)):
        if below(folds, key, samples[row], 0) == 0:
            for fold in range(folds):
                roles.tested[fold, row] = True
        else:
            roles.repeats[below(folds, key, samples[row], 1), row] = 1


@kernel
def _cross(roles: Roles, key: int, samples: Longs, k: int) -> None:
    for group in range(len(roles.tested) // k):
        for row in range(len(samples)):
            fold = group * k + below(k, key, samples[row], group)
            roles.tested[fold, row] = True
            roles.repeats[fold, row] = 0


@kernel
def _bootstrap(roles: Roles, key: int, samples: Longs) -> None:
    for fold in range(len(roles.tested)):
        for row in range(len(samples)):
            repeats = poisson(1.0, key, samples[row], fold)
            roles.tested[fold, row] = repeats == 0
            roles.repeats[fold, row] = repeats
