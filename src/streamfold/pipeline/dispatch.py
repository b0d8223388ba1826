"""The last part of route: turns a tape into blocks in which every role has its events."""

from typing import NamedTuple

import numpy as np

from streamfold.compiled import kernel
from streamfold.evaluation.validation import Holdout
from streamfold.pipeline.dictionary import Dictionary
from streamfold.pipeline.guesses import Guesser
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.tape import Tape
from streamfold.schemas.arrays import Bytes, Flags, Floats, Ints, Longs, State, grown
from streamfold.schemas.blocks import Ledger, RoutedBlock, Rows, Stop

# Blocks are cut so that their features stay in cache and their votes stay small.
_MOST_ROWS = 1 << 15
_FEWEST_ROWS = 64
_MOST_FEATURE_CELLS = 1 << 19
_MOST_VOTE_CELLS = 1 << 22
# With many learners they are shorter still, so that reports and checkpoints are not held up.
_MOST_UNIT_ROWS = 1 << 18
_ROWS_OF_MANY_UNITS = 1 << 12


class _Casting(NamedTuple):
    """Each is [roles, rows]."""

    predict: Flags
    score: Flags
    repeats: Bytes


class Dispatcher:
    def __init__(self, plan: Plan, run: str, lanes: int) -> None:
        self._plan = plan
        self.run = run
        self.lanes = lanes
        self.placement = self._placed({})
        self.guesser = Guesser()
        self._units = sum(model.units * plan.roles_of(model.spec) for model in plan.models)
        self._blocks = 0
        self._trained = np.zeros(plan.roles, np.int64)
        self.classes_seen = 0

    def send(self, tape: Tape, stops: list[Stop], classes: Dictionary) -> list[RoutedBlock]:
        """The stops get their number of classes here, and their rows count from each block."""
        if len(tape) == 0 and not stops:
            return []
        names = classes.names
        most = self._most_rows(len(names))
        pieces = tape.pieces(most)
        stops_in: list[list[Stop]] = [[] for _ in pieces]
        for stop in stops:
            piece = max(stop.row - 1, 0) // most
            stop.row -= piece * most
            stops_in[piece].append(stop)
        return [self._block(*piece, names) for piece in zip(pieces, stops_in, strict=True)]

    def state(self) -> State:
        return {
            "run": self.run,
            "lanes": self.lanes,
            "placement": self.placement,
            "baselines": self.guesser.state(),
            "blocks": self._blocks,
            "trained": self._trained,
            "classes": self.classes_seen,
        }

    def restore(self, state: State) -> None:
        self.run, self.lanes = state["run"], state["lanes"]
        self.placement = self._placed(state["placement"])
        self.guesser.restore(state["baselines"])
        self._blocks, self.classes_seen = state["blocks"], state["classes"]
        self._trained = grown(state["trained"], (self._plan.roles,))[: self._plan.roles]

    def _placed(self, before: dict[str, int]) -> dict[str, int]:
        """Each model starts on the lane after the last one's units, unless it has a place."""
        placement, turn = {}, 0
        for model in self._plan.models:
            placement[model.spec] = before.get(model.spec, turn % self.lanes)
            turn += model.units * self._plan.roles_of(model.spec)
        return placement

    def _most_rows(self, classes: int) -> int:
        plan = self._plan
        features = len(plan.schema.numeric) + len(plan.schema.nominal)
        votes = classes * plan.roles * len(plan.models)
        fitting = min(_MOST_FEATURE_CELLS // max(1, features), _MOST_VOTE_CELLS // max(1, votes))
        brief = max(_ROWS_OF_MANY_UNITS, _MOST_UNIT_ROWS // self._units)
        return max(_FEWEST_ROWS, min(_MOST_ROWS, fitting, brief))

    def _block(self, tape: Tape, stops: list[Stop], classes: list[str]) -> RoutedBlock:
        casting = self._cast(tape)
        # Not even a baseline may learn the held-out set.
        learnt = casting.repeats[0] > 0 if isinstance(self._plan.scheme, Holdout) else tape.reveals
        guesses = self.guesser.guess(tape.label, learnt)
        if tape.slot is not None:
            self.guesser.backdate(guesses, tape.slot, tape.arrives, tape.reveals)
        ledger = Ledger(
            run=self.run,
            classes=classes,
            sample=tape.sample,
            label=tape.label,
            predict=casting.predict,
            score=casting.score,
            slot=tape.slot,
            majority=guesses.majority,
            previous=guesses.previous,
            stops=stops,
            trained_before=self._trained,
            trained=self._count_to_stops(tape.label, casting.repeats, stops),
            ids=tape.ids if self._plan.answers else None,
        )
        self._blocks += 1
        return RoutedBlock(
            number=self._blocks - 1,
            lanes=self.lanes,
            placement=self.placement,
            rows=Rows(tape.numbers, tape.categories, tape.words),
            weights=self._weights(tape, classes),
            repeats=casting.repeats,
            ledger=ledger,
        )

    def _cast(self, tape: Tape) -> _Casting:
        plan = self._plan
        tested, repeats = plan.scheme.roles(plan.role_key, tape.sample)
        casting = _Casting(tested & tape.arrives, tested & tape.reveals, repeats * tape.reveals)
        if plan.scheme.sends_again == "to train":
            casting.repeats[0] = ~(tape.arrives | tape.reveals)
        elif plan.scheme.sends_again == "to test":
            casting.predict[0] = casting.score[0] = ~(tape.arrives | tape.reveals)
        if plan.roles == plan.folds:
            return casting
        return _Casting(
            predict=np.vstack([casting.predict, tape.arrives & plan.answers]),
            score=np.vstack([casting.score, np.zeros_like(tape.arrives)]),
            repeats=np.vstack([casting.repeats, tape.reveals]),
        )

    def _weights(self, tape: Tape, classes: list[str]) -> Floats | None:
        by_name = self._plan.job.class_weight
        if not by_name:
            return tape.weights
        # The last factor is for a missing label.
        weights: Floats = np.array([by_name.get(name, 1.0) for name in classes] + [1.0])[tape.label]
        return weights if tape.weights is None else weights * tape.weights

    def _count_to_stops(self, labels: Ints, repeats: Bytes, stops: list[Stop]) -> Longs:
        ends = np.array([0, *(stop.row for stop in stops), len(labels)])
        trained, classes = np.empty((len(ends), len(repeats)), np.int64), np.empty_like(ends)
        trained[0], classes[0] = self._trained, self.classes_seen
        _count_between(ends, repeats, labels, trained, classes)
        self._trained, self.classes_seen = trained[-1], int(classes[-1])
        for stop, seen in zip(stops, classes[1:-1].tolist(), strict=True):
            stop.classes = seen
        return trained[1:-1]


@kernel
def _count_between(
    ends: Longs, repeats: Bytes, labels: Ints, trained: Longs, classes: Longs
) -> None:
    """Carry the samples that each role has trained on, and the classes seen, from end to end."""
    for stop in range(1, len(ends)):
        for role in range(len(repeats)):
            count, part = 0, repeats[role, ends[stop - 1] : ends[stop]]
            for row in range(len(part)):
                count += part[row] > 0
            trained[stop, role] = trained[stop - 1, role] + count
        seen, part_labels = classes[stop - 1], labels[ends[stop - 1] : ends[stop]]
        for row in range(len(part_labels)):
            seen = max(seen, part_labels[row] + 1)
        classes[stop] = seen
