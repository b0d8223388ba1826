"""A confidence sequence: an interval that may be read after every sample.

Let d in [-1, 1] be one predictor's gain over another on a sample, S the sum of d less its expected
values, and V the sum of d². For any λ in [0, 1), exp(λS - ψ(λ)V) is a supermartingale, with
ψ(λ) = -ln(1 - λ) - λ. So is a mixture over λ, which by Ville's inequality ever reaches 1/α with
probability α at most. That holds under any drift or dependence.

It is the empirical-Bernstein sequence of Choe and Ramdas, "Comparing sequential forecasters",
centred on 0. V is then a plain sum, and does not depend on where blocks end.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel

LEVEL = 0.05

# The mixture has λ = 0.8, 0.8 / √2, ..., which suit a V of up to 10^15.
_MIXED = 48
_NEWTON_STEPS = 4


class Gains(NamedTuple):
    """Sums over the samples that two predictors were both tested on."""

    samples: float
    total: float
    squares: float

    def interval(self, level: float) -> tuple[float, float]:
        """Bound the mean expected gain. The bounds ever miss it with probability `level`."""
        if self.samples == 0:
            return -1.0, 1.0
        margin = _margin(self.squares, math.log(2 / level))
        low, high = (self.total - margin) / self.samples, (self.total + margin) / self.samples
        return max(low, -1.0), min(high, 1.0)


@inline
def psi(bet: float) -> float:
    return -math.log1p(-bet) - bet


@kernel
def _margin(squares: float, threshold: float) -> float:
    """Find the S at which the mixture's logarithm reaches the threshold.

    That logarithm is convex, so Newton's method stays above the root, and every step is valid.
    """
    margin = np.inf
    for index in range(_MIXED):
        bet, cost = _term(index, squares)
        margin = min(margin, (threshold + cost) / bet)
    for _ in range(_NEWTON_STEPS):
        mixture = slope = 0.0
        for index in range(_MIXED):
            bet, cost = _term(index, squares)
            term = math.exp(bet * margin - cost - threshold)
            mixture, slope = mixture + term, slope + bet * term
        margin -= math.log(mixture) * mixture / slope
    return margin


@inline
def _term(index: int, squares: float) -> tuple[float, float]:
    """Return λ, and ψ(λ)V less the logarithm of its weight. The weights add up to under 1."""
    bet = 0.8 * 2.0 ** (-index / 2)
    return bet, psi(bet) * squares - math.log(3 / ((index + 3) * (index + 4)))
