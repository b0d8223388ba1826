"""Checks on CVFDT's stored tree and window."""

import numpy as np

from streamfold.learners.trees.cvfdt.bins import ABSENT, BINS, EDGES, USAGE
from streamfold.learners.trees.cvfdt.node_counts import row_width
from streamfold.learners.trees.cvfdt.tree import HISTORY, PROGRESS, WindowTree
from streamfold.learners.trees.cvfdt.window import Window
from streamfold.learners.trees.nodes import LEAF, MULTIWAY, NODE
from streamfold.learners.trees.pool import POOL, check_pool, checked_records
from streamfold.learners.trees.stored_tree import MOST_VALUE, MOST_WEIGHT, reachable_nodes
from streamfold.schemas.arrays import State
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.features import Shape
from streamfold.schemas.limits import CLASSES
from streamfold.schemas.stored import array, require


def checked_state(state: State, shape: Shape, length: int) -> tuple[WindowTree, Window]:
    """Return the tree, and the window, which holds at most `length` samples."""
    parts, features = state["tree"], shape.numeric + shape.nominal
    nodes = array(parts, "nodes", NODE, (None,))
    counts = (len(nodes), None, row_width(shape))
    tree = WindowTree(
        nodes=nodes,
        history=array(parts, "history", HISTORY, nodes.shape),
        counts=array(parts, "counts", np.float64, counts, -MOST_WEIGHT, MOST_WEIGHT),
        links=array(parts, "links", np.int32, nodes.shape),
        pool=array(parts, "pool", POOL, (1,)),
        progress=checked_records(parts, "progress", PROGRESS, 1, 0, 2**61),
        edges=array(parts, "edges", np.float64, (features, BINS), -MOST_VALUE),
        usage=array(parts, "usage", USAGE, (features, EDGES)),
    )
    alternates, (trained, classes, alternate_count) = tree.history["alternate"], tree.progress[0]
    reached, *runs = reachable_nodes(nodes, alternates, 1, shape.numeric, shape.nominal)
    check_pool(tree.pool[0], tree.links, *runs)
    kinds = nodes["kind"][reached]
    require(MULTIWAY not in kinds and not alternates[reached[kinds == LEAF]].any(), "a node's kind")
    require(np.count_nonzero(alternates[reached]) == alternate_count, "the number of alternates")
    require(classes <= tree.counts.shape[1] <= CLASSES, "the number of classes")
    require((tree.edges[:, EDGES:] == np.inf).all(), "the last edges")

    parts, rows = state["window"], min(trained, length)
    window = Window(
        numbers=array(parts, "numbers", np.float64, (rows, shape.numeric)),
        categories=array(parts, "categories", np.int32, (rows, shape.nominal), MISSING),
        bins=array(parts, "bins", np.uint8, (rows, features), 0, ABSENT),
        labels=array(parts, "labels", np.int32, (rows,), 0, classes - 1),
        weights=array(parts, "weights", np.float64, (rows,), 0, MOST_WEIGHT),
    )
    require(not (np.abs(window.numbers) > MOST_VALUE).any(), "the window's numbers")
    return tree, window
