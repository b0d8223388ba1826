"""Forests whose trees are each replaced when their errors rise: ARF and SRP.

A member is a tree and two ADWINs on its errors. The first one's warning starts a background tree,
which takes over when the second finds a drift. Members are independent, so each is a unit.
"""

from typing import Annotated, ClassVar, NamedTuple, TypeAlias

import numpy as np
from msgspec import Meta

from streamfold.compiled import inline, kernel, signed, unsigned
from streamfold.compiled.views import on_stack
from streamfold.learners.base import LearnerContext, Names
from streamfold.learners.common.adwin import ADWIN, checked_windows, empty_window, error_rose
from streamfold.learners.ensembles.members import Members, Rate, Seed
from streamfold.learners.ensembles.weights import poisson_table, tabled_count
from streamfold.learners.trees.calls import Arrays, unpack_events, unpack_tree
from streamfold.learners.trees.core import TreeLearner
from streamfold.learners.trees.growth import clear, is_due, move, try_split
from streamfold.learners.trees.layout import DRIFTED, ROOT, Tree, pause_for
from streamfold.learners.trees.leaves import BATCH, find_batch, visit
from streamfold.learners.trees.merits import Path
from streamfold.learners.trees.nodes import Example, example_at, find_leaf
from streamfold.learners.trees.outliers import screen
from streamfold.learners.trees.pool import Record, Records, checked_records, new_record
from streamfold.learners.trees.tree_options import Delta, Drift, Grace, Splits, TreeOptions
from streamfold.learners.trees.votes import Vote, vote_at
from streamfold.schemas.arrays import Floats, State
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.stored import require

_BACKGROUND = ROOT + 1
_WARNING, _DRIFT = range(2)
# A tree's vote weight is its accuracy to this power. With 1, trees that drew only useless features
# would outvote the few that drew the right ones.
_SHARPNESS = 4

_PROGRESS = np.dtype(
    [
        ("right", "i8"),  # predictions since the tree took over
        ("tested", "i8"),
        ("newest", "i8"),  # id of the newest tree
        ("active", "i8"),  # id of the active tree; below `newest` while a background tree exists
    ]
)


class _Member(NamedTuple):
    progress: Record  # _PROGRESS
    windows: Records  # ADWIN, for the warning and the drift
    poisson: Floats  # the distribution function of a sample's count
    warning: float
    drift: float
    patches: bool  # features are drawn once for each tree, not for each leaf


@kernel
def _run(
    arrays: Arrays, member: _Member, block: Arrays, votes: Floats, start: int, voted: int
) -> tuple[int, int, int]:
    tree, events = unpack_tree(arrays), unpack_events(block)
    rows, buffer = len(events.weight), on_stack(BATCH, np.int32)
    for first in range(start, rows, BATCH):
        found = buffer[: rows - first]
        find_batch(tree, events, first, found)
        for place in range(len(found)):
            if not found[place]:
                continue
            row = first + place
            example, predict = example_at(events, row), events.predict[unsigned(row)]
            reason = pause_for(tree, example.label, 2)
            if reason:
                return row, voted, reason
            accuracy = (member.progress.right + 1) / (member.progress.tested + 1)
            vote = vote_at(votes, voted, predict * accuracy**_SHARPNESS)
            voted += predict
            number, node = events.sample[unsigned(row)], signed(found[place])
            wrong = _is_wrong(tree, member, screen(tree, example), number, node, vote)
            if example.weight > 0 and _adapt(tree, member, wrong):
                return row + 1, voted, DRIFTED
    return rows, voted, pause_for(tree, 0, 0)


@inline
def _is_wrong(
    tree: Tree, member: _Member, example: Example, number: int, node: int, vote: Vote
) -> bool:
    """Let the active tree vote, from a node on the sample's path, and both trees learn."""
    sample, numbers, label, weight, _ = example
    progress, wrong = member.progress, False
    has_background = (weight > 0) & (progress.newest > progress.active)
    weight *= tabled_count(member.poisson, tree.params.key, number)
    for root in range(ROOT, _BACKGROUND + has_background):
        tree_id = progress.active if root == ROOT else progress.newest
        draw = tree_id if member.patches else 2 * number + root
        index = find_leaf(tree.nodes, node, sample)
        leaf = tree.stats[unsigned(index)]
        predicted = visit(tree, leaf, Example(sample, numbers, label, weight, draw), vote)
        if is_due(leaf, tree.params.grace):
            try_split(tree, index, Path(sample, root, signed(0)))
        if root == ROOT:
            node, vote, wrong = signed(_BACKGROUND), Vote(vote.votes, 0.0), predicted != label
    return wrong


@inline
def _adapt(tree: Tree, member: _Member, wrong: bool) -> bool:
    """Count an outcome. Start a background tree on a warning, and switch to it on a drift."""
    progress, windows = member.progress, member.windows
    progress.tested += 1
    progress.right += not wrong
    warned = error_rose(windows[_WARNING], wrong, member.warning)
    drifted = error_rose(windows[_DRIFT], wrong, member.drift)
    if drifted:
        move(tree, _BACKGROUND, ROOT)
        progress.newest += progress.newest == progress.active
        progress.active, progress.right, progress.tested = progress.newest, 0, 0
        empty_window(windows[_DRIFT])
    elif warned:
        clear(tree, _BACKGROUND)
        progress.newest += 1
    if warned or drifted:
        empty_window(windows[_WARNING])
    return drifted


_Warning: TypeAlias = Annotated[
    float, Meta(gt=0, lt=1, description="ADWIN's δ for a warning, which starts a background tree.")
]


class ForestOptions(TreeOptions, frozen=True, kw_only=True):
    grace: Grace = 50
    delta: Delta = 0.01
    # With so loose a δ, the gain of many small branches wins even where it is only noise.
    splits: Splits = "binary"
    members: Members = 10
    features: Annotated[
        float, Meta(gt=0, le=1, description="The share of the features that is drawn.")
    ] = 0.6
    rate: Rate = 6.0
    warning: _Warning = 0.01
    drift: Drift = 0.001
    seed: Seed = 0


class PatchOptions(ForestOptions, frozen=True, kw_only=True):
    warning: _Warning = 1e-4
    drift: Drift = 1e-5


class AdaptiveRandomForest(TreeLearner[ForestOptions]):
    """Trees whose leaves each see some of the features, replaced one by one as the stream drifts.

    Gomes et al., "Adaptive random forests for evolving data stream classification", Machine
    Learning 106, 2017. An instance is one member.

        streamfold run stream.csv --model arf:members=30,features=0.3
    """

    options_type = ForestOptions
    roots = 2
    patches: ClassVar[bool] = False

    def __init__(self, options: ForestOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        features = context.shape.numeric + context.shape.nominal
        self.tree.params["subspace"] = max(round(options.features * features), 1)
        self._member = _Member(
            progress=new_record(_PROGRESS),
            windows=np.zeros(2, ADWIN),
            poisson=poisson_table(options.rate),
            warning=options.warning,
            drift=options.drift,
            patches=self.patches,
        )

    @classmethod
    def units(cls, options: ForestOptions) -> int:
        return options.members

    @classmethod
    def detects_drift(cls, options: ForestOptions) -> bool:
        return True

    def run(self, block: Arrays, votes: Floats, row: int, voted: int) -> tuple[int, int, int]:
        return _run(self.arrays, self._member, block, votes, row, voted)

    def state(self) -> State:
        member = self._member
        return super().state() | {
            "progress": np.array([member.progress]),
            "windows": member.windows,
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        progress = checked_records(state, "progress", _PROGRESS, 1, 0, 2**61)[0]
        require(progress["right"] <= progress["tested"], "a member's accuracy")
        windows = checked_windows(state, "windows", 2)
        self._member = self._member._replace(progress=progress, windows=windows)

    def size(self) -> ModelSize:
        size = super().size()
        size.bytes += self._member.windows.nbytes
        return size

    def rules(self, names: Names) -> list[str]:
        return []


class RandomPatches(AdaptiveRandomForest):
    """Trees that each see some of the features, replaced one by one as the stream drifts.

    Gomes, Read and Bifet, "Streaming random patches for evolving data stream classification",
    ICDM 2019. An instance is one member.

        streamfold run stream.csv --model srp:members=30
    """

    options_type = PatchOptions
    patches = True
