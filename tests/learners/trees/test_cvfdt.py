import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfold.learners.base import Names
from streamfold.learners.trees.cvfdt.bins import ABSENT, BINS, EDGES
from streamfold.learners.trees.cvfdt.node_counts import WEIGHT
from streamfold.learners.trees.cvfdt.tree import ROOT
from streamfold.learners.trees.nodes import LEAF, THRESHOLD
from tests.learners.harness import Driver, accuracy, stream

EAGER = "cvfdt:window=700,check=100,test=80,grace=20,delta=0.2,tie=0.15"


def changing_stream(seed, rows=4000):
    """The concept changes every 400 rows, and a number and the second category wander."""
    rng = np.random.default_rng(seed)
    numbers = rng.random((rows, 3))
    categories = np.c_[rng.integers(0, 3, rows), rng.integers(0, 40, rows) + np.arange(rows) // 30]
    tests = np.c_[numbers > 0.5, categories[:, 0] == 1].astype(int)
    first, second = rng.integers(0, 4, (2, rows // 400)).repeat(400, axis=1)
    label = tests[range(rows), first] * (1 + tests[range(rows), second])
    numbers[:, 0] += np.arange(rows) // 1500
    numbers[rng.random(numbers.shape) < 0.05] = np.nan
    categories[rng.random(categories.shape) < 0.05] = -1
    return stream(label, numbers, categories).having(weight=rng.choice([0.25, 1, 1, 2], rows))


def bins_of(rows, edges, usage):
    columns = []
    for values, row in zip(rows.numbers.T, edges, strict=False):
        columns.append(np.where(np.isnan(values), ABSENT, np.searchsorted(row, values)))
    for feature, codes in enumerate(rows.categories.T, len(columns)):
        own = codes[:, None] == edges[feature, :EDGES]
        own &= rows.sample[:, None] > usage["first"][feature]
        columns.append(np.select([codes < 0, own.any(axis=1)], [ABSENT, own.argmax(axis=1)], EDGES))
    return np.transpose(columns)


def branches_of(node, rows):
    if node["kind"] == THRESHOLD:
        values = rows.numbers[:, node["feature"]]
        return np.where(np.isnan(values), node["fallback"], values > node["value"])
    codes = rows.categories[:, node["feature"]]
    return np.where(codes < 0, node["fallback"], codes != node["value"])


def check_counts(tree, index, rows, bins, reached, visited):
    """Compare a subtree with a recount of the window, and return its root's counts."""
    visited.append(index)
    node, history = tree.nodes[index], tree.history[index]
    if history["alternate"]:
        check_counts(tree, history["alternate"], rows, bins, reached, visited)
    counts = tree.counts[index].copy()
    assert history["weight"] == counts[:, WEIGHT].sum()
    if node["kind"] != LEAF:
        for branch in (0, 1):
            below = reached & (branches_of(node, rows) == branch)
            counts += check_counts(tree, node["children"] + branch, rows, bins, below, visited)

    learnt = reached & (rows.sample > history["born"])
    for label, row in enumerate(counts):
        chosen = learnt & (rows.label == label)
        weights, features = rows.weight[chosen], bins.shape[1]
        histograms = [np.bincount(column, weights, BINS) for column in bins[chosen].T]
        np.testing.assert_array_equal(row[: features * BINS], np.ravel(histograms))
        ranks = np.arange(ABSENT) ** np.c_[0:3]
        moments = ranks @ np.transpose(histograms)[:ABSENT, :3]
        np.testing.assert_array_equal(row[features * BINS :].reshape(4, 4)[:3, :3], moments)
        assert row[WEIGHT] == weights.sum()
    return counts


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 10_000), block=st.integers(150, 450))
def test_every_nodes_counts_equal_a_recount_of_the_window_since_it_was_made(seed, block):
    rows = changing_stream(seed)
    driver = Driver(EAGER, rows)
    alternates = 0
    for start in range(0, len(rows), block):
        driver.run(rows[start : start + block])
        tree, window = driver.members[0].tree, rows[: start + block][-700:]
        visited = []
        everything = np.ones(len(window), bool)
        check_counts(
            tree, ROOT, window, bins_of(window, tree.edges, tree.usage), everything, visited
        )
        assert len(set(visited)) == len(visited) == driver.members[0].size().nodes
        alternates += tree.progress["alternates"][0]
    assert alternates > 0
    assert driver.drifts


def test_a_stale_root_is_replaced():
    numbers = np.random.default_rng(0).random((40_000, 3))
    rows = stream(np.r_[numbers[:20_000, 0], numbers[20_000:, 1]] > 0.5, numbers)
    names = Names(("a", "b", "c"), (), [], ["no", "yes"])
    driver = Driver("cvfdt", rows)
    driver.run(rows[:20_000])
    assert driver.members[0].rules(names)[0].startswith("IF a <= 0.")
    assert not driver.drifts
    votes = driver.run(rows[20_000:])
    assert driver.members[0].rules(names)[0].startswith("IF b <= 0.")
    assert driver.drifts
    assert accuracy(votes[-2000:], rows.label[-2000:]) > 0.95


def test_the_tree_stays_small_when_the_stream_moves_on():
    rng = np.random.default_rng(0)
    numbers = np.c_[np.arange(200_000), rng.random(200_000)]
    rows = stream(numbers[:, 0] // 300 % 2, numbers)
    driver = Driver("cvfdt:window=2000,check=500,grace=50", rows)
    sizes = []
    for start in range(0, len(rows), 10_000):
        driver.run(rows[start : start + 10_000])
        sizes.append(driver.members[0].size().nodes)
    assert 1 < max(sizes[10:]) <= 2 * max(sizes[:10])


def test_many_classes_stay_within_the_share_of_memory():
    rows = changing_stream(0)
    rows.label[2000::5] = np.arange(400)
    driver = Driver(EAGER, rows, memory=1 << 21)
    votes = driver.run(rows, block=500)
    assert (
        sum(part.nbytes for part in (*driver.members[0].tree, *driver.members[0].window)) < 1 << 21
    )
    np.testing.assert_array_equal(votes, Driver(EAGER, rows, memory=1 << 21).run(rows))
    assert accuracy(votes[-1000:], rows.label[-1000:]) > 0.3
