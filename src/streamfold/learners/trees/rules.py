"""A tree as IF-THEN rules, with one condition for each feature."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamfold.learners.base import Names
from streamfold.learners.trees.nodes import EQUALS, LEAF, THRESHOLD
from streamfold.learners.trees.pool import Record, Records
from streamfold.schemas.arrays import Floats
from streamfold.schemas.stored import require

_DIGITS = 4


class _Interval(NamedTuple):
    above: str = ""
    at_most: str = ""

    def text(self, name: str) -> str:
        if not self.at_most:
            return f"{name} > {self.above}"
        return f"{self.above} < " * bool(self.above) + f"{name} <= {self.at_most}"


class _Categories(NamedTuple):
    equal: str | None = None
    unequal: tuple[str, ...] = ()
    is_new: bool = False  # it had no branch in a multiway split

    def text(self, name: str) -> str:
        if self.equal is not None:
            return f"{name} = {self.equal}"
        if len(self.unequal) > 1:
            return f"{name} not in {{{', '.join(self.unequal)}}}"
        if self.unequal:
            return f"{name} != {self.unequal[0]}"
        return f"{name} is new" if self.is_new else ""


def tree_rules(
    nodes: Records, root: int, names: Names, class_weights: Callable[[int], Floats]
) -> list[str]:
    """Write a rule for each leaf that holds any weight, from the first branch to the last.

    Branches for categories that have been forgotten are left out, as no sample can take them.
    """
    rules, thresholds = [], _threshold_texts(nodes)
    unvisited: list[tuple[int, dict[str, _Interval | _Categories]]] = [(root, {})]
    while unvisited:
        index, conditions = unvisited.pop()
        node = nodes[index]
        if node["kind"] != LEAF:
            name = (names.numeric if node["kind"] == THRESHOLD else names.nominal)[node["feature"]]
            for branch in reversed(range(node["branches"])):
                before = conditions.get(name)
                merged: _Interval | _Categories | None
                if node["kind"] == THRESHOLD:
                    text = thresholds[node["feature"], node["value"]]
                    above, at_most = before if isinstance(before, _Interval) else _Interval()
                    merged = _Interval(text, at_most) if branch else _Interval(above, text)
                else:
                    before = before if isinstance(before, _Categories) else _Categories()
                    merged = _with_branch(before, nodes, node, branch, names)
                if merged:
                    unvisited.append((node["children"] + branch, conditions | {name: merged}))
        elif (weights := class_weights(index)).any():
            require(weights.argmax() < len(names.classes), "a leaf's class")
            tests = " AND ".join(
                filter(None, (test.text(name) for name, test in conditions.items()))
            )
            rules.append(
                f"IF {tests or 'true'} THEN {names.classes[weights.argmax()]}"
                f" ({weights.max() / weights.sum():.0%} of {weights.sum():,.0f})"
            )
    return rules


def _with_branch(
    before: _Categories, nodes: Records, node: Record, branch: int, names: Names
) -> _Categories | None:
    """Add a test of a nominal feature to the earlier ones. None if no sample can pass it."""
    categories = names.categories[node["feature"]]
    if node["kind"] == EQUALS:
        category = categories.get(int(node["value"]))
        if branch:
            # After a multiway split, this leaf takes the new categories as well as its own.
            equal = None if before.equal == category else before.equal
            unequal = before.unequal + (() if category is None else (category,))
            return _Categories(equal, unequal, before.is_new)
    else:
        category = categories.get(nodes[node["children"] + branch]["category"])
        if category is None and branch == node["fallback"]:
            return _Categories(is_new=True)
    return None if category is None else _Categories(category)


def _threshold_texts(nodes: Records) -> dict[tuple[int, float], str]:
    """Round each (feature, threshold), so that a feature's thresholds stay apart and in order."""
    tests, by_feature = nodes[nodes["kind"] == THRESHOLD], defaultdict(set)
    for feature, value in tests[["feature", "value"]].tolist():
        by_feature[feature].add(value)
    texts = {}
    for feature, values in by_feature.items():
        ordered = [-math.inf, *sorted(values), math.inf]
        for lower, value, higher in zip(ordered, ordered[1:], ordered[2:], strict=False):
            texts[feature, value] = _rounded(value, min(value - lower, higher - value) / 4)
    return texts


def _rounded(value: float, tolerance: float) -> str:
    """Round to few digits, but never so that a whole number changes sides."""
    for digits in range(_DIGITS, 18):
        rounded = float(f"{value:.{digits}g}")
        if abs(rounded - value) <= tolerance and math.floor(rounded) == math.floor(value):
            break
    if rounded and not 1e-6 <= abs(rounded) < 1e15:
        return repr(rounded)
    return np.format_float_positional(rounded, trim="-")
