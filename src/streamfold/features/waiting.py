"""What a sample that waits for its label needs again when the label comes, by its slot."""

import numpy as np
from numpy.typing import NDArray

from streamfold.compiled import kernel, unsigned
from streamfold.schemas import stored
from streamfold.schemas.arrays import Flags, Floats, Ints, Longs, State, grown
from streamfold.schemas.blocks import MISSING
from streamfold.schemas.derived import NO_KEY

_Singles = NDArray[np.float32]
_LARGEST = float(np.finfo(np.float32).max)


class WaitingFeatures:
    """Keeps each waiting sample's keys, its time, and the features derived at its arrival."""

    def __init__(self, key_names: list[str], feature_names: list[str]) -> None:
        self._key_names, self._feature_names = key_names, feature_names
        self._slots = 0
        # The time, then the keys.
        self._keys = np.zeros((0, 1 + len(key_names)), np.int64)
        self._values = np.zeros((0, len(feature_names)), np.float32)
        self.bytes_each = 8 * self._keys.shape[1] + 4 * self._values.shape[1]

    def exchange_keys(self, arrives: Flags, slot: Ints, keys: Longs) -> None:
        """Keep the rows of `keys` whose samples arrive, and fill in the others."""
        self._slots = max(self._slots, int(slot.max(initial=MISSING)) + 1)
        if self._slots > len(self._keys):
            room = self._slots * 5 // 4
            self._keys = grown(self._keys, (room, 0), NO_KEY)
            self._values = grown(self._values, (room, 0), np.nan)
        _exchange_keys(arrives, slot, keys, self._keys)

    def exchange_values(self, arrives: Flags, slot: Ints, values: Floats, first: int) -> None:
        """Round the features from column `first` on to float32. Keep or fill in each row's."""
        _exchange_values(arrives, slot, values, first, self._values)

    def state(self) -> State:
        return {
            "key_names": self._key_names,
            "feature_names": self._feature_names,
            "keys": self._keys[: self._slots],
            "values": self._values[: self._slots],
        }

    def restore(self, state: State) -> None:
        """Keys and features that the state lacks are missing."""
        key_names, names = list(state["key_names"]), list(state["feature_names"])
        keys = stored.array(state, "keys", np.int64, (None, 1 + len(key_names)))
        values = stored.array(state, "values", np.float32, (len(keys), len(names)))
        stored.require(not np.isinf(values).any(), "a waiting sample's feature")
        self._slots = len(keys)
        self._keys = np.full((len(keys), self._keys.shape[1]), NO_KEY, np.int64)
        self._values = np.full((len(keys), self._values.shape[1]), np.nan, np.float32)
        self._keys[:, 0] = keys[:, 0]
        for column, name in enumerate(self._key_names, 1):
            if name in key_names:
                self._keys[:, column] = keys[:, 1 + key_names.index(name)]
        for column, name in enumerate(self._feature_names):
            if name in names:
                self._values[:, column] = values[:, names.index(name)]


@kernel
def _exchange_keys(arrives: Flags, slot: Ints, keys: Longs, kept: Longs) -> None:
    for row in range(len(slot)):
        if slot[row] == MISSING:
            continue
        source, target = keys[row], kept[unsigned(slot[row])]
        if not arrives[row]:
            source, target = target, source
        for column in range(len(source)):
            target[column] = source[column]


@kernel
def _exchange_values(
    arrives: Flags, slot: Ints, values: Floats, first: int, kept: _Singles
) -> None:
    width = kept.shape[1]
    for row in range(len(slot)):
        features = values[row, first : first + width]
        if arrives[row]:
            for column in range(width):
                value = features[column]
                value = _LARGEST if value > _LARGEST else value
                features[column] = np.float32(-_LARGEST if value < -_LARGEST else value)
        if slot[row] == MISSING:
            continue
        waiting = kept[unsigned(slot[row])]
        if arrives[row]:
            for column in range(width):
                waiting[column] = features[column]
        else:
            for column in range(width):
                features[column] = waiting[column]
