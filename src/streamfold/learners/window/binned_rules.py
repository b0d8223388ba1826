"""A tree on binned features as IF-THEN rules, with the window's samples counted in its leaves."""

import numpy as np

from streamfold.learners.base import Names
from streamfold.learners.window.binning import BinnedTable, bin_rows, width_of
from streamfold.learners.window.sample_window import Records, SampleWindow, latest, rows_in
from streamfold.schemas.arrays import Flags

_MOST_NAMED = 8


def tree_rules(nodes: Records, table: BinnedTable, window: SampleWindow, names: Names) -> list[str]:
    """Return a rule for each leaf that holds samples. It has one condition for each feature."""
    values, labels, weights = latest(window, rows_in(window))
    bins = np.zeros((len(values), width_of(len(table.edges))), np.uint8)
    bin_rows(table, len(names.numeric), values, bins)
    rules = []
    # A node, its rows, and for each feature tested on the way the bins that lead there.
    unvisited: list[tuple[int, Flags, dict[int, Flags]]] = [(0, weights > 0, {})]
    while unvisited:
        index, rows, allowed = unvisited.pop()
        feature, low, span, child = nodes[index].tolist()
        if not rows.any():
            continue
        if child >= 0:
            right = (np.arange(256) - low) % 256 <= span
            for node, side in (child + 1, right), (child, ~right):
                narrowed = allowed | {feature: side & allowed.get(feature, True)}
                unvisited.append((node, rows & side[bins[:, feature]], narrowed))
            continue
        shares = np.bincount(labels[rows], weights[rows])
        conditions = (_condition(table, names, *test) for test in allowed.items())
        rules.append(
            f"IF {' AND '.join(conditions) or 'true'} THEN {names.classes[shares.argmax()]}"
            f" ({shares.max() / shares.sum():.0%} of {shares.sum():,.0f})"
        )
    return rules


def _condition(table: BinnedTable, names: Names, feature: int, allowed: Flags) -> str:
    edges = table.edges[feature][np.isfinite(table.edges[feature])]
    # Entry i is for the values that reach i of the edges.
    passes = allowed[table.bin_of[feature, : len(edges) + 1]]
    if feature >= len(names.numeric):
        column = feature - len(names.numeric)
        # Bin 0 holds all categories without one of their own, so its side names the others.
        codes = edges[passes[1:] != allowed[0]].astype(int).tolist()
        known = sorted(names.categories[column].get(code, "(forgotten)") for code in codes)
        return _membership(names.nominal[column], known, negated=bool(allowed[0]))
    name, reached = names.numeric[feature], np.flatnonzero(passes)
    if not len(reached):
        return f"{name} is missing"
    tests = [f"{name} >= {edges[reached[0] - 1]:.6g}"] if reached[0] else []
    tests += [f"{name} < {edges[reached[-1]]:.6g}"] if reached[-1] < len(edges) else []
    return " AND ".join(tests) or f"{name} is not missing"


def _membership(name: str, categories: list[str], negated: bool) -> str:
    if len(categories) == 1:
        return f"{name} {'!=' if negated else '='} {categories[0]}"
    more = len(categories) - _MOST_NAMED
    listed = ", ".join(categories[:_MOST_NAMED] + [f"and {more} more"] * (more > 0))
    return f"{name} {'not in' if negated else 'in'} {{{listed}}}"
