"""Times River on rows in memory. It runs in an environment of its own, without Streamfold.

Each line of standard input is a request in JSON, and is answered by one line.
"""

import gc
import json
import math
import sys
import time
from functools import lru_cache

import numpy as np
from river import (
    compose,
    drift,
    ensemble,
    forest,
    linear_model,
    multiclass,
    naive_bayes,
    neighbors,
    optim,
    preprocessing,
    tree,
)

CELLS_AT_ONCE = 200_000


def build(model, nominal, classes):
    """River's nearest counterpart, with Streamfold's defaults where River has the option."""
    kinds = {"nominal_attributes": nominal or None}
    vfdt = tree.HoeffdingTreeClassifier(**kinds)
    detectors = {
        "drift_detector": drift.ADWIN(delta=0.001),
        "warning_detector": drift.ADWIN(delta=0.01),
    }

    def scaled(final):
        numbers = preprocessing.StandardScaler()
        if not nominal:
            return numbers | final
        categories = compose.Select(*nominal) | preprocessing.OneHotEncoder(drop_zeros=True)
        return ((compose.Discard(*nominal) | numbers) + categories) | final

    def svm():
        binary = linear_model.LogisticRegression(optim.SGD(0.02), optim.losses.Hinge())
        return binary if classes == 2 else multiclass.OneVsRestClassifier(binary)

    logistic = linear_model.LogisticRegression if classes == 2 else linear_model.SoftmaxRegression
    return {
        # A tree that never splits is River's fastest Naive Bayes, and its only one for mixed types.
        "naive-bayes": lambda: tree.HoeffdingTreeClassifier(10**9, leaf_prediction="nb", **kinds),
        "hoeffding-tree": lambda: vfdt,
        "hat": lambda: tree.HoeffdingAdaptiveTreeClassifier(seed=1, **kinds),
        "efdt": lambda: tree.ExtremelyFastDecisionTreeClassifier(**kinds),
        "bagging": lambda: ensemble.BaggingClassifier(vfdt, seed=1),
        "adwin-bagging": lambda: ensemble.ADWINBaggingClassifier(vfdt, seed=1),
        "leveraging-bagging": lambda: ensemble.LeveragingBaggingClassifier(vfdt, seed=1),
        "boosting": lambda: ensemble.AdaBoostClassifier(vfdt, seed=1),
        "arf": lambda: forest.ARFClassifier(max_features=0.6, seed=1, **detectors, **kinds),
        "srp": lambda: ensemble.SRPClassifier(
            tree.HoeffdingTreeClassifier(50, delta=0.01, **kinds), seed=1
        ),
        "multinomial-nb": naive_bayes.MultinomialNB,
        "logistic": lambda: scaled(logistic(optim.SGD(0.02))),
        "svm": lambda: scaled(svm()),
        "knn": lambda: scaled(neighbors.KNNClassifier(10, neighbors.LazySearch(1000))),
    }[model]()


@lru_cache(maxsize=16)
def samples(file, categories, sparse, start):
    """A run of rows as River takes them. Making these is not timed."""
    table = np.memmap(file, "<f8", "r").reshape(-1, len(categories))
    names = [f"x{column}" for column in range(len(categories) - 1)]
    return [
        (
            {
                name: str(int(value)) if count else value
                for name, count, value in zip(names, categories, row, strict=False)
                if not (math.isnan(value) or (sparse and value == 0))
            },
            bool(row[-1]) if categories[-1] == 2 else int(row[-1]),
        )
        for row in table[start : start + CELLS_AT_ONCE // len(categories)].tolist()
    ]


def one_pass(file, categories, model, cap):
    nominal = [f"x{column}" for column, count in enumerate(categories[:-1]) if count]
    learner = build(model, nominal, categories[-1])
    rows, right, seconds = 0, 0, 0.0
    while seconds < cap and (run := samples(file, categories, model == "multinomial-nb", rows)):
        gc.freeze()
        for first in range(0, len(run), 50):
            part = run[first : first + 50]
            start = time.perf_counter()
            for features, label in part:
                right += learner.predict_one(features) == label
                learner.learn_one(features, label)
            seconds += time.perf_counter() - start
            rows += len(part)
            if seconds >= cap:
                break
    return {"rows": rows, "seconds": seconds, "accuracy": right / rows}


def best_pass(file, categories, model, cap):
    passes = [one_pass(file, tuple(categories), model, cap)]
    while len(passes) < 3 and passes[0]["seconds"] * (len(passes) + 1) < min(cap, 1):
        passes.append(one_pass(file, tuple(categories), model, cap))
    return max(passes, key=lambda found: found["rows"] / found["seconds"])


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(best_pass(**json.loads(line))), flush=True)
