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
    # Whether fold 0 learns each label as it comes, so that it can also be served and saved.
    learns_every_label: ClassVar[bool] = False
    # Whether it reserves samples that nothing may learn, and scores them afresh at each report.
    reserves: ClassVar[bool] = False
    # Whether training waits until a chunk of `kept_samples` labels is complete.
    trains_in_chunks: ClassVar[bool] = False

    @property
    def folds(self) -> int:
        return 1

    @property
    def tests_per_sample(self) -> int:
        """The most folds that test one sample."""
        return self.folds

    @property
    def kept_samples(self) -> int:
        """The most samples of the stream that route keeps, to send them again."""
        return 0

    @property
    def test_file(self) -> str | None:
        return None

    @property
    def fold_test(self) -> str | None:
        """The significance test over folds. None is valid where folds share test samples."""
        return None

    def roles(self, key: int, samples: Longs) -> Roles:
        """The roles of samples as they arrive. They depend on nothing but the sample numbers."""
        shape = (self.folds, len(samples))
        roles = Roles(np.zeros(shape, np.bool_), np.zeros(shape, np.uint8))
        self._fill(roles, key, samples)
        return roles

    def reserved(self, key: int, samples: Longs) -> Flags:
        """Flag the samples that nothing may learn. Only a scheme that `reserves` has any."""
        untrained: Flags = self.roles(key, samples).repeats[0] == 0
        return untrained & self.reserves

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        raise NotImplementedError


class Prequential(Scheme, frozen=True):
    """Test on each sample, then train on it."""

    learns_every_label = True

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        roles.tested[:] = roles.repeats[:] = True


class Holdout(Scheme, frozen=True):
    """Never learn a reserved set, and score it afresh at every report."""

    reserves = True

    file: Annotated[str | None, Meta(description="A file that holds the set.")] = None
    share: Annotated[
        float, Meta(gt=0, lt=1, description="Without a file, the share of the stream to reserve.")
    ] = 0.2
    size: SetSize = 1000

    @property
    def kept_samples(self) -> int:
        return 0 if self.file else self.size

    @property
    def test_file(self) -> str | None:
        return self.file

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        _train_unreserved(roles, key, samples, 0.0 if self.file else self.share)


class Chunks(Scheme, frozen=True):
    """Test on a whole chunk, then train on it."""

    trains_in_chunks = True

    size: SetSize = 1000

    @property
    def kept_samples(self) -> int:
        return self.size

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        roles.tested[:] = True


class _Distributed(Scheme, frozen=True):
    k: Folds = 10
    test: Tested = "own"

    @property
    def folds(self) -> int:
        return self.k

    def roles(self, key: int, samples: Longs) -> Roles:
        roles = super().roles(key, samples)
        roles.tested[:] |= self.test == "all"
        return roles


class Split(_Distributed, frozen=True):
    """One sample in k tests all k learners; any other trains one of them."""

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        _split(roles, key, samples)


class Cross(_Distributed, frozen=True):
    """Each sample tests one of k learners and trains the others. Fold f is in group f // k."""

    c: Annotated[int, Meta(ge=1, le=FOLDS // 2, description="Independent groups.")] = 1

    def __post_init__(self) -> None:
        if self.folds > FOLDS:
            raise ValueError(f"k × c is {self.folds}, above the limit of {FOLDS} folds.")

    @property
    def folds(self) -> int:
        return self.k * self.c

    @property
    def tests_per_sample(self) -> int:
        return self.folds if self.test == "all" else self.c

    @property
    def fold_test(self) -> str | None:
        if self.test == "all":
            return None
        return "wilcoxon" if self.c == 1 else "5x2-f" if (self.k, self.c) == (2, 5) else None

    def _fill(self, roles: Roles, key: int, samples: Longs) -> None:
        roles.repeats[:] = 1
        _cross(roles, key, samples, self.k)


class Bootstrap(_Distributed, frozen=True):
    """Each of k learners trains with a Poisson(1) weight; those that drew 0 are tested."""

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
