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
_FEWEST_ROWS = 64
_CELLS = 1 << 14
_SORTED_ROWS = 128
_EDGES = 15
# Below each edge and above the last, at each edge, and missing.
_BINS = 2 * _EDGES + 2
_SHOWN = 20
# Scheduled reports get a ranking from this many labels on, and a new one each time they double.
_FIRST_RANKED = 50_000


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

    def renews_within(self, rows: int) -> bool:
        """Tell whether the scheduled ranking could change within this many more rows."""
        return sum(self._seen.tolist()) + rows >= max(_FIRST_RANKED, 2 * self._ranked_at)

    def scheduled_ranking(self) -> dict[str, float]:
        """Return the last ranking, or a new one if many labels have come since."""
        if self.renews_within(0):
            self._ranking, self._ranked_at = self.ranking(), int(self._seen.sum())
        return self._ranking

    def ranking(self) -> dict[str, float]:
        """Score the best features, best first. There are none until two classes have occurred."""
        groups = np.flatnonzero(self._seen).tolist()
        if len(groups) < 2:
            return {}
        most = min(self._rows.shape[1], 2 * _MOST_ROWS // len(groups))
        parts = [self._rows[group, : min(most, self._seen[group])].T for group in groups]
        starts = np.cumsum([0, *(part.shape[1] for part in parts)])
        columns = np.concatenate(parts, axis=1, out=np.empty((len(self._names), starts[-1])))
        ordered = np.sort(columns[:, :: -(-starts[-1] // _SORTED_ROWS)].copy())
        counts, scores = np.empty((len(groups), _BINS)), np.empty(len(columns))
        _score(columns, ordered, starts, self._numeric, counts, scores)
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
            numbers, copy = rows.numbers[row], kept[group, place]
            for column in range(numeric):
                copy[column] = numbers[column]
            for column in range(rows.categories.shape[1]):
                code = rows.categories[row, column]
                copy[numeric + column] = code if code >= 0 else np.nan


@kernel
def _score(
    columns: Floats, ordered: Floats, starts: Longs, numeric: int, counts: Floats, scores: Floats
) -> None:
    """Cut each column at the quantiles of `ordered`. Group g is from starts[g] to starts[g + 1]."""
    for feature in range(len(columns)):
        present, some = 0, ordered[feature]
        for value in some:
            present += value == value
        for group in range(len(starts) - 1):
            values = columns[feature, starts[group] : starts[group + 1]]
            bins = _count(values, some[:present], feature < numeric, counts[group])
        scores[feature] = _uncertainty_coefficient(counts, bins, starts[-1])


@inline
def _count(values: Floats, ordered: Floats, is_numeric: bool, counts: Floats) -> int:
    """Count the values by bin, and return the number of bins.

    A number that is two quantiles gets a bin of its own, as does a category that is one. The other
    categories share a bin, as their codes have no order.
    """
    bins = counted = 0
    for edge in range(1, _EDGES + 1 if len(ordered) else 0):
        bound = ordered[edge * len(ordered) // (_EDGES + 1)]
        if edge > 1 and bound == ordered[(edge - 1) * len(ordered) // (_EDGES + 1)]:
            continue
        lower = equal = 0
        for place in range(len(values)):
            lower += values[place] < bound
            equal += values[place] == bound
        if is_numeric:
            repeats = edge < _EDGES and bound == ordered[(edge + 1) * len(ordered) // (_EDGES + 1)]
            counts[bins] = lower - counted + (0 if repeats else equal)
            bins, counted = bins + 1, lower + equal
            if repeats:
                counts[bins] = equal
                bins += 1
        else:
            counts[bins] = equal
            bins, counted = bins + 1, counted + equal
    missing = 0
    for place in range(len(values)):
        missing += values[place] != values[place]
    counts[bins], counts[bins + 1] = len(values) - missing - counted, missing
    return bins + 2


@inline
def _uncertainty_coefficient(counts: Floats, bins: int, total: int) -> float:
    """Return I(bin; class) / H(class), where each entropy has Miller's correction."""
    by_bin = by_class = joint = 0.0
    for number in range(bins):
        in_bin = 0.0
        for group in range(len(counts)):
            in_bin += counts[group, number]
            joint += _entropy_term(counts[group, number], total)
        by_bin += _entropy_term(in_bin, total)
    for group in range(len(counts)):
        in_class = 0.0
        for number in range(bins):
            in_class += counts[group, number]
        by_class += _entropy_term(in_class, total)
    by_class -= 0.5 / total
    return min(max(by_bin + by_class - joint, 0.0) / by_class, 1.0)


@inline
def _entropy_term(count: float, total: int) -> float:
    return float(0.5 / total - count / total * log(count / total)) if count else 0.0
