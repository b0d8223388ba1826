"""Small streams that the tests of trees and ensembles share."""

import numpy as np

from streamfold.learners.base import Names
from tests.learners.harness import stream


def mixed_stream(rows=4000, classes=3, numeric=5, missing=0.0, seed=0):
    """Numbers and categories that both matter, with some noise."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(rows, numeric))
    categories = np.c_[rng.integers(0, 4, rows), rng.integers(0, 6, rows)]
    score = numbers[:, 0] + 0.6 * numbers[:, -1] + 1.5 * (categories[:, 0] == 2)
    score += rng.normal(0, 0.3, rows)
    label = np.searchsorted(np.quantile(score, np.arange(1, classes) / classes), score)
    numbers[rng.random(numbers.shape) < missing] = np.nan
    categories[rng.random(categories.shape) < missing] = -1
    return stream(label, numbers, categories)


def drifting_stream(rows=6000, period=1500, seed=0):
    """Each period, another feature decides the class."""
    rng = np.random.default_rng(seed)
    numbers = rng.random((rows, 4))
    label = numbers[np.arange(rows), np.arange(rows) // period % 4] > 0.5
    return stream(label ^ (rng.random(rows) < 0.05), numbers, rng.integers(0, 5, rows))


def churning_stream(rows, lifetime=20, live=20):
    """A new merchant every `lifetime` rows, each with one class, and a number that is noise."""
    rng = np.random.default_rng(0)
    merchant = np.arange(rows) // lifetime + rng.integers(0, live, rows)
    return stream(rng.integers(0, 2, merchant.max() + 1)[merchant], rng.random(rows), merchant)


def questions(numbers=None, categories=None):
    """Rows to predict and not to learn."""
    rows = len(categories if numbers is None else numbers)
    return stream(np.zeros(rows), numbers, categories).having(weight=np.zeros(rows))


def rules_of(driver, codes=range(100)):
    schema = driver.schema
    categories = [{code: f"v{code}" for code in codes}] * len(schema.nominal)
    classes = [f"k{code}" for code in range(driver.classes)]
    return driver.members[0].rules(Names(schema.numeric, schema.nominal, categories, classes))


def whole_numbers(classes, features, top, clusters, rows=20_000, seed=0):
    """Each class is a few clusters of correlated features, rounded to the range 0 to `top`."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(0, 0.6, (classes, 1, features))
    centres = centres + rng.normal(0, 0.7, (classes, clusters, features))
    spreads = rng.lognormal(-1.2, 0.5, (classes, clusters, features))
    label, cluster = rng.integers(classes, size=rows), rng.integers(clusters, size=rows)
    values = centres[label, cluster] + spreads[label, cluster] * rng.normal(size=(rows, features))
    values += rng.normal(size=(rows, 3)) @ rng.normal(0, 0.3, (3, features))
    return np.clip(np.rint(top * (0.5 + values / 8)), 0, top), label
