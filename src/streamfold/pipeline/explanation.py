"""Why a model gave a prediction: Shapley values, estimated by sampling orders of the features.

The method is that of Štrumbelj and Kononenko (2014). Starting from a row with no values, the
features get theirs one by one, and each is credited with the change that it makes to the
predicted class's probability. It needs only predictions, so it suits any model.
"""

import numpy as np

from streamfold.compiled.random import derive_key
from streamfold.features.calendar import CALENDAR_NAMES
from streamfold.pipeline.predictor import Predictor
from streamfold.schemas.arrays import Flags, Floats, Longs
from streamfold.schemas.blocks import MISSING, PackedBlock, Rows, Words
from streamfold.schemas.limits import FEATURES_EXPLAINED
from streamfold.schemas.messages import Effect
from streamfold.schemas.ragged import gather_runs

# Each order is also used in reverse, which cancels much of the noise. Wide rows get fewer orders.
_MOST_ORDERS = 16
_PREDICTIONS = 512
_CELLS_AT_ONCE = 1 << 20


class Explainer:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._schema = schema = predictor.engine.plan.feature_schema
        # The words of all text columns are pooled, so they count as one feature.
        self._names = [
            *schema.numeric,
            *schema.nominal,
            *["+".join(schema.text)][: len(schema.text)],
        ]
        count = len(self._names)
        orders = range(min(max(_PREDICTIONS // max(2 * count, 1), 1), _MOST_ORDERS))
        keys = [[derive_key(order, name) for name in self._names] for order in orders]
        forward = np.argsort(np.argsort(np.array(keys, np.int64), axis=1), axis=1)
        # [orders, features]: the step at which each feature gets its value.
        self._steps: Longs = np.concatenate([forward, count - 1 - forward])

    def explain(self, block: PackedBlock) -> list[list[Effect]]:
        """List, for each row, the features that moved its predicted class's probability most."""
        rows = self._predictor.features(block)
        explanations = []
        for row, predicted in enumerate(self._predictor.decide(rows)[0].tolist()):
            effects = self.shapley_values(rows, row, predicted) if predicted != MISSING else ()
            largest = np.argsort(-np.abs(effects), kind="stable")[:FEATURES_EXPLAINED].tolist()
            explanations.append(
                [
                    Effect(self._names[at], self._value(block, rows, row, at), float(effects[at]))
                    for at in largest
                    if effects[at]
                ]
            )
        return explanations

    def shapley_values(self, rows: Rows, row: int, label: int) -> Floats:
        """They add up to the class's probability, less that for a row with no values."""
        orders, count = self._steps.shape
        order, known = np.divmod(np.arange(orders * (count + 1)), count + 1)
        width = count + int(rows.words.starts[row + 1] - rows.words.starts[row])
        size, parts = max(1, _CELLS_AT_ONCE // max(width, 1)), []
        for start in range(0, len(order), size):
            part = slice(start, start + size)
            present = self._steps[order[part]] < known[part, None]
            parts.append(self._predictor.decide(_masked(rows, row, present))[1][:, label])
        changes = np.diff(np.concatenate(parts).reshape(orders, count + 1))
        values: Floats = np.take_along_axis(changes, self._steps, axis=1).mean(axis=0)
        return values

    def _value(self, block: PackedBlock, rows: Rows, row: int, feature: int) -> float | str | None:
        place = feature - len(self._schema.numeric)
        if place < 0:
            return float(rows.numbers[row, feature])
        if place == len(self._schema.nominal):
            return None
        if place >= len(block.categories):
            statistic = self._schema.nominal[place].partition(":")[0]
            return CALENDAR_NAMES[statistic][int(rows.categories[row, place])]
        column = block.categories[place]
        return column.names[int(column.codes[row])]


def _masked(rows: Rows, row: int, present: Flags) -> Rows:
    """Repeat one row, with the features that are not `present` made missing."""
    numeric, nominal = rows.numbers.shape[1], rows.categories.shape[1]
    first, end = rows.words.starts[row : row + 2]
    lengths = present[:, numeric + nominal :].any(axis=1) * (end - first)
    return Rows(
        np.where(present[:, :numeric], rows.numbers[row], np.nan),
        np.where(present[:, numeric : numeric + nominal], rows.categories[row], np.int32(MISSING)),
        Words(*gather_runs(rows.words.buckets, np.full(len(present), first), lengths)),
    )
