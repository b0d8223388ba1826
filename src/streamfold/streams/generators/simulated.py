"""Made-up streams in the shape of real ones: fraudulent calls, and messages on topics."""

from itertools import product
from typing import Annotated

import numpy as np
import polars as pl
from msgspec import Meta

from streamfold.schemas.arrays import Floats, Longs
from streamfold.streams.generators.generator import Generator, Random, StreamOptions, categories


class FraudOptions(StreamOptions, frozen=True, kw_only=True):
    share: Annotated[float, Meta(gt=0, lt=1, description="The share of fraud.")] = 0.02


class Fraud(Generator[FraudOptions]):
    """Telephone calls with ids and rare fraud. Each concept is another scheme."""

    options_type = FraudOptions
    classes = ("genuine", "fraud")
    width = 6
    _DESTINATIONS = "local mobile national europe americas asia premium satellite"
    _DESTINATION_SHARES = (0.34, 0.33, 0.16, 0.07, 0.04, 0.04, 0.015, 0.005)
    _PLANS = ("contract", "prepaid", "business")
    # Typical minutes, hour, calls in the past hour and days since sign-up; destination; plan.
    _GENUINE = (3.0, 14.0, 1.2, 500.0, 0, 0)
    _SCHEMES = np.array(
        [
            (25.0, 2.0, 3.0, 20.0, 6, 1),  # long calls to premium numbers from new accounts
            (0.3, 20.0, 7.0, 300.0, 1, 1),  # one ring, to be called back
            (12.0, 4.0, 5.0, 900.0, 5, 2),  # a company's exchange, broken into at night
        ]
    )

    def draw(self, random: Random, samples: Longs, concept: int) -> tuple[Floats, Longs]:
        count = len(samples)
        fraud = random.random(count) < self.options.share
        typical = np.where(fraud[:, None], self._SCHEMES[concept % 3], self._GENUINE)
        minutes, hour, calls, days, destination, plan = typical.T
        shows = fraud & (random.random((2, count)) < 0.7)
        columns = [
            random.lognormal(np.log(minutes), 0.9).round(2),
            np.floor(random.normal(hour, 4)) % 24,
            random.poisson(calls),
            np.floor(random.lognormal(np.log(days), 1)),
            np.where(shows[0], destination, random.choice(8, count, p=self._DESTINATION_SHARES)),
            np.where(shows[1], plan, random.choice(3, count, p=(0.55, 0.3, 0.15))),
        ]
        return np.column_stack(columns), fraud.astype(np.int64)

    def features(self, values: Floats, samples: Longs) -> list[pl.Series]:
        minutes, hour, calls, days, destination, plan = values.T
        return [
            ("call-" + pl.Series(samples + 1).cast(pl.String)).alias("id"),
            pl.Series("minutes", minutes),
            pl.Series("hour", hour.astype(np.int64)),
            pl.Series("calls_last_hour", calls.astype(np.int64)),
            pl.Series("account_days", days.astype(np.int64)),
            categories("destination", destination, self._DESTINATIONS.split()),
            categories("plan", plan, self._PLANS),
        ]


class TopicsOptions(StreamOptions, frozen=True, kw_only=True):
    classes: Annotated[int, Meta(ge=2, le=8, description="Topics.")] = 4
    words: Annotated[int, Meta(ge=2, le=1000, description="The most words in a message.")] = 20
    focus: Annotated[
        float, Meta(ge=0, le=1, description="The share of words that belong to the topic.")
    ] = 0.3


class Topics(Generator[TopicsOptions]):
    """Messages in made-up words. Each concept assigns the words to topics anew."""

    options_type = TopicsOptions
    _TOPICS = ("sport", "politics", "science", "business", "travel", "health", "music", "food")
    _OWN_WORDS = 100

    def __init__(self, options: TopicsOptions, seed: int) -> None:
        super().__init__(options, seed)
        self.classes, self.width = self._TOPICS[: options.classes], options.words
        syllables = ["".join(pair) for pair in product("bdgklmnprstvz", "aeiou")]
        words = ["".join(pair) for pair in product(syllables, repeat=2)]
        self._vocabulary = pl.Series(self.random("words").permutation(words))

    def draw(self, random: Random, samples: Longs, concept: int) -> tuple[Floats, Longs]:
        shape = len(samples), self.width
        topics = random.integers(0, len(self.classes), len(samples))
        # Skip the 200 commonest words, so that a topic's own words stand out.
        shuffled = self.random("topics", concept).permutation(len(self.classes) * self._OWN_WORDS)
        by_topic = 200 + shuffled.reshape(len(self.classes), -1)
        own = by_topic[topics[:, None], _zipf(random, self._OWN_WORDS, shape)]
        common = _zipf(random, len(self._vocabulary), shape)
        words = np.where(random.random(shape) < self.options.focus, own, common)
        lengths = random.integers(self.width // 2, self.width + 1, len(samples))
        return np.where(np.arange(self.width) < lengths[:, None], words, np.nan), topics

    def features(self, values: Floats, samples: Longs) -> list[pl.Series]:
        places = pl.Series(values.ravel(), nan_to_null=True).cast(pl.UInt32)
        words = self._vocabulary.gather(places).reshape(values.shape)
        return [words.arr.join(" ").alias("text")]


def _zipf(random: Random, amount: int, shape: tuple[int, int]) -> Longs:
    """Draw ranks from 0, with a probability of about 1 / rank."""
    return (np.float64(amount + 1) ** random.random(shape)).astype(np.int64) - 1
