"""Which samples come too early to be scored."""

import numpy as np

from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.schemas import stored
from streamfold.schemas.arrays import Bytes, Flags, Floats, State, grown

_NEVER = 1 << 62


class WarmUp:
    """A sample is warm-up if it comes before any label has been learnt, or before a fold that
    tests it has learnt one. No fold is scored on it, so the folds keep the same test samples."""

    def __init__(self, folds: int, roles: int) -> None:
        self._folds = folds
        # For each role, the first sample to come after it had learnt something.
        self._first_warm = np.full(roles, _NEVER)
        self._latest = self.count = 0

    def start_after(self, samples: int, has_learnt: bool) -> None:
        """Go on from a saved model."""
        self._latest = samples
        self._first_warm[:] = 0 if has_learnt else _NEVER

    def rows(
        self, batch: EventBatch, tested: Flags, repeats: Bytes, weights: Floats | None
    ) -> Flags | None:
        """Flag each role's warm-up rows, if there are any. Both arrays are [roles, rows]."""
        before = self._latest
        self._latest += int(np.count_nonzero(batch.arrives))
        if len(batch) == 0 or batch.sample.min() >= self._first_warm.max():
            return None
        trains = repeats > 0 if weights is None else repeats * weights > 0
        for role, row in enumerate(trains.argmax(axis=1).tolist()):
            if self._first_warm[role] == _NEVER and trains[role, row]:
                self._first_warm[role] = before + np.count_nonzero(batch.arrives[: row + 1]) + 1
        # Mostly just the first few rows are in question.
        end = 1 + int(np.flatnonzero(batch.sample < self._first_warm.max()).max(initial=0))
        arrives, tested = batch.arrives[:end], tested[: self._folds, :end]

        # A held-out row that is sent again is predicted by the model as it is now.
        is_sent_again = ~(arrives | batch.reveals[:end])
        places = np.where(is_sent_again, before + np.cumsum(arrives) + 1, batch.sample[:end])
        cold = np.zeros(trains.shape, np.bool_)
        cold[:, :end] = places < self._first_warm[:, None]
        folds = cold[: self._folds, :end]
        folds[:] = (folds & tested).any(axis=0) | folds.all(axis=0)
        self.count += int(np.count_nonzero(folds[0] & arrives))
        return cold

    def state(self) -> State:
        return {"first_warm": self._first_warm, "latest": self._latest, "count": self.count}

    def restore(self, state: State) -> None:
        roles = len(self._first_warm)
        first_warm = stored.array(state, "first_warm", np.int64, (None,), 0, _NEVER)
        self._first_warm = grown(first_warm, (roles,))[:roles].copy()
        self._latest, self.count = stored.integer(state, "latest"), stored.integer(state, "count")
