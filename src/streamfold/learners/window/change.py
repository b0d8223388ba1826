"""Finding that a model has lost most of its skill, by Page's CUSUM (1954).

A smaller loss is no reason to forget: a long window still serves a stream that only wavers.
"""

from typing import Any

import numpy as np

from streamfold.compiled import inline

CHANGE = np.dtype(
    [
        ("samples", "i8"),  # since the last change
        ("error", "f8"),  # the mean of 1 - p(label)
        ("chance", "f8"),  # the same, going by the classes' shares alone
        ("excess", "f8"),  # summed, since it was last 0
        ("run", "i8"),  # samples since then
    ]
)

_HORIZON, _FEWEST = 3000, 300
# A model counts as skilled if its error is below this share of chance's.
_SKILLED = 0.75
# An error counts where it is above the mean by this share of the way to chance, and by this much.
_SLACK, _LEAST_SLACK = 0.35, 0.1
_THRESHOLD = 25.0


@inline
def has_changed(change: Any, error: float, chance: float) -> bool:
    """Count a sample. After a change, `samples` says how many have come since it began."""
    slack = max(_SLACK * (change.chance - change.error), _LEAST_SLACK)
    armed = change.samples >= _FEWEST and change.error < _SKILLED * change.chance
    change.excess = max(change.excess + error - change.error - slack, 0.0) if armed else 0.0
    change.run = change.run + 1 if change.excess > 0 else 0
    change.samples += 1
    rate = 1.0 / min(change.samples // 4 + 1, _HORIZON)
    change.error += rate * (error - change.error)
    change.chance += rate * (chance - change.chance)
    if not change.excess > _THRESHOLD:
        return False
    change.samples, change.error, change.excess, change.run = change.run, change.chance, 0.0, 0
    return True
