"""Streams of any width in the unit cube, whose classes move: a hyperplane, and random RBF."""

from statistics import NormalDist
from typing import Annotated, TypeVar

import numpy as np
import polars as pl
from msgspec import Meta

from streamfold.schemas import limits
from streamfold.schemas.arrays import Floats, Longs
from streamfold.streams.generators.generator import (
    Generator,
    Random,
    StreamOptions,
    categories,
    numbered,
)


class CubeOptions(StreamOptions, frozen=True, kw_only=True):
    features: Annotated[int, Meta(ge=1, le=limits.FEATURES, description="Dimensions.")] = 10
    classes: Annotated[int, Meta(ge=2, le=limits.CLASSES, description="Classes.")] = 2
    nominal: Annotated[int, Meta(ge=0, description="How many features are cut into bins.")] = 0
    values: Annotated[int, Meta(ge=2, le=1000, description="Bins of a nominal feature.")] = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nominal > self.features:
            raise ValueError("nominal cannot be more than features")


OptionsType = TypeVar("OptionsType", bound=CubeOptions)


class Cube(Generator[OptionsType]):
    def __init__(self, options: OptionsType, seed: int) -> None:
        super().__init__(options, seed)
        self.width = options.features
        self.classes = numbered("c", options.classes)

    def features(self, values: Floats, samples: Longs) -> list[pl.Series]:
        names, bins = numbered("x", self.width), numbered("v", self.options.values)
        columns = pl.DataFrame(values, names, orient="row").get_columns()
        for place in range(self.width - self.options.nominal, self.width):
            codes = np.clip(values[:, place] * len(bins), 0, len(bins) - 1)
            columns[place] = categories(names[place], codes, bins)
        return columns


class HyperplaneOptions(CubeOptions, frozen=True, kw_only=True):
    speed: Annotated[
        float, Meta(ge=0, le=1, description="How far a weight moves in 1,000 samples.")
    ] = 0.01
    moving: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="How many weights move; all by default."),
    ] = None
    reversal: Annotated[
        float, Meta(ge=0, le=1, description="The chance, every 1,000 samples, that one turns back.")
    ] = 0.01


class Hyperplane(Cube[HyperplaneOptions]):
    """The side of a rotating hyperplane (Hulten, Spencer and Domingos, 2001)."""

    options_type = HyperplaneOptions
    _PERIOD = 1000

    def __init__(self, options: HyperplaneOptions, seed: int) -> None:
        super().__init__(options, seed)
        shares = np.arange(1, options.classes) / options.classes
        # Parallel planes, placed so that the classes are about equally likely.
        self._planes = [NormalDist(sigma=12**-0.5).inv_cdf(share) for share in shares]
        self._turns = self.random("turns")
        velocity = self._turns.choice([-options.speed, options.speed], self.width)
        velocity[self.width if options.moving is None else options.moving :] = 0
        # For each recent period of 1,000 samples: the displacement at its start, and the velocity.
        self._periods = {0: (np.zeros(self.width), velocity)}

    def draw(self, random: Random, samples: Longs, concept: int) -> tuple[Floats, Longs]:
        values = random.random((len(samples), self.width)).round(6)
        first = self.random("weights", concept).random(self.width)
        weights = 2 * _reflected((first + self._displacement(samples) + 1) / 2) - 1
        distance = ((values - 0.5) * weights).sum(axis=1) / np.sqrt((weights**2).sum(axis=1))
        return values, np.digitize(distance, self._planes)

    def _displacement(self, samples: Longs) -> Floats:
        periods, within = np.divmod(samples, self._PERIOD)
        first, last = int(periods[0]), int(periods[-1])
        for period in range(max(self._periods), last):
            start, velocity = self._periods[period]
            turning = self._turns.random(self.width) < self.options.reversal
            self._periods[period + 1] = start + velocity, np.where(turning, -velocity, velocity)
            # No batch needs a period this old.
            self._periods.pop(period - 100, None)
        starts, velocities = np.stack([self._periods[n] for n in range(first, last + 1)], axis=1)
        elapsed = (within / self._PERIOD)[:, None]
        return np.asarray(starts[periods - first] + velocities[periods - first] * elapsed)


class RbfOptions(CubeOptions, frozen=True, kw_only=True):
    centroids: Annotated[
        int, Meta(ge=2, le=10_000, description="Centres; there is at least one for each class.")
    ] = 50
    speed: Annotated[
        float, Meta(ge=0, le=1000, description="How far a centre moves in 1,000 samples.")
    ] = 0.0


class RandomRbf(Cube[RbfOptions]):
    """Gaussian clouds round random centres, which may move (Bifet et al., 2009)."""

    options_type = RbfOptions

    def draw(self, random: Random, samples: Longs, concept: int) -> tuple[Floats, Longs]:
        layout, count = self.random("centroids", concept), len(samples)
        amount = max(self.options.centroids, self.options.classes)
        centres = layout.random((amount, self.width))
        spreads, weights = layout.random((2, amount))
        chosen = random.choice(amount, count, p=weights / weights.sum())
        points = centres[chosen]
        if self.options.speed:
            distances = samples[:, None] * (self.options.speed / 1000)
            directions = _directions(layout, amount, self.width)[chosen]
            points = _reflected(points + directions * distances)
        lengths = random.standard_normal(count) * spreads[chosen]
        points += _directions(random, count, self.width) * lengths[:, None]
        return points.round(6), chosen % self.options.classes


def _reflected(places: Floats) -> Floats:
    """Fold positions into [0, 1], as if they were reflected at both ends."""
    return np.abs(places - 2 * np.rint(places / 2))  # type: ignore[no-any-return]


def _directions(random: Random, count: int, width: int) -> Floats:
    vectors = random.uniform(-1, 1, (count, width))
    vectors /= np.sqrt((vectors**2).sum(axis=1, keepdims=True))
    return vectors
