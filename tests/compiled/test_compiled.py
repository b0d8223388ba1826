"""Lanes, the functions built on them, and the kernel cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import stats

import streamfold
from streamfold.compiled import kernel
from streamfold.compiled.math import exp, log, normal_cdf
from streamfold.compiled.random import poisson
from streamfold.compiled.simd import LANES, lane, load, narrow, store
from tests.learners.harness import run
from tests.learners.trees.streams import mixed_stream

ROOT = Path(__file__).parents[2]


@kernel
def tabulate(positive, negative, logs, exps, cdfs, narrow_cdfs):
    for at in range(0, len(positive), LANES):
        store(logs, at, log(load(positive, at)))
        store(exps, at, exp(load(negative, at)))
    for at in range(len(negative)):
        cdfs[at] = normal_cdf(negative[at] / 50 + 6)
        narrow_cdfs[at] = lane(normal_cdf(narrow(negative[at] / 50 + 6)), 7)


def test_log_exp_and_the_normal_distribution_are_as_close_as_they_claim():
    positive, negative = np.geomspace(1e-300, 1e300, 40_000), np.linspace(-600, 0, 40_000)
    logs, exps, cdfs, narrow_cdfs = np.zeros((4, 40_000))
    tabulate(positive, negative, logs, exps, cdfs, narrow_cdfs)
    np.testing.assert_allclose(logs, np.log(positive), rtol=0, atol=1e-9)
    np.testing.assert_allclose(exps, np.exp(negative), rtol=1e-8)
    np.testing.assert_allclose(cdfs, stats.norm.cdf(negative / 50 + 6), rtol=0, atol=2e-7)
    # Raising to the 16th power multiplies single precision's rounding error by 16.
    np.testing.assert_allclose(narrow_cdfs, cdfs, rtol=0, atol=2e-6)


def test_poisson_draws_have_the_poisson_distribution():
    for mean in (0.3, 1.0, 6.0):
        with np.errstate(over="ignore"):
            counts = np.array([poisson(mean, 7, sample, 0) for sample in range(4000)])
        shares = [(counts <= count).mean() for count in range(15)]
        np.testing.assert_allclose(shares, stats.poisson.cdf(range(15), mean), atol=0.025)


def python(code, cwd=ROOT, **environment):
    command = [sys.executable, "-c", code]
    options = {"env": os.environ | environment, "capture_output": True, "text": True}
    return subprocess.run(command, cwd=cwd, check=True, **options).stdout


def test_a_processor_without_vector_extensions_gives_the_same_bits(tmp_path):
    code = f"""
import numpy as np
from tests.learners.harness import run
from tests.learners.trees.streams import mixed_stream
votes = run("hoeffding-tree:delta=0.1", mixed_stream(missing=0.02))
np.save({str(tmp_path / "votes.npy")!r}, votes)
"""
    python(code, NUMBA_CPU_NAME="generic", STREAMFOLD_CACHE=str(tmp_path))
    expected = run("hoeffding-tree:delta=0.1", mixed_stream(missing=0.02))
    np.testing.assert_array_equal(np.load(tmp_path / "votes.npy"), expected)


def test_the_cache_follows_the_sources_and_not_their_place(tmp_path):
    code = """
import numpy as np
from streamfold.learners.ensembles.weights import _resample
_resample(1.0, 1, np.arange(3), np.ones(3), np.ones(3))
print("loaded" if _resample.stats.cache_hits else "compiled")
"""

    def outcome(place, edit=""):
        copy = shutil.copytree(Path(streamfold.__file__).parent, tmp_path / place / "streamfold")
        with (copy / "compiled" / "random.py").open("a") as callee:
            callee.write(edit)
        return python(code, copy.parent, STREAMFOLD_CACHE=str(tmp_path / "cache")).strip()

    assert outcome("first") == "compiled"
    assert outcome("second") == "loaded"
    assert outcome("third", edit="# changed\n") == "compiled"
