"""A learner's state, from format version 1."""

from typing import Any

import numpy as np

from streamfold.persistence.migrations.trees import upgrade_tree
from streamfold.schemas.arrays import State


def upgrade_learner(spec: str, state: State) -> State:
    """Upgrade one unit of a model, and the base learners that are nested in it."""
    upgraded: State = _upgrade_nested(state)
    return upgraded


def _upgrade_nested(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_upgrade_nested, value))
    if not isinstance(value, dict):
        return value
    state = {key: _upgrade_nested(part) for key, part in value.items()}
    if "scaler" in state:
        width = len(state["scaler"]["scale"])
        starts = {"bound": np.inf, "lowest": np.inf, "highest": -np.inf}
        state["scaler"] |= {key: np.full(width, start) for key, start in starts.items()}
    # The gradient learners have class weights, and multinomial Naive Bayes has samples.
    if (
        "tokens" in state
        and (by_class := state.get("class_weights", state.get("samples"))) is not None
    ):
        tokens = state.pop("tokens")
        state["vocabulary"] = {
            "tokens": tokens,
            "last_trained": np.zeros_like(tokens),
            "trained": 1,
            "classes": len(by_class),
        }
    return upgrade_tree(state)
