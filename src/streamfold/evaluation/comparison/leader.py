"""Follows the model that has been better of late, for `serve = "leader"`.

After each period, every other model's evidence against the leader grows by λS - ψ(λ)V, as in
`anytime`, and is never let below 0. That is Page's CUSUM (1954): it forgets a model's bad past, and
the time until chance alone takes it to a threshold grows as the exponential of that threshold.
"""

import math

import msgspec
import numpy as np

from streamfold.compiled import kernel
from streamfold.evaluation.comparison.anytime import psi
from streamfold.evaluation.comparison.paired_losses import ACCURACY, BRIER, Periods
from streamfold.evaluation.metrics.prediction_log import TESTED
from streamfold.schemas.arrays import Flags, Floats, Longs, State
from streamfold.schemas.reports import Leader, Switch

# The least needs a challenger to win about 53% of the samples on which the two disagree.
_BETS = (0.1, 0.25, 0.5, 0.8)
# Learning curves cross again and again by less accuracy than this, which is not worth a switch.
_LEAST_LEAD = 0.005
_ODDS = 100_000
_SWITCHES_LISTED = 50


class LeaderTracker:
    def __init__(self, specs: tuple[str, ...]) -> None:
        self._specs = specs
        self.leader = Leader(model=specs[0], switch_count=0, switches=[])
        self._evidence = np.zeros((len(specs), len(_BETS)))

    def restart(self) -> None:
        self._evidence[:] = 0

    def follow(self, periods: Periods, by_brier: Flags) -> list[tuple[int, Leader]]:
        """Return the leader from row 0 of the block on, and from each row where it changes."""
        first, chosen = self._specs.index(self.leader.model), np.empty_like(periods.ends)
        threshold = math.log(_ODDS * max(len(self._specs) - 1, 1))
        _follow(periods.sums, by_brier, self._evidence, threshold, first, chosen)
        leaders = [(0, self.leader)]
        for period in np.flatnonzero(np.diff(chosen, prepend=first)):
            switch = Switch(
                sample=int(periods.samples[period]) + 1,
                model=self._specs[chosen[period]],
                previous=self.leader.model,
                metric="brier" if by_brier[period] else "accuracy",
            )
            self.leader = Leader(
                model=switch.model,
                switch_count=self.leader.switch_count + 1,
                switches=[*self.leader.switches, switch][-_SWITCHES_LISTED:],
            )
            leaders.append((int(periods.ends[period]), self.leader))
        return leaders

    def state(self) -> State:
        evidence = dict(zip(self._specs, self._evidence, strict=True))
        return {"leader": msgspec.to_builtins(self.leader), "evidence": evidence}

    def restore(self, state: State) -> None:
        """If the leader has been dropped from the job, the first model takes its place."""
        self.leader = msgspec.convert(state["leader"], Leader)
        if self.leader.model not in self._specs:
            self.leader.model = self._specs[0]
            return
        for spec, evidence in zip(self._specs, self._evidence, strict=True):
            evidence[:] = state["evidence"].get(spec, 0.0)


@kernel
def _follow(
    sums: Floats, by_brier: Flags, evidence: Floats, threshold: float, leader: int, chosen: Longs
) -> None:
    for period in range(len(sums)):
        column = BRIER if by_brier[period] else ACCURACY
        best, most = leader, threshold
        for model in range(len(evidence)):
            if model == leader:
                continue
            pair = sums[period, model, leader]
            lead = pair[column] - (0.0 if by_brier[period] else _LEAST_LEAD * pair[TESTED])
            for index, bet in enumerate(_BETS):
                gain = bet * lead - psi(bet) * pair[column + 1]
                evidence[model, index] = max(0.0, evidence[model, index] + gain)
                if evidence[model, index] > most:
                    best, most = model, evidence[model, index]
        if best != leader:
            for model, index in np.ndindex(evidence.shape):
                evidence[model, index] = 0.0
        chosen[period] = leader = best
