"""Rank the features by their mutual information with the class."""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import inline, kernel, unsigned
from streamfold.compiled.math import log
from streamfold.compiled.random import derive_key, uniform
from streamfold.schemas import stored
from streamfold.schemas.arrays import Flags, Floats, Ints, Longs, State, grown
from streamfold.schemas.features import Schema

# Classes share this many reservoirs, by their codes.
_GROUPS = 8
_MOST_ROWS = 512
_FEWEST_ROWS = 32
_CELLS = 1 << 17
_EDGES = 15
# Below each edge and above the last, at each edge, and missing.
_BINS = 2 * _EDGES + 2
_SHOWN = 20
# The ranking is worked out again each time the labelled samples have grown by this factor.
_RENEW_AFTER = 2


class LabelledRows(NamedTuple):
    numbers: Floats
    categories: Ints
    sample: Longs
    label: Ints
    labelled: Flags  # the rows that count


class FeatureRelevance:
    """Keeps a uniform sample of each class's rows (a reservoir; Vitter, 1985), and scores it.

    A score is the share of the class's entropy that one feature removes, less the share that
    chance would (Miller, 1955). It depends on no model.
    """

    def __init__(self, schema: Schema, seed: int) -> None:
        self._names, self._numeric = [*schema.numeric, *schema.nominal], len(schema.numeric)
        self._key = derive_key(seed, "relevance")
        size = min(_MOST_ROWS, max(_FEWEST_ROWS, _CELLS // max(1, len(self._names))))
        self._rows = np.zeros((0, size, len(self._names)))
        self._seen = np.zeros(_GROUPS, np.int64)
        # For each group, the count at which the next row is kept.
        self._next = np.zeros(_GROUPS, np.int64)
        self._ranking: dict[str, float] = {}
        self._ranked_at = 0

    def add(self, rows: LabelledRows, classes: int) -> None:
        self._rows = grown(self._rows, (min(classes, _GROUPS), 0, 0))
        _sample_rows(rows, self._key, self._seen, self._next, self._rows)

    def scheduled_ranking(self) -> dict[str, float]:
        """Return the last ranking, or a new one if many labels have come since."""
        if (labelled := int(self._seen.sum())) > _RENEW_AFTER * self._ranked_at:
            self._ranking, self._ranked_at = self.ranking(), labelled
        return self._ranking

    def ranking(self) -> dict[str, float]:
        """Score the best features, best first. There are none until two classes have occurred."""
        sizes = np.minimum(self._seen, self._rows.shape[1])
        if np.count_nonzero(sizes) < 2:
            return {}
        parts = [rows[:size] for rows, size in zip(self._rows, sizes, strict=False)]
        columns, scores = np.concatenate(parts).T.copy(), np.empty(len(self._names))
        groups, counts = np.repeat(np.arange(_GROUPS), sizes), np.empty((_BINS, _GROUPS))
        _score(columns, np.sort(columns), groups, self._numeric, counts, np.empty(_EDGES), scores)
        scores = scores.round(3)
        best = np.argsort(-scores, kind="stable")[:_SHOWN]
        return {self._names[feature]: float(scores[feature]) for feature in best}

    def state(self) -> State:
        return {
            "names": self._names,
            "rows": self._rows,
            "seen": self._seen,
            "next": self._next,
            "ranking": self._ranking,
            "ranked_at": self._ranked_at,
        }

    def restore(self, state: State) -> None:
        """Go on from a state, unless columns have been added: then start again."""
        if state["names"] != self._names:
            return
        self._rows = stored.array(state, "rows", np.float64, (None, *self._rows.shape[1:]))
        self._seen = stored.array(state, "seen", np.int64, (_GROUPS,), 0, 2**53)
        self._next = stored.array(state, "next", np.int64, (_GROUPS,))
        stored.require(not self._seen[len(self._rows) :].any(), "the sample of each class")
        self._ranking = {str(name): float(score) for name, score in dict(state["ranking"]).items()}
        self._ranked_at = stored.integer(state, "ranked_at")


@kernel
def _sample_rows(rows: LabelledRows, key: int, seen: Longs, due: Longs, kept: Floats) -> None:
    size, numeric = kept.shape[1], rows.numbers.shape[1]
    for row in range(len(rows.sample)):
        if not rows.labelled[row]:
            continue
        group = unsigned(rows.label[row] & (_GROUPS - 1))
        seen[group] += 1
        if seen[group] >= due[group]:
            count, sample = seen[group], rows.sample[row]
            place = count - 1 if count <= size else int(uniform(key, sample, 0) * size)
            if count >= size:
                # Each row is kept with the chance size / count, so the gap is about geometric.
                gap = log(1 - uniform(key, sample, 1)) / log(1 - size / (count + 1))
                due[group] = count + 1 + int(gap)
            for column in range(numeric):
                kept[group, place, column] = rows.numbers[row, column]
            for column in range(rows.categories.shape[1]):
                code = rows.categories[row, column]
                kept[group, place, numeric + column] = code if code >= 0 else np.nan


@kernel
def _score(
    columns: Floats,
    ordered: Floats,
    groups: Longs,
    numeric: int,
    counts: Floats,
    edges: Floats,
    scores: Floats,
) -> None:
    """Cut each column at its quantiles. A value that is two of them gets a bin of its own."""
    for feature in range(len(columns)):
        present = 0
        for value in ordered[feature]:
            present += value == value
        for edge in range(_EDGES):
            edges[edge] = ordered[feature, (edge + 1) * present // (_EDGES + 1)]
        for cell in range(_BINS * _GROUPS):
            counts[cell // _GROUPS, cell % _GROUPS] = 0.0
        for row in range(len(groups)):
            value, lower, equal = columns[feature, row], 0, 0
            for edge in range(_EDGES):
                lower += edges[edge] < value
                equal += edges[edge] == value
            if value != value:
                bin_number = _BINS - 1
            elif feature < numeric:
                bin_number = 2 * lower + (equal > 1)
            else:
                # Codes have no order, so the categories that are no quantile share one bin.
                bin_number = 2 * lower + 1 if equal else 0
            counts[bin_number, groups[row]] += 1
        scores[feature] = _uncertainty_coefficient(counts, len(groups))


@inline
def _uncertainty_coefficient(counts: Floats, total: int) -> float:
    """Return I(bin; class) / H(class), where each entropy has Miller's correction."""
    by_bin = by_class = joint = 0.0
    for row in range(_BINS):
        in_bin = 0.0
        for count in counts[row]:
            in_bin += count
            joint += _entropy_term(count, total)
        by_bin += _entropy_term(in_bin, total)
    for group in range(_GROUPS):
        in_class = 0.0
        for row in range(_BINS):
            in_class += counts[row, group]
        by_class += _entropy_term(in_class, total)
    by_class -= 0.5 / total
    return min(max(by_bin + by_class - joint, 0.0) / by_class, 1.0)


@inline
def _entropy_term(count: float, total: int) -> float:
    return float(0.5 / total - count / total * log(count / total)) if count else 0.0
