"""The Hoeffding tree, and Naive Bayes as a tree that never splits."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from streamfold.compiled import kernel, signed, unsigned
from streamfold.compiled.views import on_stack
from streamfold.learners.base import LearnerContext, Names
from streamfold.learners.trees.budget import drop_light_classes
from streamfold.learners.trees.calls import Arrays, unpack_events, unpack_tree
from streamfold.learners.trees.core import TreeLearner
from streamfold.learners.trees.growth import is_due, try_split
from streamfold.learners.trees.layout import ROOT, pause_for
from streamfold.learners.trees.leaves import BATCH, find_batch, visit
from streamfold.learners.trees.merits import Path
from streamfold.learners.trees.nodes import example_at, find_leaf
from streamfold.learners.trees.outliers import screen
from streamfold.learners.trees.tree_options import Smoothing, TreeOptions
from streamfold.learners.trees.votes import vote_at
from streamfold.schemas.arrays import Floats
from streamfold.schemas.spec import Options


@kernel
def _run(
    arrays: Arrays, block: Arrays, votes: Floats, start: int, voted: int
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
            reason = pause_for(tree, example.label, 1)
            if reason:
                return row, voted, reason
            # The leaf may have been split since it was found.
            index = find_leaf(tree.nodes, signed(found[place]), example.sample)
            leaf = tree.stats[unsigned(index)]
            visit(tree, leaf, screen(tree, example), vote_at(votes, voted, 1.0 * predict))
            voted += predict
            if is_due(leaf, tree.params.grace):
                try_split(tree, index, Path(example.sample, signed(ROOT), signed(0)))
    return rows, voted, pause_for(tree, 0, 0)


class HoeffdingTree(TreeLearner[TreeOptions]):
    """A decision tree that splits a leaf once enough samples agree on the best feature (VFDT).

    Domingos and Hulten, "Mining high-speed data streams", KDD 2000.

        streamfold run stream.csv --model hoeffding-tree:grace=100,criterion=gini
    """

    options_type = TreeOptions

    def run(self, block: Arrays, votes: Floats, row: int, voted: int) -> tuple[int, int, int]:
        return _run(self.arrays, block, votes, row, voted)


class BayesOptions(Options, frozen=True, kw_only=True):
    smoothing: Smoothing = 1.0
    memory: Annotated[
        float,
        Meta(gt=0, le=4_096, description="MiB for categories; past it, the rarest are dropped."),
    ] = 32.0


class NaiveBayes(TreeLearner[BayesOptions]):
    """Bayes' rule, with features taken as independent and numbers as normally distributed.

    John and Langley, "Estimating continuous distributions in Bayesian classifiers", UAI 1995.

        streamfold run stream.csv --model naive-bayes:smoothing=0
    """

    options_type = BayesOptions

    def __init__(self, options: BayesOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        # The one leaf is never split. Its option bounds its tables, and its share all of it.
        params, share = self.tree.params, self.share_of(context)
        params["grace"], params["quota"] = float("inf"), min(params["budget"], share // 2) // 2
        params["budget"] = self.tree.counters["ceiling"] = share
        params["variance_prior"] = False
        self._reserve()

    def keep_to_budget(self) -> None:
        drop_light_classes(self.tree)

    def tree_options(self) -> TreeOptions:
        options = self.options
        return TreeOptions(leaves="bayes", smoothing=options.smoothing, memory=options.memory)

    def run(self, block: Arrays, votes: Floats, row: int, voted: int) -> tuple[int, int, int]:
        return _run(self.arrays, block, votes, row, voted)

    def rules(self, names: Names) -> list[str]:
        return []
