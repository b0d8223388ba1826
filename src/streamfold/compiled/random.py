"""Random draws as pure hashes, so that no generator's state has to survive a crash.

A draw is fixed by a key (see `derive_key`), a sample number and a purpose. Two draws that must be
independent differ in at least one of the three.
"""

import hashlib
import math

import numpy as np

from streamfold.compiled import inline


def derive_key(*parts: int | str) -> int:
    """Mix seeds, a fold, a member or a name into a key that fits an int64."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


@inline
def scramble(bits: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def uniform(key: int, sample: int, purpose: int) -> float:
    """A number in [0, 1)."""
    step = np.uint64(0x9E3779B97F4A7C15)
    stream = scramble(np.uint64(key) + np.uint64(purpose) * step)
    bits = scramble(stream + np.uint64(sample) * step)
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@inline
def below(count: int, key: int, sample: int, purpose: int) -> int:
    """One of 0 to count - 1."""
    return int(uniform(key, sample, purpose) * count)


@inline
def poisson(mean: float, key: int, sample: int, purpose: int) -> int:
    """A Poisson count, by inverting the distribution function. For means up to 700."""
    rest = uniform(key, sample, purpose)
    count, steps, mass = 0, 0, math.exp(-mean)
    while rest >= 0.0 and mass > 0.0:
        # Four steps to a test: a branch on each would be guessed wrong on most draws.
        for _ in range(4):
            rest -= mass
            count += rest >= 0.0
            steps += 1
            mass *= mean / steps
    return count
