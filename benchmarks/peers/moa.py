"""MOA, in a JVM of its own for each measurement. It needs `java` and `javac` 17 or later."""

import subprocess
from functools import cache
from pathlib import Path

from benchmarks.measures import WORK, Measure
from streamfold.cluster.local.jars import fetch_jars
from streamfold.cluster.local.java import class_path

_HERE = Path(__file__).parent
# The serial collector keeps MOA to one core. Made to compact fully, it also weighs the model.
_JAVA = ("java", "-XX:+UseSerialGC", "-XX:MarkSweepAlwaysCompactCount=1", "-Xmn48m", "-Xmx8g")

_SGD = "functions.{sgd} -r 0.02 -l 0.00001 -o "
LEARNERS = {
    "naive-bayes": ("bayes.NaiveBayes", "plain"),
    "hoeffding-tree": ("trees.HoeffdingTree", "plain"),
    "hat": ("trees.HoeffdingAdaptiveTree", "plain"),
    "efdt": ("trees.EFDT", "plain"),
    "bagging": ("meta.OzaBag", "plain"),
    "adwin-bagging": ("meta.OzaBagAdwin", "plain"),
    "leveraging-bagging": ("meta.LeveragingBag", "plain"),
    "boosting": ("meta.OzaBoost", "plain"),
    "arf": ("meta.AdaptiveRandomForest -s 10", "plain"),
    "srp": ("meta.StreamingRandomPatches -s 10", "plain"),
    "aue": ("meta.AccuracyUpdatedEnsemble", "plain"),
    "multinomial-nb": ("bayes.NaiveBayesMultinomial", "sparse"),
    "logistic": (_SGD + "LOGLOSS", "scaled"),
    "svm": (_SGD + "HINGE", "scaled"),
    "knn": ("lazy.kNN -k 10 -w 1000", "plain"),
}
STRONGEST = {
    "moa_srp_30": "meta.StreamingRandomPatches -s 30",
    "moa_arf_30": "meta.AdaptiveRandomForest -s 30",
    "moa_sam_knn": "lazy.SAMkNN",
    "moa_sgbt": "meta.StreamingGradientBoostedTrees",
}


@cache
def _class_path():
    jars = fetch_jars(_HERE / "moa.txt", "MOA")
    subprocess.run(["javac", *class_path(jars), "-d", WORK, *_HERE.glob("*.java")], check=True)
    return class_path([*jars, WORK])


def _java(*arguments, options=_JAVA):
    done = subprocess.run([*options, *_class_path(), *arguments], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"MOA failed on {arguments}:\n{done.stderr}")
    return done.stdout


def task(command):
    """Run one of MOA's own tasks, as from its command line."""
    return _java("moa.DoTask", command, options=("java",))


def measure(model, data, cap, warm_up, mode=None):
    learner, usual_mode = LEARNERS[model]
    learner = learner.format(sgd="SGD" if data.categories[-1] == 2 else "SGDMultiClass")
    categories = ",".join(map(str, data.categories))
    limits = (str(warm_up), str(min(cap, 1e9)))
    answer = _java("TimeMoa", data.file, categories, learner, mode or usual_mode, *limits)
    rows, seconds, accuracy, size, warm = answer.split()[-5:]
    return Measure(int(rows), float(seconds), float(accuracy), int(size), warm == "true")


def accuracy(learner, data, delay, cap):
    """On the last nine tenths of the stream. NaN if `cap` seconds of processor time ran out."""
    categories = ",".join(map(str, data.categories))
    answer = _java("ScoreMoa", data.file, categories, STRONGEST[learner], str(delay), str(cap))
    return float(answer.split()[-1])
