"""What all generators share: drift between concepts, class imbalance and label noise."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Annotated, Generic, TypeVar

import numpy as np
import polars as pl
from msgspec import Meta

from streamfold.schemas.arrays import Floats, Longs
from streamfold.schemas.spec import Options

TARGET = "class"
# In a stream with event time: when a sample happened, and when its label became known.
TIME, LABEL_TIME = "time", "reported"
_BATCH_ROWS = 1 << 14
_BATCH_CELLS = 1 << 20

Random = np.random.Generator


class StreamOptions(Options, frozen=True, kw_only=True):
    samples: Annotated[int, Meta(ge=1, description="The length of the stream.")] = 100_000
    drift: Annotated[
        int, Meta(ge=0, le=10**15, description="Samples from one concept to the next; 0 keeps one.")
    ] = 0
    width: Annotated[
        int, Meta(ge=0, description="Samples over which a concept takes over; 0 is abrupt.")
    ] = 0
    noise: Annotated[float, Meta(ge=0, le=1, description="The share of wrong labels.")] = 0.0
    imbalance: Annotated[
        float, Meta(ge=1, le=1000, description="Makes all but the first class this much rarer.")
    ] = 1.0

    def __post_init__(self) -> None:
        if self.width > self.drift:
            raise ValueError("width cannot be more than drift, the samples between concepts")


OptionsType = TypeVar("OptionsType", bound=StreamOptions)


class Generator(ABC, Generic[OptionsType]):
    """Draws a stream in batches, each from its own seed.

    The batch size depends only on the options, so a longer stream starts with the shorter one.
    """

    options_type: type[OptionsType]
    classes: Sequence[str]
    width: int  # how many values `draw` gives for a sample

    def __init__(self, options: OptionsType, seed: int) -> None:
        self.options = options
        self._seed = seed % (1 << 64)

    @abstractmethod
    def draw(self, random: Random, samples: Longs, concept: int) -> tuple[Floats, Longs]:
        """Draw values [n, width] and classes [n] for these sample numbers, which start at 0."""

    @abstractmethod
    def features(self, values: Floats, samples: Longs) -> list[pl.Series]:
        """Turn the values into named columns."""

    def random(self, purpose: str, number: int = 0) -> Random:
        return np.random.default_rng([self._seed, number, *purpose.encode()])

    def batches(self) -> Iterator[pl.DataFrame]:
        size = max(1, min(_BATCH_ROWS, _BATCH_CELLS // self.width))
        for batch in count():
            samples = np.arange(batch * size, (batch + 1) * size)
            values, labels = self._draw_batch(self.random("samples", batch), samples)
            labels = self._with_noise(self.random("noise", batch), labels)
            target = categories(TARGET, labels, self.classes)
            yield pl.DataFrame([*self.features(values, samples), target])

    def _draw_batch(self, random: Random, samples: Longs) -> tuple[Floats, Longs]:
        values, labels = np.empty((len(samples), self.width)), np.empty(len(samples), np.int64)
        concepts = self._concepts(random, samples)
        for concept in np.unique(concepts).tolist():
            rows = np.flatnonzero(concepts == concept)
            while len(rows):
                values[rows], labels[rows] = self.draw(random, samples[rows], concept)
                thinned = random.random(len(rows)) * self.options.imbalance >= 1
                rows = rows[thinned & (labels[rows] > 0)]
        return values, labels

    def _concepts(self, random: Random, samples: Longs) -> Longs:
        """Choose each sample's concept. A new one's share rises evenly over `width` samples."""
        lags = (random.random(len(samples)) * self.options.width).astype(np.int64)
        if not self.options.drift:
            return np.zeros_like(samples)
        concepts: Longs = np.maximum(samples - lags, 0) // self.options.drift
        return concepts

    def _with_noise(self, random: Random, labels: Longs) -> Longs:
        wrong = random.random(len(labels)) < self.options.noise
        others = random.integers(1, len(self.classes), len(labels))
        return np.where(wrong, (labels + others) % len(self.classes), labels)


def categories(name: str, codes: Floats | Longs, names: Sequence[str]) -> pl.Series:
    return pl.Series(name, names, pl.Enum(names)).gather(codes.astype(np.uint32))


def numbered(prefix: str, amount: int) -> list[str]:
    """Names that sort in the order of their numbers."""
    return [f"{prefix}{number:0{len(str(amount))}}" for number in range(1, amount + 1)]
