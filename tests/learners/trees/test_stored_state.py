"""An edited state is refused, or else it goes on learning and gives valid votes.

The models are in states that a short saved run does not reach: alternates, lent observers, freed
blocks and full tables.
"""

import os

import numpy as np
import pytest

from streamfold.schemas import codec
from streamfold.schemas.stored import DamagedStateError
from tests.learners.harness import Driver
from tests.learners.trees.streams import drifting_stream

EDITS = 3000 if os.environ.get("STREAMFOLD_LONG") else 40
EAGER = "grace=30,delta=0.1,tie=0.2,memory=0.1"
VALUES = [-(2**31), -1, 0, 1, 2, 3, 5, 8, 33, 1000, 2**31 - 1]


def arrays_of(value):
    if isinstance(value, np.ndarray):
        return [value] * bool(value.size)
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [array for part in parts for array in arrays_of(part)]


def edit(state, rng):
    arrays = arrays_of(state)
    odds = np.sqrt([array.nbytes for array in arrays])
    data = arrays[rng.choice(len(arrays), p=odds / odds.sum())].reshape(-1).view(np.uint8)
    if rng.random() < 0.2 and len(data) >= 8:
        floats = data[: len(data) // 8 * 8].view(np.float64)
        floats[rng.integers(len(floats))] = rng.choice([np.nan, np.inf, -np.inf, -1, 1e300, 1e-320])
        return
    words = data[: len(data) // 4 * 4].view(np.int32)
    # Small whole numbers are indexes and counts.
    small = np.flatnonzero((words > 0) & (words < 1 << 20))
    place = rng.choice(small) if len(small) and rng.random() < 0.7 else rng.integers(len(words))
    words[place] = rng.choice(
        [*VALUES, *rng.choice(words, 4), *words[[place] * 4] + [1, 1, -1, -1]]
    )


@pytest.mark.parametrize(
    "spec",
    [
        "naive-bayes:memory=0.01",
        f"hat:{EAGER},drift=0.2",
        f"efdt:{EAGER},recheck=100,drop_poor=true",
        f"arf:members=1,{EAGER}",
        "cvfdt:window=500,check=100,test=80,grace=20,delta=0.2,tie=0.15",
        "aue:members=1,chunk=100",
        "boosting:members=2,base=(adwin-bagging:members=1)",
    ],
)
def test_an_edited_state_is_refused_or_harmless(spec):
    rng, rows = np.random.default_rng(0), drifting_stream(3000, period=700)
    rows.numbers[rng.random(rows.numbers.shape) < 0.02] = np.nan
    rows = rows.having(
        label=rows.label + 2 * (rows.categories[:, 0] % 3),
        categories=np.c_[rows.categories, np.arange(3000) // 9],
    )
    driver, refused = Driver(spec, rows), 0
    driver.run(rows[:2500])
    (saved,) = driver.save()
    for _ in range(EDITS):
        edit(state := codec.decode(saved, dict), rng)
        try:
            driver.load([codec.encode(state)])
        except DamagedStateError:
            refused += 1
            continue
        votes = driver.run(rows[2500:])
        assert ((votes >= 0) & (votes <= 1.00001)).all()
    assert 0 < refused < EDITS
