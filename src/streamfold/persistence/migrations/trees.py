"""The state of trees and ensembles, from format version 1."""

from typing import Any

import numpy as np
from numpy.lib.recfunctions import assign_fields_by_name, rename_fields

from streamfold.learners.trees.cvfdt.bins import new_usage
from streamfold.learners.trees.layout import COUNTERS, STATS
from streamfold.learners.trees.pool import Records
from streamfold.schemas.arrays import State


def upgrade_tree(state: State) -> State:
    """Upgrade a dict if it is the state of a tree or an ensemble. Return any other as it is."""
    if "book" in state:
        return _hoeffding_tree(state)
    if "marks" in state:
        tree = _renamed(state, marks="edges")
        return tree | {"usage": new_usage(len(tree["edges"]))}
    if "says" in state:
        return _renamed(state, says="weights")
    return state


def _hoeffding_tree(state: State) -> State:
    tree = _renamed(state, book="counters", life="progress")
    del tree["format"]
    tree["stats"] = _with_new_fields(tree["stats"], STATS)
    tree["counters"] = _with_new_fields(tree["counters"], COUNTERS)
    tree["counters"]["ceiling"] = 0
    # The features' ranges are learnt from here on.
    tree["ranges"] = None
    if "progress" in tree:
        tree["progress"] = rename_fields(
            tree["progress"], {"planted": "newest", "serial": "active"}
        )
    return tree


def _renamed(state: State, **names: str) -> State:
    return {names.get(key, key): value for key, value in state.items()}


def _with_new_fields(records: Records, kind: np.dtype[Any]) -> Records:
    result = np.zeros(len(records), kind)
    assign_fields_by_name(result, records)
    return result
