"""The history of the entities that one column, or one combination of columns, names."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamfold.features import statistics as stats
from streamfold.features.entities import FIRST_STATISTIC, NO_ROW, EntityTable
from streamfold.features.statistics import UNUSED, Observations, Program, run_program
from streamfold.schemas import stored
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.derived import NO_KEY, Derived

# For each statistic: the accumulator that gives it, and the field that says where it is written.
_ACCUMULATORS = {
    "count": (stats.COUNT, "output"),
    "sum": (stats.SUM, "output"),
    "distinct": (stats.DISTINCT, "output"),
    "mean": (stats.MEAN, "output"),
    "ratio": (stats.MEAN, "ratio_output"),
    "deviation": (stats.MEAN, "deviation_output"),
    "label-rate": (stats.LABEL_RATE, "output"),
}
_CELLS = {stats.MEAN: 2, stats.LABEL_RATE: 2, stats.VARIANCE: 3}


class History:
    """A table of entities, and the program that keeps their statistics."""

    def __init__(self, outputs: Mapping[Derived, int], sources: Mapping[Derived, int]) -> None:
        """Give each feature the column that it is written to and, if it reads one, its source."""
        self._program, self._cell_names = _compile(outputs, sources)
        self.width = FIRST_STATISTIC + len(self._cell_names)

    def start(self, capacity: int, state: State | None = None) -> None:
        """Start empty, or from a state. Statistics that the state lacks start from nothing."""
        cells = np.zeros((0, self.width)) if state is None else self._stored_cells(state)
        self._table = EntityTable(cells, capacity)

    def state(self) -> State:
        return {"names": self._cell_names, "cells": self._table.cells[: self._table.count]}

    def process(self, keys: Longs, events: Observations, is_class: Floats) -> None:
        """Write the features of the arriving samples, and add the events to the history."""
        while True:
            rows = self._table.find_or_add(keys, events.arrives)
            run_program(self._program, self._table.cells, rows, events, is_class)
            if len(rows) == len(keys):
                return
            self._table.make_room()
            keys = keys[len(rows) :]
            events = Observations._make(column[len(rows) :] for column in events)

    def peek(self, keys: Longs, events: Observations, is_class: Floats) -> None:
        """Write the features that each sample would get if it came next. Change nothing."""
        found = self._table.find(keys)
        copies = self._table.cells[found]
        copies[found == NO_ROW] = 0
        rows = np.where(keys == NO_KEY, NO_ROW, np.arange(len(keys)))
        run_program(self._program, copies, rows, events, is_class)

    def _stored_cells(self, state: State) -> Floats:
        names = list(state["names"])
        cells = stored.array(state, "cells", np.float64, (None, FIRST_STATISTIC + len(names)))
        # The first cell is the key, whose bits may be those of a NaN.
        extremes = cells[:, 1:].min(initial=0), cells[:, 1:].max(initial=0)
        stored.require(np.isfinite(extremes).all(), "an entity's history")
        if names == self._cell_names:
            return cells
        moved = np.zeros((len(cells), self.width))
        moved.view(np.int64)[:, :FIRST_STATISTIC] = cells.view(np.int64)[:, :FIRST_STATISTIC]
        for cell, name in enumerate(self._cell_names, FIRST_STATISTIC):
            if name in names:
                moved[:, cell] = cells[:, FIRST_STATISTIC + names.index(name)]
        return moved


def _compile(
    outputs: Mapping[Derived, int], sources: Mapping[Derived, int]
) -> tuple[Program, list[str]]:
    """Lay the features out as accumulators, and name each cell that they keep."""
    decayed = [feature for feature in outputs if feature.statistic in _ACCUMULATORS]
    scales = list(dict.fromkeys((feature.over, feature.in_samples) for feature in decayed))
    # A mean, a ratio and a deviation of one column at one scale share their cells.
    shared: dict[Derived, list[Derived]] = {}
    for feature in decayed:
        is_moment = _ACCUMULATORS[feature.statistic][0] == stats.MEAN
        statistic = "mean" if is_moment else feature.statistic
        owner = Derived(statistic, (), feature.of, feature.over, feature.in_samples, feature.label)
        shared.setdefault(owner, []).append(feature)

    accumulators = np.zeros(len(shared), stats.ACCUMULATOR)
    accumulators[["output", "ratio_output", "deviation_output"]] = UNUSED
    names: list[str] = []
    for item, (owner, features) in zip(accumulators, shared.items(), strict=True):
        item["kind"] = _kind(features)
        item["scale"] = scales.index((owner.over, owner.in_samples))
        item["cell"], item["source"] = FIRST_STATISTIC + len(names), sources.get(features[0], 0)
        for feature in features:
            item[_ACCUMULATORS[feature.statistic][1]] = outputs[feature]
        names += [f"{owner.name} {cell}" for cell in range(_CELLS.get(item["kind"], 1))]

    rates = [((1 if in_samples else 1000) / over, in_samples, 0, 0) for over, in_samples in scales]
    # A distinct count takes a new value as one that was last seen endlessly long ago.
    gaps = [
        (column, feature.in_samples, np.inf if feature.of else np.nan)
        for feature, column in outputs.items()
        if feature.statistic == "since-last"
    ]
    streaks = []
    for feature, column in outputs.items():
        if feature.statistic == "label-streak":
            cell = FIRST_STATISTIC + len(names)
            streaks.append((column, feature.in_samples, cell, sources[feature]))
            names += [f"{feature.name} 0", f"{feature.name} 1"]
    by_label = accumulators["kind"] == stats.LABEL_RATE
    program = Program(
        scales=np.array(rates, stats.SCALE),
        accumulators=accumulators[~by_label],
        label_rates=accumulators[by_label],
        streaks=np.array(streaks, stats.STREAK),
        gaps=np.array(gaps, stats.GAP),
    )
    return program, names


def _kind(features: Sequence[Derived]) -> int:
    if any(feature.statistic == "deviation" for feature in features):
        return stats.VARIANCE
    return _ACCUMULATORS[features[0].statistic][0]
