"""The streams of the comparison, and how a run on one is scored."""

from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.datasets import load_digits

from benchmarks.datasets import PUBLIC, Dataset, source_of
from benchmarks.measures import WORK
from streamfold.streams.generators import generate

GENERATED = {
    "many-class": "rbf:samples=20000,classes=40,centroids=200",
    "loans": "agrawal:samples=40000,function=5,perturbation=0.05",
    "loans-drift": "agrawal:samples=30000,drift=7500,perturbation=0.05",
    "led-drift": "led:samples=20000,drift=7000,width=1000",
    "moving-rbf": "rbf:samples=20000,classes=6,speed=0.1",
    "hyperplane": "hyperplane:samples=20000,speed=0.1,noise=0.05",
}
# Samples by which a label trails its own.
DELAYS = {"flights_100k": 300}


class Score(NamedTuple):
    accuracy: float
    log_loss: float | None = None


def _digits():
    features, digits = load_digits(return_X_y=True)
    return pl.DataFrame(features).with_columns(digit=pl.Series(digits).cast(pl.String))


def _whole_numbers():
    """26 classes in 16 features that take a few values each, under noise."""
    frame = pl.concat(generate("rbf:classes=26,centroids=400,features=16", count=20_000, seed=1))
    numbers = frame.drop("class").to_numpy()
    numbers = 6 * (numbers + np.random.default_rng(1).normal(0, 0.15, numbers.shape))
    return pl.DataFrame(numbers.round()).with_columns(frame["class"])


_MADE = {"digits": _digits, "whole-numbers": _whole_numbers}
NAMES = [
    *("electricity", "weather", "covtype_15k", "outdoor", "adult", "flights_100k"),
    *("shuttle", "spam_top500", *_MADE, *GENERATED),
]


def load(name, folder):
    if name in PUBLIC:
        return Dataset(source_of(name, folder))
    if name in GENERATED:
        return Dataset(f"generate:{GENERATED[name]}")
    _MADE[name]().write_csv(path := WORK / f"{name}.csv")
    return Dataset(str(path))


def score(data, probabilities):
    """Over the last nine tenths of the stream. A null prediction is wrong."""
    first = len(data.table) // 10
    labels, probabilities = data.table[first:, -1].astype(int), probabilities[first:]
    right = (probabilities.argmax(axis=1) == labels) & probabilities.any(axis=1)
    given = probabilities[np.arange(len(labels)), labels]
    return Score(float(right.mean()), float(-np.log(np.maximum(given, 1e-6)).mean()))
