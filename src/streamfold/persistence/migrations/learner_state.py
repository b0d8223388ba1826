"""A learner's state, from format version 1."""

from typing import Any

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
    return {key: _upgrade_nested(part) for key, part in value.items()}
