"""Lanes, the functions built on them, and the kernel cache."""

import os
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from scipy import stats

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


KERNEL = """
from streamfold.compiled import kernel
from callee import Pair, scaled

@kernel
def run(pair):
    return scaled(pair.first)

print(run(Pair(1.0, 10.0)), "loaded" if run.stats.cache_hits else "compiled")
"""
CALLEE = """
from collections import namedtuple
from offset import offset
from streamfold.compiled import inline

Pair = namedtuple("Pair", "first second")
FACTOR = 2.0

@inline
def scaled(value):
    return value * FACTOR + offset()
"""
OFFSET = """
from numba import types
from numba.extending import intrinsic

@intrinsic
def offset(_):
    return types.float64(), lambda context, *_: context.get_constant(types.float64, 0.00)
"""


def test_the_cache_follows_what_a_kernel_reaches_and_not_its_place(tmp_path):
    def outcome(place, old="", new=""):
        (folder := tmp_path / place).mkdir()
        (folder / "caller.py").write_text(KERNEL)
        (folder / "callee.py").write_text(CALLEE.replace(old, new))
        (folder / "offset.py").write_text(OFFSET.replace(old, new))
        return python("import caller", folder, STREAMFOLD_CACHE=str(tmp_path / "cache")).strip()

    assert outcome("first") == "2.0 compiled"
    assert outcome("comment", "@inline", "# A comment.\n@inline") == "2.0 loaded"
    assert outcome("constant", "2.0", "3.0") == "3.0 compiled"
    assert outcome("callee", "* F", "- F") == "-1.0 compiled"
    assert outcome("intrinsic", "0.00", "5.00") == "7.0 compiled"
    assert outcome("fields", "first second", "second first") == "20.0 compiled"


@pytest.mark.parametrize(
    "name",
    [
        "numba.core.caching.FunctionCache._index_key",
        "numba.core.caching.FunctionCache._impl_class",
        "numba.core.caching.CompileResultCacheImpl._locator_classes",
        "numba.core.codegen.JITCodeLibrary._optimize_functions",
        "numba.core.codegen.JITCodeLibrary._optimize_final_module",
        "numba.core.codegen.JITCodeLibrary._finalize_final_module",
        "numba.core.compiler.Compiler.compile_extra",
    ],
)
def test_numba_still_has_the_private_names_that_we_override(name):
    owner, _, attribute = name.rpartition(".")
    assert hasattr(resolve_name(owner), attribute), "update compiled/numba_internals.py"
