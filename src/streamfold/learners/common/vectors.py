"""Arithmetic on contiguous arrays whose length is a whole number of lanes."""

from streamfold.compiled import inline
from streamfold.compiled.simd import LANES, lane_sum, load, store, wide
from streamfold.schemas.arrays import Floats


@inline
def padded(length: int) -> int:
    return -(-length // LANES) * LANES


@inline
def dot(left: Floats, right: Floats) -> float:
    sums = wide(0.0)
    for start in range(0, len(left), LANES):
        sums += load(left, start) * load(right, start)
    return float(lane_sum(sums))


@inline
def add_scaled(target: Floats, source: Floats, factor: float) -> None:
    for start in range(0, len(target), LANES):
        store(target, start, load(target, start) + load(source, start) * factor)
