"""The route step's state, from format version 1."""

from streamfold.schemas.arrays import State


def upgrade_memory(memory: State) -> State:
    """Upgrade the fields of a saved model's `RouteMemory`."""
    return memory
