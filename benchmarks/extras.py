"""The comparisons outside the grid. Each gives rows of what was measured and its result."""

import math
import subprocess
import sys
import time
from functools import partial
from statistics import quantiles

from benchmarks import cvfdt
from benchmarks.datasets import Dataset, moa_stream, source_of
from benchmarks.grid import times
from benchmarks.measures import best_run, run_once
from benchmarks.peers import moa
from streamfold import Classifier

TREE = "hoeffding-tree"
PAIRS = 21


def folds(given, time_river):
    for stream in ("electricity", "rbf_200k"):
        data = Dataset(source_of(stream, given.data))
        peer = moa.measure(TREE, data, math.inf, given.warm_up, mode="folds")
        ours = best_run(TREE, data, patience=1, validation="cross:k=10,test=all", parallelism=2)
        ratio = times(ours.rate / peer.rate) + ("" if peer.warm else "†")
        found = f"{ratio} (accuracy {ours.accuracy:.1%} / {peer.accuracy:.1%})"
        yield (
            f"10 folds of the tree on two cores against EvaluatePrequentialCV, {stream}",
            found,
        )


def cores(given, time_river):
    data = Dataset(source_of("rbf_200k", given.data))
    for spec, validation in (("arf", "prequential"), (TREE, "cross:k=10")):
        run = partial(run_once, spec, data, validation=validation)
        found = _in_turns(partial(run, parallelism=2), partial(run, parallelism=1))
        yield f"Two cores against one, `{spec}`, `{validation}`", found


def process(given, time_river):
    rows = given.file_rows
    path = moa_stream(f"rbf_{rows}", "generators.RandomRBFGenerator -a 10", rows)
    ours = {"ARFF": _whole_run(path), "CSV": _whole_run(_as_csv(path))}
    evaluator = "-e BasicClassificationPerformanceEvaluator -f 1000000"
    peer = _seconds(
        moa.task,
        f"EvaluatePrequential -l trees.HoeffdingTree -s (ArffFileStream -f ({path})) {evaluator}",
    )
    for kind, seconds in ours.items():
        yield (
            f"The whole process, a tree on {rows:,} rows of {kind}, against MOA on ARFF",
            f"{times(peer / seconds)} ({seconds:.1f} s / {peer:.1f} s)",
        )


def learn_one(given, time_river):
    data = Dataset(source_of("agrawal_drift_200k", given.data))
    frame = data.frame.head(50_000).cast(dict.fromkeys(data.kinds["nominal"], str))
    samples = [(row, row.pop(data.names[-1])) for row in frame.to_dicts()]
    for spec in (TREE, "naive-bayes", "arf", "logistic"):
        peer = time_river(spec, data, given.cap)
        rows = min(peer.rows, len(samples))
        seconds = min(_seconds(_one_by_one, Classifier(spec), samples[:rows]) for _ in range(2))
        found = f"{times(rows / seconds / peer.rate)} ({1e6 * seconds / rows:.0f} µs a sample)"
        yield f"`predict_one` and `learn_one` against River, `{spec}`, Agrawal", found


def window(given, time_river):
    data = Dataset(cvfdt.SOURCE)
    found = _in_turns(partial(run_once, "cvfdt", data), partial(run_once, TREE, data))
    yield "`cvfdt` over `hoeffding-tree`, rotating hyperplane", found


def _in_turns(run, other):
    """The ratio of two rates. A shared machine's speed drifts from one second to the next."""
    low, median, high = quantiles(run().rate / other().rate for _ in range(PAIRS))
    return f"{median:.2f}× (quartiles {low:.2f} and {high:.2f})"


def _whole_run(path):
    command = [sys.executable, "-m", "streamfold", "run", path, "--model", TREE, "--json"]
    # The first run compiles, and brings the file into the page cache for both systems.
    return min(_seconds(subprocess.run, command, check=True, capture_output=True) for _ in range(2))


def _as_csv(arff):
    Dataset(str(arff)).frame.write_csv(path := arff.with_suffix(".csv"))
    return path


def _one_by_one(model, samples):
    for features, label in samples:
        model.predict_one(features)
        model.learn_one(features, label)


def _seconds(function, *arguments, **keys):
    start = time.perf_counter()
    function(*arguments, **keys)
    return time.perf_counter() - start


EXTRAS = {
    "folds": folds,
    "cores": cores,
    "process": process,
    "learn-one": learn_one,
    "cvfdt": window,
}
