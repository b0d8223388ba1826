"""Operating points and calibration, read from a class's curve at fixed thresholds.

Both take [3, THRESHOLDS]: from each threshold up, the positives, the negatives, and the sum of the
probabilities that they were given.
"""

import numpy as np

from streamfold.evaluation.metrics.score_table import nullable
from streamfold.schemas.arrays import Floats
from streamfold.schemas.reports import Calibration, OperatingPoints

# Descending, as a curve's vertices are. The last takes in every sample.
THRESHOLDS = np.array([999, 995, 990, 980, *range(950, 0, -50), 30, 20, 10, 5, 2, 1, 0]) / 1000
_BIN_EDGES = np.flatnonzero(
    np.isin(THRESHOLDS, np.array([990, 950, *range(900, 0, -100), 50, 10, 0]) / 1000)
)


@np.errstate(invalid="ignore")
def operating_points(above: Floats) -> OperatingPoints:
    true, flagged = above[0], above[0] + above[1]
    shares = np.array([true / flagged, true / true[-1], flagged / flagged[-1]])
    precision, recall, share = nullable(shares[:, -2::-1].round(6))
    return OperatingPoints(
        threshold=THRESHOLDS[-2::-1].tolist(), precision=precision, recall=recall, flagged=share
    )


def calibration(above: Floats) -> Calibration:
    bins = above[:, _BIN_EDGES]
    bins[:, 1:] -= bins[:, :-1].copy()
    true, false, probability = bins[:, bins[0] + bins[1] > 0][:, ::-1]
    return Calibration(
        probability=(probability / (true + false)).clip(0, 1).round(6).tolist(),
        observed=(true / (true + false)).round(6).tolist(),
        samples=(true + false).astype(np.int64).tolist(),
    )
