import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from streamfold.errors import StreamfoldError
from streamfold.learners.base import Names
from streamfold.pipeline.plan import Plan
from streamfold.schemas.job import Job
from tests.learners.harness import Driver, accuracy, run, stream

# Quinlan (1986), table 1.
TENNIS = """
Sunny Hot High Weak No; Sunny Hot High Strong No; Overcast Hot High Weak Yes;
Rain Mild High Weak Yes; Rain Cool Normal Weak Yes; Rain Cool Normal Strong No;
Overcast Cool Normal Strong Yes; Sunny Mild High Weak No; Sunny Cool Normal Weak Yes;
Rain Mild Normal Weak Yes; Sunny Mild Normal Strong Yes; Overcast Mild High Strong Yes;
Overcast Hot Normal Weak Yes; Rain Mild High Strong No
"""


def fitted(spec, rows):
    driver = Driver(spec, rows)
    driver.run(rows.having(predict=np.zeros(len(rows), bool)))
    return driver


def votes_of(driver, rows):
    return driver.run(rows.having(weight=np.zeros(len(rows))))


@pytest.mark.parametrize("criterion", ["info-gain", "gain-ratio", "gini"])
def test_play_tennis_gives_the_textbook_tree(criterion):
    table = np.array([row.split() for row in TENNIS.split(";")])
    words, codes = zip(*(np.unique(column, return_inverse=True) for column in table.T), strict=True)
    driver = fitted(f"id3:criterion={criterion}", stream(codes[4], None, np.transpose(codes[:4])))
    categories = [dict(enumerate(column)) for column in words[:4]]
    names = Names((), ("Outlook", "Temperature", "Humidity", "Wind"), categories, words[4])
    assert driver.members[0].rules(names) == [
        "IF Outlook = Overcast THEN Yes (100% of 4)",
        "IF Outlook = Rain AND Wind = Strong THEN No (100% of 2)",
        "IF Outlook = Rain AND Wind = Weak THEN Yes (100% of 3)",
        "IF Outlook = Sunny AND Humidity = High THEN No (100% of 3)",
        "IF Outlook = Sunny AND Humidity = Normal THEN Yes (100% of 2)",
    ]


@pytest.mark.parametrize(("ours", "theirs"), [("info-gain", "entropy"), ("gini", "gini")])
@pytest.mark.parametrize("seed", range(3))
def test_it_grows_the_tree_that_scikit_learn_grows(ours, theirs, seed):
    rng = np.random.default_rng(seed)
    # scikit-learn rounds to float32, and breaks ties at random; shallow trees have none.
    numbers = rng.random((3000, 5)).astype(np.float32)
    label = (numbers[:, :3].sum(axis=1) + rng.normal(0, 0.3, 3000)).clip(0, 2.9).astype(int)
    rows = stream(label, numbers).having(weight=rng.uniform(0.5, 2, 3000))
    oracle = DecisionTreeClassifier(criterion=theirs, max_depth=4)
    oracle.fit(numbers[:2000], label[:2000], rows.weight[:2000])
    votes = votes_of(fitted(f"id3:criterion={ours},depth=4", rows[:2000]), rows[2000:])
    np.testing.assert_allclose(votes, oracle.predict_proba(numbers[2000:]), atol=1e-9)


def test_it_fits_exclusive_or_though_no_first_split_gains():
    rows = stream([0, 1, 1, 0], [0, 0, 1, 1], [0, 1, 0, 1])
    assert accuracy(votes_of(fitted("id3", rows), rows), rows.label) == 1


def test_missing_values_and_new_categories_take_the_heaviest_branch():
    rows = stream([0, 1, 1, 1, 2], None, [0, 3, 3, -1, 5])
    votes = votes_of(fitted("id3", rows), stream([2, 2, 2], None, [-1, 4, 5]))
    assert votes.argmax(axis=1).tolist() == [1, 1, 2]


def test_a_chain_2000_deep_is_learnt_saved_and_printed():
    rows = stream(np.arange(2001) % 2, np.arange(2001))
    driver = fitted("id3:depth=5000", rows)
    driver.load(driver.save())
    assert accuracy(votes_of(driver, rows), rows.label) == 1
    assert len(driver.members[0].rules(Names(("x",), (), [], ["even", "odd"]))) == 2001


def test_codes_may_be_sparse_and_rows_must_fit_in_memory():
    rows = stream([0, 1, 2], None, [5, 2**31 - 1, 70_000_000])
    assert accuracy(votes_of(fitted("id3", rows), rows), rows.label) == 1
    rows = stream(np.arange(5000) % 2, np.arange(5000))
    with pytest.raises(StreamfoldError, match=r"id3 needs .* for 4,999 rows"):
        Driver("id3", rows, memory=1 << 16).run(rows.having(predict=rows.sample == 5000))


def test_a_prediction_rests_on_the_rows_before_it_alone():
    votes = run("id3", stream([0, 1, 1, 0], [1, 2, 2, 2]))
    assert votes.tolist() == [[0, 0], [1, 0], [0, 1], [0, 1]]


def test_a_stream_refuses_it():
    with pytest.raises(StreamfoldError, match="streamfold validate"):
        Plan(Job(source="a.csv", models=("id3",)), stream([0], [1]).schema)
