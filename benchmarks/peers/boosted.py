"""LightGBM as teams run it on a stream: fitted anew from time to time on the latest labels."""

from itertools import pairwise

import lightgbm
import numpy as np

REFITS = 50
ROWS = 300_000
_SETTINGS = {"lambda_l2": 1, "num_threads": 1, "verbose": -1, "deterministic": True}


def probabilities(data, delay):
    """[rows, classes]. Rows before the first fit get zeros."""
    features, labels = data.table[:, :-1], data.table[:, -1].astype(int)
    nominal = [column for column, count in enumerate(data.categories[:-1]) if count]
    result = np.zeros((len(labels), data.categories[-1]))
    for start, stop in pairwise(np.linspace(0, len(labels), REFITS + 1).astype(int)):
        known = slice(max(start - delay - ROWS, 0), max(start - delay, 0))
        classes, coded = np.unique(labels[known], return_inverse=True)
        if len(classes) < 2:
            result[start:stop, classes] = 1.0
            continue
        many = {"objective": "multiclass", "num_class": len(classes)}
        settings = _SETTINGS | (many if len(classes) > 2 else {"objective": "binary"})
        rows = lightgbm.Dataset(features[known], coded, categorical_feature=nominal)
        answer = lightgbm.train(settings, rows).predict(features[start:stop], num_threads=1)
        result[start:stop, classes] = answer if answer.ndim == 2 else np.c_[1 - answer, answer]
    return result
