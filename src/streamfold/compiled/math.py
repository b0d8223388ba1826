"""log, exp and the normal distribution, for a float or for lanes.

They use only the four operations, so that, unlike the C library's, they vectorise and give the
same bits on every machine.
"""

import math

from streamfold.compiled import inline
from streamfold.compiled.simd import Lanes, maximum, minimum, nearest_power, split_exponent, where

LOG_2 = math.log(2)


@inline
def log(x: Lanes) -> Lanes:
    """For x > 0, to within 1e-9: the series of 2 artanh((m - 1) / (m + 1))."""
    mantissa, exponent = split_exponent(x)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    return exponent * LOG_2 + s * (2.0 + s2 * (2 / 3 + s2 * (2 / 5 + s2 * (2 / 7 + s2 * (2 / 9)))))


@inline
def exp(x: Lanes) -> Lanes:
    """For a float64 x ≤ 0, to within 1e-8 of its value. Below -600 it is 0."""
    bounded = maximum(x, -600.0)
    exponent, power = nearest_power(bounded * (1 / LOG_2))
    r = bounded - exponent * LOG_2
    r2 = r * r
    # Taylor's series, grouped so that its parts are worked out side by side.
    head = (1.0 + r) + r2 * (1 / 2 + r * (1 / 6))
    tail = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    return where(x < -600.0, 0.0, (head + r2 * r2 * tail) * power)


@inline
def normal_cdf(z: Lanes) -> Lanes:
    """Abramowitz and Stegun, formula 26.2.19; within 2e-7."""
    x = minimum(maximum(z, 0.0 - z), 8.0)
    p = 0.0032776263 + x * (0.0000380036 + x * (0.0000488906 + x * 0.0000053830))
    p = 1.0 + x * (0.0498673470 + x * (0.0211410061 + x * p))
    p *= p
    p *= p
    p *= p
    tail = 0.5 / (p * p)
    return where(z < 0.0, tail, 1.0 - tail)
