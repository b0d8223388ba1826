"""Ensembles that compare their members as they go, and replace the worst.

Calling every member for each sample would be slow. So each member runs ahead over a segment of
rows, and `combine` then reads their votes row by row. When it replaces a member, the new one redoes
the rest of the segment. The result equals that of going sample by sample.
"""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from streamfold.learners.base import NO_DRIFTS, LearnerContext, slice_events
from streamfold.learners.ensembles.members import AnyOptions, Ensemble, member_drifts
from streamfold.learners.group import total_size
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import Events
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.stored import require

NO_MEMBER = -1

_SHORTEST, _LONGEST = 512, 16_384
_MOST_VOTE_CELLS = 1 << 21


class Cursor(NamedTuple):
    """The next row of the events, of the members' votes and of the ensemble's votes."""

    row: int
    asked: int
    voted: int


class Pause(NamedTuple):
    """Where `combine` stopped, and why. At the end of a segment both members are NO_MEMBER."""

    cursor: Cursor
    replace: int
    drifted: int


class Lockstep(Ensemble[AnyOptions]):
    def __init__(self, options: AnyOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        members = self.members_held(options)
        self._generations = [0] * members
        self._members = [self.new_member(member, 0) for member in range(members)]
        self._segment = _SHORTEST

    @classmethod
    def detects_drift(cls, options: AnyOptions) -> bool:
        return True

    def weights_for(self, member: int, events: Events) -> Floats:
        return events.weight

    @abstractmethod
    def combine(self, events: Events, outputs: Floats, votes: Floats, cursor: Cursor) -> Pause:
        """Combine the members' votes, until a member drifts or must be replaced.

        `outputs` is [members, rows that are predicted or trained on, classes].
        """

    def process(self, events: Events, votes: Floats) -> Longs:
        longest = max(_MOST_VOTE_CELLS // max(len(self._members) * votes.shape[1], 1), 1)
        drifts, start, voted = [NO_DRIFTS], 0, 0
        while start < len(events.weight):
            stop = start + min(self._segment, longest)
            voted, found = self._run_segment(slice_events(events, start, stop), votes, voted)
            drifts += [part + np.array([start, 0]) for part in found if len(part)]
            start = stop
        return np.concatenate(drifts)

    def _run_segment(self, events: Events, votes: Floats, voted: int) -> tuple[int, list[Longs]]:
        asking = events._replace(predict=events.predict | (events.weight > 0))
        outputs = np.zeros((len(self._members), np.count_nonzero(asking.predict), votes.shape[1]))
        own_drifts = [self._run_member(m, asking, outputs[m], 0) for m in range(len(outputs))]
        cursor, drifts, replacements = Cursor(0, 0, voted), [], 0
        while True:
            cursor, member, drifted = self.combine(events, outputs, votes, cursor)
            if drifted != NO_MEMBER:
                drifts.append(np.array([[cursor.row - 1, drifted]]))
            if member != NO_MEMBER:
                replacements += 1
                if len(own_drifts[member]):
                    drifts.append(own_drifts[member][own_drifts[member][:, 0] < cursor.row])
                self._generations[member] += 1
                self._members[member] = self.new_member(member, self._generations[member])
                rest, redone = (
                    slice_events(asking, cursor.row, len(events.weight)),
                    outputs[member],
                )
                redone[cursor.asked :] = 0.0
                own_drifts[member] = self._run_member(
                    member, rest, redone[cursor.asked :], cursor.row
                )
            elif drifted == NO_MEMBER:
                break
        # Long segments save calls, and short ones save work that must be redone.
        wanted = self._segment // 2 if replacements > 2 else self._segment * 2
        if replacements != 2:
            self._segment = min(max(wanted, _SHORTEST), _LONGEST)
        return cursor.voted, drifts + own_drifts

    def _run_member(self, member: int, events: Events, outputs: Floats, first_row: int) -> Longs:
        weighted = events._replace(weight=self.weights_for(member, events))
        drifts = self._members[member].process(weighted, outputs)
        return member_drifts(member, drifts, first_row) if len(drifts) else drifts

    def state(self) -> State:
        members = [member.state() for member in self._members]
        return {"members": members, "generations": list(self._generations)}

    def restore(self, state: State) -> None:
        self._generations = list(state["generations"])
        require(len(self._generations) == len(state["members"]) == len(self._members), "members")
        require(all(type(n) is int and 0 <= n < 2**62 for n in self._generations), "generations")
        for number, saved in enumerate(state["members"]):
            self._members[number] = self.new_member(number, self._generations[number])
            self._members[number].restore(saved)

    def size(self) -> ModelSize:
        return total_size(self._members)
