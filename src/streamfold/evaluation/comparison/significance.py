"""Tests of whether paired differences could be chance."""

from typing import NamedTuple

import numpy as np
from scipy import special

from streamfold.schemas.arrays import Floats

_UPPER_QUANTILE = 0.975  # of a 95% interval
# Without a limit, a lead that grows steadily would never be significant.
_MOST_CORRELATION = 0.6


class Significance(NamedTuple):
    difference: float
    interval: tuple[float, float]
    p_value: float
    sign_p_value: float | None = None


def wilcoxon(differences: Floats) -> Significance:
    """The signed-rank and sign tests over folds, with Student's interval for the mean."""
    # It takes longer to load than the other tests take to run.
    from scipy import stats

    nonzero = differences[differences != 0]
    fewer = min(np.count_nonzero(nonzero > 0), np.count_nonzero(nonzero < 0))
    sign = min(1.0, 2 * float(special.bdtr(fewer, len(nonzero), 0.5)))
    error = differences.std(ddof=1) / np.sqrt(len(differences))
    student = _student(float(differences.mean()), error, len(differences) - 1)
    p_value = float(stats.wilcoxon(nonzero).pvalue) if len(nonzero) > 1 else 1.0
    return student._replace(p_value=p_value, sign_p_value=sign)


def combined_f(differences: Floats) -> Significance:
    """Alpaydin's combined 5×2 cv F test (1999), on differences [5 groups, 2 folds]."""
    variance = float(differences.var(axis=1, ddof=1).mean())
    # The groups see the same samples, so together they are taken to be no surer than one.
    student = _student(float(differences.mean()), np.sqrt(variance / 2), 5)
    if variance == 0:
        return student
    f = (differences**2).mean() / variance
    return student._replace(p_value=float(special.fdtrc(10, 5, f)))


def block_t(gains: Floats, sizes: Floats) -> Significance:
    """Student's test on the means of consecutive blocks, given each block's sum and size.

    A model that has had a lucky start stays ahead for several blocks. So the variance is widened
    as for a first-order autoregression, by the correlation of neighbouring blocks.
    """
    blocks, difference = len(gains), float(gains.sum() / sizes.sum())
    residuals = (gains - difference * sizes) / sizes.mean()
    squares = float((residuals**2).sum())
    correlation = (residuals[1:] * residuals[:-1]).sum() / squares if squares else 0.0
    # From a few blocks the estimate comes out too low, by about this much.
    correlation = np.clip(correlation + (1 + 3 * correlation) / blocks, 0.0, _MOST_CORRELATION)
    variance = squares / (blocks - 1) / blocks * (1 + correlation) / (1 - correlation)
    return _student(difference, np.sqrt(variance), blocks - 1)


def holm(p_values: list[float]) -> list[float]:
    """Holm's step-down adjustment (1979), in the order given."""
    adjusted, floor = list(p_values), 0.0
    for step, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = floor = min(1.0, max(floor, (len(p_values) - step) * p_values[index]))
    return adjusted


def _student(difference: float, error: float, freedom: int) -> Significance:
    margin = float(special.stdtrit(freedom, _UPPER_QUANTILE) * error)
    p_value = 2 * special.stdtr(freedom, -abs(difference) / error) if error else difference == 0
    return Significance(difference, (difference - margin, difference + margin), float(p_value))
