"""Exponentially decayed statistics of an entity, read before each event and updated after it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel, unsigned
from streamfold.compiled.math import exp
from streamfold.features.entities import (
    LABELLED_SAMPLE,
    LABELLED_TIME,
    LAST_SAMPLE,
    LAST_TIME,
    NO_ROW,
)
from streamfold.schemas.arrays import Flags, Floats, Ints, Longs

# What an accumulator adds up.
COUNT, SUM, DISTINCT, MEAN, VARIANCE, LABEL_RATE = range(6)
UNUSED = -1

SCALE = np.dtype(
    [("rate", "f8"), ("in_samples", "i8"), ("decay", "f8"), ("weight", "f8")], align=True
)
# `cell` is the first of its cells in an entity's row. `source` and the outputs are columns of the
# values. DISTINCT's source is the time since this entity last had this value.
ACCUMULATOR = np.dtype(
    [
        *((name, "i4") for name in ("kind", "output", "ratio_output", "deviation_output")),
        *((name, "u4") for name in ("scale", "cell", "source")),
    ]
)
# The time since the entity's last event. `if_new` is written in its place at the first event.
GAP = np.dtype([("output", "u4"), ("in_samples", "u4"), ("if_new", "f8")])
# The time since the entity's present run of one class began. Its cells are 1 during a run, and
# the run's start. `source` is a column of `is_class`.
STREAK = np.dtype([(name, "u4") for name in ("output", "in_samples", "cell", "source")])


class Program(NamedTuple):
    """What to compute for the entities of one table."""

    scales: NDArray[Any]  # SCALE; `rate` is 1 / time constant, and the last two are scratch
    accumulators: NDArray[Any]  # ACCUMULATOR, updated by events
    label_rates: NDArray[Any]  # ACCUMULATOR, updated by labels; `source` is a column of `is_class`
    streaks: NDArray[Any]  # STREAK
    gaps: NDArray[Any]  # GAP


class Observations(NamedTuple):
    """On each row a sample arrives, or its label enters the history, or both, in that order."""

    arrives: Flags
    feeds: Flags
    sample: Longs
    time: Longs  # milliseconds; on a label's row, the time of its sample
    label: Ints
    values: Floats  # [n, columns]: the numeric features, then the outputs, filled with NaN


@kernel
def run_program(
    program: Program, cells: Floats, rows: Longs, events: Observations, is_class: Floats
) -> None:
    """Write the features of each arriving sample, and update its entity, which is in `rows`."""
    for event in range(len(rows)):
        if rows[event] == NO_ROW:
            continue
        entity = cells[unsigned(rows[event])]
        sample, time = float(events.sample[event]), float(events.time[event])
        if events.arrives[event]:
            _advance(program, entity, sample, time, events.values[event])
            _observe(program, entity, events.values[event])
        if events.feeds[event]:
            _add_label(program, entity, sample, time, is_class[events.label[event]])


@inline
def _advance(program: Program, entity: Floats, sample: float, time: float, values: Floats) -> None:
    """Move the entity's clocks to this event. One that is out of order does not turn them back."""
    known = entity[LAST_SAMPLE] > 0
    samples = max(sample - entity[LAST_SAMPLE], 0.0)
    seconds = max(time - entity[LAST_TIME], 0.0) / 1000
    entity[LAST_TIME] = max(time, entity[LAST_TIME]) if known else time
    entity[LAST_SAMPLE] = sample
    for gap in program.gaps:
        since = samples if gap["in_samples"] else seconds
        values[gap["output"]] = since if known else gap["if_new"]
    for streak in program.streaks:
        start = entity[streak["cell"] + 1]
        length = sample - start if streak["in_samples"] else (time - start) / 1000
        values[streak["output"]] = max(length, 0.0) if entity[streak["cell"]] else 0.0
    for scale in program.scales:
        scale["decay"] = exp(-(samples if scale["in_samples"] else seconds) * scale["rate"])


@inline
def _observe(program: Program, entity: Floats, values: Floats) -> None:
    for item in program.accumulators:
        kind, cell, scale = item["kind"], item["cell"], program.scales[item["scale"]]
        value = 1.0 if kind == COUNT else values[item["source"]]
        if kind >= MEAN:
            _read_moments(item, entity, value, values)
            _add_to_moments(entity, cell, scale["decay"], value, 1.0, kind == VARIANCE)
            continue
        total = entity[cell] * scale["decay"]
        values[unsigned(item["output"])] = total
        if kind == DISTINCT and value == value:
            # The value's weight goes back up to 1.
            value = 1.0 - exp(-value * scale["rate"])
        entity[cell] = total + value if value == value else total
    for item in program.label_rates:
        values[unsigned(item["output"])] = entity[item["cell"] + 1]


@inline
def _read_moments(item: Any, entity: Floats, value: float, values: Floats) -> None:
    weight, mean = entity[item["cell"]], entity[item["cell"] + 1]
    if weight > 0:
        if item["output"] != UNUSED:
            values[unsigned(item["output"])] = mean
        if item["ratio_output"] != UNUSED and mean != 0:
            values[unsigned(item["ratio_output"])] = value / mean
        if item["deviation_output"] != UNUSED:
            values[unsigned(item["deviation_output"])] = np.sqrt(entity[item["cell"] + 2])


@inline
def _add_to_moments(
    entity: Floats, cell: int, decay: float, value: float, weight: float, has_variance: bool
) -> None:
    """Update the total weight, the mean and the variance (West, 1979), in three cells."""
    before = entity[cell] * decay
    if value != value:
        entity[cell] = before
        return
    entity[cell] = total = before + weight
    share, mean = weight / total, entity[cell + 1]
    kept = before / total
    # In this form a huge value leaves no rounding error behind once its weight has gone.
    entity[cell + 1] = kept * mean + share * value if value != mean else mean
    if has_variance:
        entity[cell + 2] = kept * (entity[cell + 2] + share * (value - mean) ** 2)


@inline
def _add_label(
    program: Program, entity: Floats, sample: float, time: float, is_class: Floats
) -> None:
    """A label weighs by the age of its sample, counted from the newest sample with a label."""
    for streak in program.streaks:
        if entity[streak["cell"]] == 0:
            entity[streak["cell"] + 1] = sample if streak["in_samples"] else time
        entity[streak["cell"]] = is_class[streak["source"]]
    if entity[LABELLED_SAMPLE] == 0:
        entity[LABELLED_SAMPLE], entity[LABELLED_TIME] = sample, time
    samples, seconds = sample - entity[LABELLED_SAMPLE], (time - entity[LABELLED_TIME]) / 1000
    entity[LABELLED_SAMPLE] = max(sample, entity[LABELLED_SAMPLE])
    entity[LABELLED_TIME] = max(time, entity[LABELLED_TIME])
    for scale in program.scales:
        ahead = samples if scale["in_samples"] else seconds
        factor = exp(-abs(ahead) * scale["rate"])
        scale["decay"], scale["weight"] = (factor, 1.0) if ahead > 0 else (1.0, factor)
    for item in program.label_rates:
        scale = program.scales[item["scale"]]
        if scale["weight"] > 0:
            hit = is_class[item["source"]]
            _add_to_moments(entity, item["cell"], scale["decay"], hit, scale["weight"], False)
