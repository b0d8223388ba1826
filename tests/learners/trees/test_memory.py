"""The pools and the memory budget."""

import tracemalloc

import numpy as np
import pytest

from streamfold.learners.catalog import resolve_model
from streamfold.learners.common.adwin import ADWIN
from streamfold.learners.trees.category_counts import TABLE, table_bytes
from streamfold.learners.trees.layout import ACTIVE, CLASS, INACTIVE, LINE
from streamfold.learners.trees.nodes import LEAF, UNUSED
from streamfold.learners.trees.pool import size_class
from streamfold.schemas import codec
from tests.learners.harness import Driver, accuracy, stream
from tests.learners.trees.streams import drifting_stream, mixed_stream


def blocks_of(tree, stats):
    """(first line, bytes) of every block that a node holds."""
    chunks, width = -(-stats["numeric"] // 4), int(stats["width"])
    yield stats["classes"], width * CLASS.itemsize
    yield stats["columns"], chunks * 16
    yield stats["tables"], stats["nominal"] * TABLE.itemsize
    yield stats["detector"], ADWIN.itemsize
    for entry in np.frombuffer(tree.heap[stats["classes"] :], CLASS, width):
        yield entry["gaussians"], chunks * 128
        yield entry["seen"], chunks * 32
    for table in np.frombuffer(tree.heap[stats["tables"] :], TABLE, stats["nominal"]):
        yield table["block"], table_bytes(int(table["slots"]), width)


def assert_nothing_leaks_or_overlaps(learner):
    tree = learner.tree
    reached = list(range(1, 1 + learner.roots))
    for index in reached:
        node, alternate = tree.nodes[index], tree.stats[index]["alternate"]
        reached += range(node["children"], node["children"] + node["branches"])
        reached += [alternate] if alternate else []
    assert sorted(reached) == np.flatnonzero(tree.nodes["kind"] != UNUSED).tolist()
    assert len(reached) == learner.size().nodes
    owners = np.zeros(len(tree.heap), int)
    for index in reached:
        for first, size in blocks_of(tree, tree.stats[index]):
            if first:
                owners[first : first + size_class(-(-int(size) // LINE))[1]] += 1
    assert owners.max() <= 1
    assert owners.sum() == tree.heap_pool["live"]
    assert not tree.heap[0].any()


def changing_stream():
    """Drifts, missing values, and classes and categories that keep coming."""
    rng, rows = np.random.default_rng(0), drifting_stream(8000, period=2000)
    age = np.arange(len(rows)) / len(rows)
    newcomer = (rng.random(len(rows)) * age**3 * 100).astype(int)
    numbers = np.c_[rows.numbers, rng.random((len(rows), 5))]
    numbers[rng.random(numbers.shape) < 0.02] = np.nan
    label = np.where(rng.random(len(rows)) < 0.05, newcomer, rows.label)
    categories = np.c_[rows.categories, newcomer * 600, np.arange(len(rows))]
    return stream(label, numbers, categories)


@pytest.mark.parametrize("budget", ["memory=32", "memory=0.1", "memory=0.1,drop_poor=true"])
@pytest.mark.parametrize("name", ["hoeffding-tree", "hat", "efdt", "arf", "srp"])
def test_every_block_has_one_owner_and_block_ends_do_not_matter(name, budget):
    rows = changing_stream()
    spec = f"{name}:grace=50,delta=0.01,{budget}" + ",members=2" * (name in ("arf", "srp"))
    whole, cut = Driver(spec, rows), Driver(spec, rows)
    expected = whole.run(rows)
    for start in range(0, len(rows), 2000):
        votes = cut.run(rows[start : start + 2000], block=333)
        np.testing.assert_array_equal(votes, expected[start : start + 2000, : votes.shape[1]])
        assert_nothing_leaks_or_overlaps(cut.members[0])
        cut.load(cut.save())
    assert cut.save() == whole.save()


def test_the_budget_holds_and_the_most_promising_leaves_stay_active():
    rows = mixed_stream(60_000, numeric=40)
    # Leaves that had nothing left to learn start to get things wrong.
    rows.label[40_000:][rows.numbers[40_000:, 0] > 1] = 0
    driver, free = (Driver(f"hoeffding-tree:tie=0.2,memory={mib}", rows) for mib in (0.25, 32))
    votes, was_inactive, woke = [], set(), False
    for start in range(0, len(rows), 500):
        votes.append(driver.run(rows[start : start + 500]))
        assert driver.bytes <= 2**18
        tree = driver.members[0].tree
        woke |= bool(was_inactive & set(np.flatnonzero(tree.stats["status"] == ACTIVE)))
        was_inactive |= set(np.flatnonzero(tree.stats["status"] == INACTIVE))
    leaves = tree.stats[tree.nodes["kind"] == LEAF]
    errors = leaves["weight"] - leaves["top_weight"]
    assert woke
    assert errors[leaves["status"] == ACTIVE].mean() > errors[leaves["status"] == INACTIVE].mean()
    unbounded = accuracy(free.run(rows), rows.label)
    assert free.bytes > 2 * 2**18
    assert accuracy(np.concatenate(votes), rows.label) > unbounded - 0.03


def test_dropping_poor_features_keeps_the_good_ones_and_their_statistics():
    rng = np.random.default_rng(0)
    label, numbers = rng.integers(0, 2, 6000), rng.normal(size=(6000, 30))
    numbers[:, [7, 22]] += 2 * label[:, None]
    numbers[rng.random(numbers.shape) < 0.01] = np.nan
    # A third class appears and sets off a review, when the root has long known its features.
    label[5000::20] = 2
    rows = stream(label, numbers, rng.integers(0, 3, 6000))
    never_splits = "hoeffding-tree:grace=1000000,leaves=bayes"
    driver = Driver(f"{never_splits},memory=0.0067,drop_poor=true", rows)
    good = stream(label, numbers[:, [7, 22]])
    expected = Driver(never_splits, good).run(good)
    np.testing.assert_allclose(driver.run(rows)[5001:], expected[5001:], atol=1e-6)


def test_loading_a_forest_takes_less_than_twice_its_size():
    rows = mixed_stream(5000, numeric=130)
    driver = Driver("arf:tie=0.2", rows)
    driver.run(rows)
    saved = driver.save()
    size = sum(map(len, saved))
    assert size > 10 * 2**20
    tracemalloc.start()
    learners = Driver("arf:tie=0.2", rows).members
    for learner, state in zip(learners, saved, strict=True):
        learner.restore(codec.decode(state, dict))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * size


@pytest.mark.parametrize("spec", ["naive-bayes", "hoeffding-tree:tie=0.3", "hat:tie=0.3", "efdt"])
def test_a_thousand_classes_in_every_leaf_stay_within_the_share(spec):
    rows = mixed_stream(12_000, classes=2, numeric=8)
    rows.label[8000::4] = np.arange(1000)
    driver, votes = Driver(spec, rows, memory=1 << 19), []
    for start in range(0, len(rows), 1000):
        votes.append(driver.run(rows[start : start + 1000]))
        assert driver.bytes <= 1 << 18
        assert_nothing_leaks_or_overlaps(driver.members[0])
        driver.load(driver.save())
    assert accuracy(votes[-1], rows.label[-1000:]) > 0.45


def test_a_nested_ensemble_needs_and_shares_the_sum_of_its_members():
    rows = mixed_stream(100)
    tree, nested = map(resolve_model, ("hoeffding-tree", "aue:members=2,base=(bagging:members=5)"))
    assert nested.least_memory(rows.schema.shape) == 3 * 5 * tree.least_memory(rows.schema.shape)
    (ensemble,) = Driver(nested.spec, rows, memory=15 << 20).members
    assert [part.model.context.memory for part in ensemble.new_member().parts] == [1 << 20] * 5
