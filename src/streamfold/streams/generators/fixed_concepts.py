"""Streams whose concepts are fixed rules: SEA, Agrawal and LED."""

from typing import Annotated

import numpy as np
import polars as pl
from msgspec import Meta

from streamfold.schemas.arrays import Flags, Floats, Longs
from streamfold.streams.generators.generator import (
    Generator,
    Random,
    StreamOptions,
    categories,
    numbered,
)


class SeaOptions(StreamOptions, frozen=True, kw_only=True):
    function: Annotated[int, Meta(ge=1, le=4, description="The first concept.")] = 1


class Sea(Generator[SeaOptions]):
    """Whether two of three numbers add up to more than a threshold (Street and Kim, 2001)."""

    options_type = SeaOptions
    classes = ("above", "below")
    width = 3
    _THRESHOLDS = (8.0, 9.0, 7.0, 9.5)

    def draw(self, random: Random, samples: Longs, concept: int) -> tuple[Floats, Longs]:
        values = random.uniform(0, 10, (len(samples), 3)).round(6)
        threshold = self._THRESHOLDS[(self.options.function - 1 + concept) % 4]
        return values, (values[:, 0] + values[:, 1] <= threshold).astype(np.int64)

    def features(self, values: Floats, samples: Longs) -> list[pl.Series]:
        return pl.DataFrame(values, numbered("x", 3), orient="row").get_columns()


class AgrawalOptions(StreamOptions, frozen=True, kw_only=True):
    function: Annotated[int, Meta(ge=1, le=10, description="The first concept.")] = 1
    perturbation: Annotated[
        float, Meta(ge=0, le=1, description="Moves each amount by up to this share of its range.")
    ] = 0.0


class Agrawal(Generator[AgrawalOptions]):
    """Loan applicants in two groups, by ten rules (Agrawal, Imielinski and Swami, 1993)."""

    options_type = AgrawalOptions
    classes = ("A", "B")
    width = 9
    _COLUMNS = (
        "salary",
        "commission",
        "age",
        "elevel",
        "car",
        "zipcode",
        "hvalue",
        "hyears",
        "loan",
    )
    _CATEGORIES = (("elevel", "level", 5), ("car", "make", 20), ("zipcode", "zip", 9))

    def draw(self, random: Random, samples: Longs, concept: int) -> tuple[Floats, Longs]:
        count = len(samples)
        salary = random.uniform(20_000, 150_000, count)
        zipcode = random.integers(0, 9, count)
        person = {
            "salary": salary,
            "commission": random.uniform(10_000, 75_000, count) * (salary < 75_000),
            "age": random.integers(20, 81, count),
            "elevel": random.integers(0, 5, count),
            "car": random.integers(0, 20, count),
            "zipcode": zipcode,
            "hvalue": random.uniform(0.5, 1.5, count) * 100_000 * (9 - zipcode),
            "hyears": random.integers(1, 31, count),
            "loan": random.uniform(0, 500_000, count),
        }
        people = {name: np.asarray(person[name], np.float64).round(2) for name in self._COLUMNS}
        in_a = _in_group_a((self.options.function - 1 + concept) % 10 + 1, people)
        if self.options.perturbation:
            self._perturb(random, people)
        return np.column_stack(list(people.values())), (~in_a).astype(np.int64)

    def features(self, values: Floats, samples: Longs) -> list[pl.Series]:
        people = dict(zip(self._COLUMNS, values.T, strict=True))
        columns = {name: pl.Series(name, column) for name, column in people.items()}
        for name in ("age", "hyears"):
            columns[name] = columns[name].round().cast(pl.Int64)
        for name, prefix, amount in self._CATEGORIES:
            columns[name] = categories(name, people[name], numbered(prefix, amount))
        return list(columns.values())

    def _perturb(self, random: Random, people: dict[str, Floats]) -> None:
        house = 100_000 * (9 - people["zipcode"])
        paid = people["commission"] > 0
        ranges: dict[str, tuple[Floats | float, Floats | float]] = {
            "salary": (20_000, 150_000),
            "commission": (10_000.0 * paid, 75_000.0 * paid),
            "age": (20, 80),
            "hvalue": (0.5 * house, 1.5 * house),
            "hyears": (1, 30),
            "loan": (0, 500_000),
        }
        for name, (low, high) in ranges.items():
            shift = random.uniform(-1, 1, len(house)) * self.options.perturbation * (high - low)
            people[name] = np.clip(people[name] + shift, low, high).round(2)


def _in_group_a(function: int, people: dict[str, Floats]) -> Flags:
    salary, loan, level = people["salary"] / 1000, people["loan"] / 1000, people["elevel"]
    income = salary + people["commission"] / 1000
    band = np.digitize(people["age"], [40, 60])

    def within(values: Floats, lows: tuple[int, int, int], span: int) -> Flags:
        """Test for a range whose lower end depends on the age band."""
        low = np.array(lows)[band]
        return np.logical_and(low <= values, values <= low + span)

    usual_pay = within(salary, (50, 75, 25), 50)
    usual_level = within(level, (-1, 1, 2), 2)
    equity = people["hvalue"] / 1000 * np.maximum(people["hyears"] - 20, 0) / 10
    groups: list[Flags] = [
        band != 1,
        usual_pay,
        usual_level,
        np.where(usual_level, within(salary, (25, 50, 50), 50), usual_pay),
        np.where(usual_pay, within(loan, (100, 200, 300), 200), within(loan, (200, 300, 100), 200)),
        within(income, (50, 75, 25), 50),
        income * 2 / 3 - loan / 5 > 20,
        income * 2 / 3 - 5 * level > 20,
        income * 2 / 3 - 5 * level - loan / 5 > 10,
        income * 2 / 3 - 5 * level + equity / 5 > 10,
    ]
    return groups[function - 1]


class LedOptions(StreamOptions, frozen=True, kw_only=True):
    flip: Annotated[float, Meta(ge=0, le=1, description="The chance of a faulty segment.")] = 0.1
    irrelevant: Annotated[int, Meta(ge=0, le=1000, description="Extra, random features.")] = 17


class Led(Generator[LedOptions]):
    """The digit on a faulty seven-segment display (Breiman, Friedman, Olshen and Stone, 1984)."""

    options_type = LedOptions
    classes = tuple("0123456789")
    # Top, upper left, upper right, middle, lower left, lower right, bottom.
    _DIGITS = "1110111 0010010 1011101 1011011 0111010 1101011 1101111 1010010 1111111 1111011"

    def __init__(self, options: LedOptions, seed: int) -> None:
        super().__init__(options, seed)
        self.width = 7 + options.irrelevant
        self._segments = np.array([list(digit) for digit in self._DIGITS.split()]) == "1"

    def draw(self, random: Random, samples: Longs, concept: int) -> tuple[Floats, Longs]:
        digits = random.integers(0, 10, len(samples))
        lit = self._segments[digits] ^ (random.random((len(samples), 7)) < self.options.flip)
        values = np.hstack([lit, random.random((len(samples), self.options.irrelevant)) < 0.5])
        if concept:
            values = values[:, self.random("wiring", concept).permutation(self.width)]
        return values.astype(np.float64), digits

    def features(self, values: Floats, samples: Longs) -> list[pl.Series]:
        columns = zip(numbered("segment", self.width), values.T, strict=True)
        return [categories(name, column, ("off", "on")) for name, column in columns]
