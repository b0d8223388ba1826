"""What every stack does: it runs its members, and trains the combiner on their votes."""

from abc import abstractmethod
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar, cast

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel, signed
from streamfold.compiled.random import derive_key
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext, Names, slice_events
from streamfold.learners.catalog import Model, resolve_model
from streamfold.learners.common.row_voter import VotesOnRows
from streamfold.learners.group import sum_votes, total_size
from streamfold.learners.stack.combiner import (
    Combiner,
    combine,
    combiner_state,
    new_combiner,
    restore_combiner,
    step,
    take_votes,
    with_room,
)
from streamfold.learners.stack.one_row import RowPredictor
from streamfold.learners.stack.waiting_votes import (
    FREE,
    Waiting,
    laid_out,
    may_take,
    most_places,
    no_waiting,
    place_bytes,
    restored_waiting,
    waiting_state,
)
from streamfold.schemas import limits, stored
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import Events, Rows, Words
from streamfold.schemas.features import Shape
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options

# Added to a probability before its logarithm is taken, so that no one member can rule a class out.
FLOOR = 0.01
BLEND = "recent best"
# A longer block is run in parts, so that each member's votes stay this few.
_MOST_VOTE_CELLS = 1 << 18

member_model = cache(resolve_model)


class StackMember(NamedTuple):
    name: str
    model: Model
    weight: float = 1.0  # at first, relative to the others
    floor: float = FLOOR
    share: int = 1  # of the memory that is left when all have their least
    reads_numbers: bool = True

    def shape(self, of: Shape) -> Shape:
        return Shape(of.numeric * self.reads_numbers, of.nominal, of.text * self.model.reads_text)

    def least_memory(self, of: Shape) -> int:
        return self.model.units * self.model.least_memory(self.shape(of))


class StackingOptions(Options, frozen=True, kw_only=True):
    seed: Annotated[int, Meta(description="Mixed with the job's seed.")] = 0


AnyOptions = TypeVar("AnyOptions", bound=StackingOptions)


class StackLearner(Learner[AnyOptions]):
    """Combines its members by what they said when each sample arrived, before any had learnt it."""

    def __init__(self, options: AnyOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        self.members = self.choose_members(options, context.shape)
        spare = max(context.memory - self.least_memory(options, context.shape), 0)
        # The waiting votes get one share.
        self._share = spare // (1 + sum(member.share for member in self.members))
        self.units_of = [self._new_units(number) for number in range(len(self.members))]
        floors = [member.floor for member in self.members] + [FLOOR]
        self.combiner = new_combiner(floors, [member.weight for member in self.members] + [0.0])
        self._waiting = no_waiting(1, *self.combiner.votes.shape)
        self._predictor: RowPredictor | None = None
        self._was_alone = False
        self._votes_on_rows = not context.shape.text and all(
            len(units) == 1 and isinstance(units[0], VotesOnRows) for units in self.units_of
        )

    @classmethod
    @abstractmethod
    def choose_members(cls, options: AnyOptions, shape: Shape) -> list[StackMember]: ...

    @classmethod
    def least_memory(cls, options: AnyOptions, shape: Shape) -> int:
        members = cls.choose_members(options, shape)
        # The working space takes as much as three waiting places.
        own = (32 << 10) + 5 * place_bytes(len(members) + 1, _room_for(limits.CLASSES))
        return own + sum(member.least_memory(shape) for member in members)

    def _new_units(self, number: int) -> list[Learner[Any]]:
        member, (shape, key, _, features, _) = self.members[number], self.context
        memory = member.least_memory(shape) + member.share * self._share
        names = features if member.reads_numbers else features[shape.numeric :]
        return member.model.learners(member.shape(shape), derive_key(key, number), 0, names, memory)

    def process(self, events: Events, votes: Floats) -> Longs:
        asked, classes = votes.shape
        alone = self._votes_on_rows and asked == len(events.sample) == 1
        alone = alone and not (events.arrives[0] or events.weight[0])
        # Fast path, from the second lone row on: it takes a while to prepare, and to compile.
        if alone and self._was_alone:
            if self._predictor is None or self._predictor.classes != classes:
                self._check_classes(classes)
                voters = [cast(VotesOnRows, unit).row_voter(classes) for (unit,) in self.units_of]
                self._predictor = RowPredictor(voters, self.combiner, classes)
            self._predictor.predict(events.rows, votes)
            return NO_DRIFTS
        self._predictor, self._was_alone = None, alone
        self._check_classes(classes)
        return self._process_block(events, votes)

    def _check_classes(self, classes: int) -> None:
        stored.require(self.combiner.counts[0]["classes"] <= classes, "the number of classes")

    def _process_block(self, events: Events, votes: Floats) -> Longs:
        classes = votes.shape[1]
        rows, drifts, voted = _MOST_VOTE_CELLS // max(classes, 1), [NO_DRIFTS], 0
        for start in range(0, len(events.sample), rows):
            part = (
                slice_events(events, start, start + rows) if len(events.sample) > rows else events
            )
            asked = part._replace(predict=part.predict | part.arrives)
            answers = np.zeros((len(self.members), np.count_nonzero(asked.predict), classes))
            for number, units in enumerate(self.units_of):
                seen = self._seen_by(self.members[number], asked)
                answers[number], found = sum_votes(units, seen, classes, len(units) == 1)
                if len(found):
                    drifts.append(np.c_[found[:, 0] + start, np.full(len(found), number)])
            voted = self._combine(part, answers, votes, voted)
        return np.concatenate(drifts)

    def _seen_by(self, member: StackMember, events: Events) -> Events:
        """Leave out the features that a member does not read."""
        numbers, categories, words = events.rows
        if member.reads_numbers and (member.model.reads_text or not self.context.shape.text):
            return events
        if not member.reads_numbers:
            numbers = np.zeros((len(numbers), 0))
        if not member.model.reads_text:
            words = Words(np.zeros_like(words.starts), words.buckets[:0])
        return events._replace(rows=Rows(numbers, categories, words))

    def _combine(self, events: Events, answers: Floats, votes: Floats, voted: int) -> int:
        place, key = (0, 0, voted), self.context.key
        while True:
            room, places = self._waiting.votes.shape[2], len(self._waiting.samples)
            may_grow = places < self._most_places(room)
            place = _run(
                self.combiner, self._waiting, may_grow, key, events, answers, votes, *place
            )
            if place[0] == len(events.sample):
                return place[2]
            if events.weight[place[0]] > 0:
                room = _room_for(int(events.label[place[0]]) + 1)
                self.combiner = with_room(self.combiner, room)
            else:
                places *= 2
            self._waiting = laid_out(self._waiting, min(places, self._most_places(room)), room)

    def _most_places(self, room: int) -> int:
        return most_places(self._share, len(self.members) + 1, room)

    def state(self) -> State:
        return {
            "names": [member.name for member in self.members],
            "members": [[unit.state() for unit in units] for units in self.units_of],
            "combiner": combiner_state(self.combiner),
            "waiting": waiting_state(self._waiting),
        }

    def restore(self, state: State) -> None:
        stored.require(state["names"] == [member.name for member in self.members], "the members")
        for units, states in zip(self.units_of, state["members"], strict=True):
            for unit, own in zip(units, states, strict=True):
                unit.restore(own)
        self._predictor, self._was_alone = None, False
        restore_combiner(self.combiner, state["combiner"])
        room = _room_for(int(self.combiner.counts[0]["classes"]))
        self.combiner = with_room(self.combiner, room)
        inputs, most = len(self.members) + 1, self._most_places(room)
        self._waiting = restored_waiting(state["waiting"], inputs, room, most)

    def size(self) -> ModelSize:
        size = total_size(unit for units in self.units_of for unit in units)
        size.bytes += sum(array.nbytes for array in (*self.combiner, *self._waiting))
        return size

    def member_weights(self) -> dict[str, float]:
        names = [member.name for member in self.members] + [BLEND]
        return dict(zip(names, self.combiner.parameters[: len(names)].tolist(), strict=True))

    def rules(self, names: Names) -> list[str]:
        """Return the rules of the first member that has any."""
        members = zip(self.members, self.units_of, strict=True)
        trees = (units[0].rules(names) for member, units in members if member.model.is_tree)
        return next(filter(None, trees), [])


def _room_for(classes: int) -> int:
    return 1 << max(classes - 1, 1).bit_length()


@inline
def _copy(source: NDArray[np.float32], target: NDArray[np.float32]) -> None:
    for member in range(source.shape[0]):
        for label in range(source.shape[1]):
            target[member, label] = source[member, label]


@kernel
def _run(
    combiner: Combiner,
    waiting: Waiting,
    may_grow: bool,
    key: int,
    events: Events,
    answers: Floats,
    votes: Floats,
    start: int,
    asked: int,
    voted: int,
) -> tuple[int, int, int]:
    """Run from these rows of events, answers and votes, to the end or until a table must grow."""
    counts = combiner.counts[0]
    for row in range(start, len(events.sample)):
        sample, label, trains = (
            events.sample[row],
            signed(events.label[row]),
            events.weight[row] > 0,
        )
        place, waits = sample % len(waiting.samples), events.arrives[row] and not trains
        if trains and label >= len(combiner.probabilities):
            return row, asked, voted
        if waits and may_grow and FREE < waiting.samples[place] < sample:
            return row, asked, voted
        in_hand = events.predict[row] or events.arrives[row]
        if in_hand:
            take_votes(combiner, answers, asked)
            combine(combiner)
            asked += 1
        if events.predict[row]:
            for known in range(counts.classes):
                votes[voted, known] = combiner.probabilities[known]
            voted += 1
        # Before any label the members have no votes, and so there is nothing to learn from.
        if waits and counts.classes and may_take(waiting, sample, key):
            waiting.samples[place], waiting.trained[place] = sample, counts.trained
            _copy(combiner.votes, waiting.votes[place])
        if trains:
            in_hand, trained_then = events.arrives[row], counts.trained
            if not in_hand and waiting.samples[place] == sample:
                waiting.samples[place], in_hand, trained_then = FREE, True, waiting.trained[place]
                _copy(waiting.votes[place], combiner.votes)
                combine(combiner)
            if in_hand and combiner.known[label]:
                step(combiner, label, events.weight[row], trained_then)
            counts.trained += 1
            combiner.known[label], counts.classes = True, max(counts.classes, label + 1)
    return len(events.sample), asked, voted
