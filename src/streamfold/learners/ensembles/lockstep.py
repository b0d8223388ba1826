"""Ensembles that compare their members as they go, and replace the worst.

Going through all the members for each sample would be slow. So each member runs ahead over a
stretch of rows, and a judge then reads their ballots row by row. When it replaces a member, only
that one's work on the rest of the stretch is void, and the new member does it again. The result is
exactly that of going sample by sample, however long the stretches are.
"""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from streamfold.learners.base import NO_DRIFTS, LearnerContext
from streamfold.learners.ensembles.members import (
    Chosen,
    Ensemble,
    blamed_on,
    slice_events,
    total_size,
)
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import Events
from streamfold.schemas.reports import ModelSize

NOBODY = -1

_SHORTEST, _LONGEST = 512, 16_384
_MOST_BALLOT_CELLS = 1 << 21


class Place(NamedTuple):
    """How far the judge has got: a row of the events, of the ballots and of the votes."""

    row: int
    asked: int
    voted: int


class Verdict(NamedTuple):
    """Why the judge stopped before `place`. At the end of the stretch both are NOBODY."""

    place: Place
    replace: int
    drifted: int


class Lockstep(Ensemble[Chosen]):
    def __init__(self, options: Chosen, context: LearnerContext, members: int) -> None:
        super().__init__(options, context)
        self._generations = [0] * members
        self._members = [self.new_member(member, 0) for member in range(members)]
        self._stretch = _SHORTEST

    def weights_for(self, member: int, events: Events) -> Floats:
        return events.weight

    @abstractmethod
    def judge(self, events: Events, ballots: Floats, votes: Floats, place: Place) -> Verdict:
        """Turn ballots into votes, until there is something to tell.

        `ballots` is [members, rows that are predicted or trained on, classes].
        """

    def process(self, events: Events, votes: Floats) -> Longs:
        longest = max(_MOST_BALLOT_CELLS // max(len(self._members) * votes.shape[1], 1), 1)
        drifts, start, voted = [NO_DRIFTS], 0, 0
        while start < len(events.weight):
            stop = start + min(self._stretch, longest)
            voted, found = self._run_stretch(slice_events(events, start, stop), votes, voted)
            drifts += [part + np.array([start, 0]) for part in found if len(part)]
            start = stop
        return np.concatenate(drifts)

    def _run_stretch(self, events: Events, votes: Floats, voted: int) -> tuple[int, list[Longs]]:
        asking = events._replace(predict=events.predict | (events.weight > 0))
        ballots = np.zeros((len(self._members), np.count_nonzero(asking.predict), votes.shape[1]))
        own_drifts = [self._run_member(m, asking, ballots[m], 0) for m in range(len(ballots))]
        place, drifts, replacements = Place(0, 0, voted), [], 0
        while True:
            place, member, drifted = self.judge(events, ballots, votes, place)
            if drifted != NOBODY:
                drifts.append(np.array([[place.row - 1, drifted]]))
            if member != NOBODY:
                replacements += 1
                if len(own_drifts[member]):
                    drifts.append(own_drifts[member][own_drifts[member][:, 0] < place.row])
                self._generations[member] += 1
                self._members[member] = self.new_member(member, self._generations[member])
                rest, redone = slice_events(asking, place.row, len(events.weight)), ballots[member]
                redone[place.asked :] = 0.0
                own_drifts[member] = self._run_member(
                    member, rest, redone[place.asked :], place.row
                )
            elif drifted == NOBODY:
                break
        # Long stretches save calls, and short ones save work that turns out void.
        wanted = self._stretch // 2 if replacements > 2 else self._stretch * 2
        if replacements != 2:
            self._stretch = min(max(wanted, _SHORTEST), _LONGEST)
        return place.voted, drifts + own_drifts

    def _run_member(self, member: int, events: Events, ballots: Floats, first_row: int) -> Longs:
        rows, sample, label, predict, _ = events
        weighted = Events(rows, sample, label, predict, self.weights_for(member, events))
        drifts = self._members[member].process(weighted, ballots)
        return blamed_on(member, drifts, first_row) if len(drifts) else drifts

    def state(self) -> State:
        members = [member.state() for member in self._members]
        return {"members": members, "generations": list(self._generations)}

    def restore(self, state: State) -> None:
        self._generations = list(state["generations"])
        for number, saved in enumerate(state["members"]):
            self._members[number] = self.new_member(number, self._generations[number])
            self._members[number].restore(saved)

    def size(self) -> ModelSize:
        return total_size(self._members)
