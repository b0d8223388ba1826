"""Online bagging."""

from streamfold.learners.base import LearnerContext
from streamfold.learners.ensembles.members import Ensemble, SeededOptions, member_drifts
from streamfold.learners.ensembles.weights import resampled
from streamfold.schemas.arrays import Floats, Longs, State
from streamfold.schemas.blocks import Events
from streamfold.schemas.reports import ModelSize


class Bagging(Ensemble[SeededOptions]):
    """Members that each learn every sample a random number of times, and vote.

    Oza and Russell, "Online bagging and boosting", AISTATS 2001. An instance is one member.

        streamfold run stream.csv --model "bagging:members=20,base=(hoeffding-tree:grace=50)"
    """

    options_type = SeededOptions

    def __init__(self, options: SeededOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        self.model = self.new_member()

    @classmethod
    def units(cls, options: SeededOptions) -> int:
        return options.members

    @classmethod
    def members_held(cls, options: SeededOptions) -> int:
        return 1

    def process(self, events: Events, votes: Floats) -> Longs:
        weight = resampled(1.0, self.context.key, events)
        drifts = self.model.process(events._replace(weight=weight), votes)
        return member_drifts(self.context.member, drifts) if len(drifts) else drifts

    def state(self) -> State:
        return {"model": self.model.state()}

    def restore(self, state: State) -> None:
        self.model.restore(state["model"])

    def size(self) -> ModelSize:
        return self.model.size()
