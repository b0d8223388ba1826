"""Batch validation: the ways to split a finite table into rows to train on and rows to test on."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, TypeAlias

import numpy as np
from msgspec import Meta
from sklearn import model_selection as selection
from sklearn.utils import resample

from streamfold.errors import StreamfoldError
from streamfold.schemas.arrays import Ints, Longs
from streamfold.schemas.spec import Options, spec_name, spec_options

Share = Annotated[float, Meta(gt=0, lt=1, description="The share of the rows to test on.")]
Repeats = Annotated[int, Meta(ge=1, le=10_000, description="How many splits to draw.")]
Stratified = Annotated[
    bool, Meta(description="Keep the classes' shares in every part, if each has enough rows.")
]

# A method that tries every split is refused past either of these.
MOST_SPLITS = 200_000
MOST_ROWS_FITTED = 200_000_000


# The rows to train on, which may repeat, and those to test on.
TrainTest: TypeAlias = tuple[Longs, Longs]


class Method(Options, frozen=True):
    def count(self, rows: int) -> int:
        """How many splits there will be. Refuses a table that the method does not fit."""
        raise NotImplementedError

    def splits(self, labels: Ints, seed: int) -> Iterator[TrainTest]:
        yield from self._splitter(labels, seed).split(labels, labels)

    def _splitter(self, labels: Ints, seed: int) -> Any:
        raise NotImplementedError


class RandomSplit(Method, frozen=True):
    """One random split."""

    share: Share = 1 / 3
    stratified: Stratified = True

    def count(self, rows: int) -> int:
        if self._tested(rows) >= rows:
            raise StreamfoldError(
                f"A share of {self.share:g} of {rows:,} rows leaves none to train on."
            )
        return 1

    def _tested(self, rows: int) -> int:
        return math.ceil(self.share * rows)

    def _splitter(self, labels: Ints, seed: int) -> Any:
        tested, sizes = self._tested(len(labels)), np.bincount(labels)
        enough = (
            self.stratified and sizes.min() >= 2 and len(sizes) <= min(tested, len(labels) - tested)
        )
        kind = selection.StratifiedShuffleSplit if enough else selection.ShuffleSplit
        return kind(self.count(len(labels)), test_size=tested, random_state=seed)


class MonteCarlo(RandomSplit, frozen=True):
    """Many random splits."""

    repeats: Repeats = 10

    def count(self, rows: int) -> int:
        return super().count(rows) * self.repeats


class KFold(Method, frozen=True):
    """Shuffle the rows into k parts, and test on each in turn."""

    k: Annotated[int, Meta(ge=2, le=10_000, description="The number of parts.")] = 10
    stratified: Stratified = True

    def count(self, rows: int) -> int:
        if self.k > rows:
            raise StreamfoldError(f"{rows:,} rows cannot be split into {self.k:,} folds. Lower k.")
        return self.k

    def _splitter(self, labels: Ints, seed: int) -> Any:
        enough = np.bincount(labels).min() >= self.k
        kind = selection.StratifiedKFold if self.stratified and enough else selection.KFold
        return kind(self.k, shuffle=True, random_state=seed)


class LeaveOneOut(Method, frozen=True):
    """Test on each row in turn."""

    def count(self, rows: int) -> int:
        return _count_every_split(rows, 1)

    def _splitter(self, labels: Ints, seed: int) -> Any:
        return selection.LeaveOneOut()


class LeavePOut(Method, frozen=True):
    """Test on every set of p rows in turn."""

    p: Annotated[int, Meta(ge=1, le=10**12, description="Rows in each test set.")] = 2

    def count(self, rows: int) -> int:
        return _count_every_split(rows, self.p)

    def _splitter(self, labels: Ints, seed: int) -> Any:
        return selection.LeavePOut(self.p)


class Bootstrap632(Method, frozen=True):
    """The .632 bootstrap: train on n rows drawn with replacement, and test on those not drawn."""

    repeats: Repeats = 50

    def count(self, rows: int) -> int:
        return self.repeats

    def splits(self, labels: Ints, seed: int) -> Iterator[TrainTest]:
        rows, random, made = np.arange(len(labels)), np.random.RandomState(seed), 0
        while made < self.repeats:
            drawn = resample(rows, random_state=random)
            if len(left := np.setdiff1d(rows, drawn)):
                made += 1
                yield drawn, left


METHODS: dict[str, type[Method]] = {
    "holdout": RandomSplit,
    "monte-carlo": MonteCarlo,
    "k-fold": KFold,
    "leave-one-out": LeaveOneOut,
    "leave-p-out": LeavePOut,
    "bootstrap": Bootstrap632,
}


def resolve_method(spec: str) -> Method:
    return spec_options(spec, METHODS[spec_name(spec, METHODS, "method")])


def _count_every_split(rows: int, left_out: int) -> int:
    if left_out >= rows:
        raise StreamfoldError(f"Leaving out {left_out:,} of {rows:,} rows leaves none to train on.")
    limit = min(MOST_SPLITS, MOST_ROWS_FITTED // rows)
    # The count itself can have too many digits to work out.
    logarithm = math.lgamma(rows + 1) - math.lgamma(left_out + 1) - math.lgamma(rows - left_out + 1)
    exponent, fraction = divmod(logarithm / math.log(10), 1)
    if exponent >= 30:
        shown = f"about {10**fraction:.2f}e{exponent:.0f}"
    elif (splits := math.comb(rows, left_out)) <= limit:
        return splits
    else:
        shown = f"{splits:,}"
    raise StreamfoldError(
        f"Leaving out {left_out:,} of {rows:,} rows makes {shown} splits, and the limit for "
        f"so many rows is {limit:,}. Use k-fold or monte-carlo."
    )
