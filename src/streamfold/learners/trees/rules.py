"""A tree as IF-THEN rules."""

from collections.abc import Callable

from streamfold.learners.base import Names
from streamfold.learners.trees.nodes import EQUALS, LEAF, THRESHOLD
from streamfold.learners.trees.pool import Record, Records
from streamfold.schemas.arrays import Floats


def tree_rules(
    nodes: Records, root: int, names: Names, class_weights: Callable[[int], Floats]
) -> list[str]:
    """One rule for each leaf that holds any weight, from the first branch to the last."""
    rules = []
    unvisited: list[tuple[int, tuple[str, ...]]] = [(root, ())]
    while unvisited:
        index, conditions = unvisited.pop()
        node = nodes[index]
        if node["kind"] != LEAF:
            for branch in reversed(range(node["branches"])):
                condition = _condition(nodes, node, branch, names)
                unvisited.append((node["children"] + branch, (*conditions, condition)))
        elif (weights := class_weights(index)).any():
            rules.append(
                f"IF {' AND '.join(conditions) or 'true'} THEN {names.classes[weights.argmax()]}"
                f" ({weights.max() / weights.sum():.0%} of {weights.sum():,.0f})"
            )
    return rules


def _condition(nodes: Records, node: Record, branch: int, names: Names) -> str:
    feature = node["feature"]
    if node["kind"] == THRESHOLD:
        return f"{names.numeric[feature]} {'>' if branch else '<='} {node['value']:.12g}"
    name, categories = names.nominal[feature], names.categories[feature]
    if node["kind"] == EQUALS:
        return f"{name} {'!=' if branch else '='} {categories[int(node['value'])]}"
    return f"{name} = {categories[nodes[node['children'] + branch]['category']]}"
