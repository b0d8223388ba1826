"""Synthetic streams, each named by a SPEC such as `agrawal:drift=25000,noise=0.05`."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from streamfold.schemas.spec import spec_name, spec_options
from streamfold.streams.generators.fixed_concepts import Agrawal, Led, Sea
from streamfold.streams.generators.generator import Generator
from streamfold.streams.generators.geometric import Hyperplane, RandomRbf
from streamfold.streams.generators.payments import Payments
from streamfold.streams.generators.simulated import Fraud, Topics

GENERATORS: dict[str, type[Generator[Any]]] = {
    "sea": Sea,
    "agrawal": Agrawal,
    "hyperplane": Hyperplane,
    "rbf": RandomRbf,
    "led": Led,
    "fraud": Fraud,
    "payments": Payments,
    "topics": Topics,
}


def generate(spec: str, count: int | None = None, seed: int = 1) -> Iterator[pl.DataFrame]:
    """Generate a stream as frames, whose last column is `class`.

    Parameters
    ----------
    spec : the generator and its options.
    count : the number of samples; by default, the SPEC's `samples`.
    seed : fixes the stream.

    >>> next(generate("sea:noise=0.1", 5)).shape
    (5, 4)
    """
    return _first(_build(spec, seed).batches(), stream_length(spec) if count is None else count)


def stream_length(spec: str) -> int:
    return int(_build(spec, 0).options.samples)


def _build(spec: str, seed: int) -> Generator[Any]:
    kind = GENERATORS[spec_name(spec, GENERATORS, "generator")]
    return kind(spec_options(spec, kind.options_type), seed)


def _first(batches: Iterator[pl.DataFrame], count: int) -> Iterator[pl.DataFrame]:
    while count > 0:
        batch = next(batches).head(count)
        count -= batch.height
        yield batch
