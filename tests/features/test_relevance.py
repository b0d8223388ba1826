import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from streamfold.features.relevance import FeatureRelevance, LabelledRows
from streamfold.schemas import codec
from streamfold.schemas.arrays import State
from streamfold.schemas.features import Schema

SCHEMA = Schema(
    target="y", numeric=("band", "flag", "gap", "noise", "trend"), nominal=("id", "kind")
)


def rows(count, share):
    random = np.random.default_rng(1)
    label = random.random(count) < share
    kind = np.where(random.random(count) < 0.7, label, random.integers(0, 5, count))
    numbers = [
        np.where(label, 0.0, random.choice([-1, 1], count)) + random.normal(0, 0.1, count),
        ~label | (random.random(count) < 0.5),
        np.where(label & (random.random(count) < 0.3), np.nan, 1.0),
        random.normal(size=count),
        np.arange(count),
    ]
    categories = np.column_stack([random.integers(0, 5000, count), kind]).astype(np.int32)
    every, sample = np.ones(count, np.bool_), np.arange(1, count + 1)
    return LabelledRows(np.column_stack(numbers), categories, sample, label.astype(np.int32), every)


@pytest.mark.parametrize("share", [0.5, 0.01])
def test_scores_are_the_mutual_information_between_balanced_classes(share):
    relevance = FeatureRelevance(SCHEMA, 1)
    relevance.add(rows(100_000, share), 2)
    scores, balanced = relevance.ranking(), rows(20_000, 0.5)
    assert list(scores)[:4] == ["band", "kind", "flag", "gap"]
    exact = {"kind": balanced.categories[:, 1], "flag": balanced.numbers[:, 1].astype(int)}
    for name, column in exact.items():
        bits = mutual_info_score(balanced.label, column) / np.log(2)
        assert scores[name] == pytest.approx(bits, abs=0.06)
    assert max(scores[name] for name in ("noise", "trend", "id")) < 0.02


def test_cuts_and_restores_change_nothing():
    stream, whole, cut = rows(5000, 0.3), FeatureRelevance(SCHEMA, 1), FeatureRelevance(SCHEMA, 1)
    assert whole.ranking() == {}
    whole.add(stream, 2)
    for start in range(0, 5000, 700):
        cut.add(LabelledRows._make(column[start : start + 700] for column in stream), 2)
        state, cut = codec.encode(cut.state()), FeatureRelevance(SCHEMA, 1)
        cut.restore(codec.decode(state, State))
    assert cut.ranking() == whole.ranking()
