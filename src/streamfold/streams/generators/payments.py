"""Raw card payments, whose fraud shows mostly in the history of a customer or a terminal.

The three kinds of fraud follow the simulator that Le Borgne, Siblini, Lebichot and Bontempi
describe in the Fraud Detection Handbook (2022).
"""

from typing import Annotated

import numpy as np
import polars as pl
from msgspec import Meta

from streamfold.schemas.arrays import Flags, Floats, Longs
from streamfold.streams.generators.generator import (
    LABEL_TIME,
    TIME,
    Generator,
    Random,
    StreamOptions,
)

_DAY = 86_400_000
_START = int(np.datetime64("2025-01-01", "ms").astype(np.int64))
_NEARBY_TERMINALS = 30
_CYCLE_DAYS = 365


class PaymentsOptions(StreamOptions, frozen=True, kw_only=True):
    customers: Annotated[
        int, Meta(ge=10, le=10**7, description="Customers; there are as many terminals.")
    ] = 1000


class Payments(Generator[PaymentsOptions]):
    """Card payments with a time, a customer and a terminal, and chargebacks days later."""

    options_type = PaymentsOptions
    classes = ("genuine", "fraud")
    width = 5

    def __init__(self, options: PaymentsOptions, seed: int) -> None:
        super().__init__(options, seed)
        self._usual_amounts = self.random("amounts").uniform(10, 100, options.customers)

    def draw(self, random: Random, samples: Longs, concept: int) -> tuple[Floats, Longs]:
        count, customers = len(samples), self.options.customers
        # A customer pays twice a day on average, and no two payments share a millisecond.
        gap = _DAY // (2 * customers)
        time = samples * gap + random.integers(0, gap, count)
        customer = random.integers(0, customers, count)
        terminal = (customer + random.integers(0, _NEARBY_TERMINALS, count)) % customers
        skimmed = self._compromised("terminals", concept, terminal, time, days=28, share=0.15)
        stolen = self._compromised("cards", concept, customer, time, days=14, share=0.4)
        stolen &= random.random(count) < 1 / 3
        amount = self._usual_amounts[customer] * random.lognormal(0, 0.4, count)
        amount = (amount * np.where(stolen, 5, 1)).round(2)
        fraud = skimmed | stolen | (amount > 300)
        reported = np.where(fraud, time + random.integers(2 * _DAY, 7 * _DAY, count), np.nan)
        return np.column_stack([time, customer, terminal, amount, reported]), fraud.astype(np.int64)

    def features(self, values: Floats, samples: Longs) -> list[pl.Series]:
        time, customer, terminal, amount, reported = values.T
        return [
            _named("id", "p", samples + 1),
            _iso(TIME, time),
            _named("customer", "c", customer),
            _named("terminal", "t", terminal),
            pl.Series("amount", amount),
            _iso(LABEL_TIME, reported),
        ]

    def _compromised(
        self, what: str, concept: int, entity: Longs, time: Longs, days: int, share: float
    ) -> Flags:
        """This share of the entities is compromised once a year, each from a day of its own."""
        random = self.random(what, concept)
        first_day, chance = random.random((2, self.options.customers))[:, entity]
        day = (time / _DAY - first_day * _CYCLE_DAYS) % _CYCLE_DAYS
        return np.asarray((chance < share) & (day < days))


def _named(column: str, prefix: str, numbers: Floats | Longs) -> pl.Series:
    return (prefix + pl.Series(numbers).cast(pl.Int64).cast(pl.String)).alias(column)


def _iso(column: str, times: Floats) -> pl.Series:
    milliseconds = pl.Series(column, times + _START, nan_to_null=True).cast(pl.Int64)
    return milliseconds.cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")
