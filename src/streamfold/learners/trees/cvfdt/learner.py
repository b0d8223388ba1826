"""The CVFDT learner. It owns the arrays, and schedules rebinning and split checks."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from streamfold.learners.base import Learner, LearnerContext, Names
from streamfold.learners.common.vectors import padded
from streamfold.learners.trees.criteria import CriterionName, criterion_code
from streamfold.learners.trees.cvfdt.bins import BINS, choose_edges, new_usage
from streamfold.learners.trees.cvfdt.node_counts import WEIGHT, row_width
from streamfold.learners.trees.cvfdt.review import ReviewScratch, review
from streamfold.learners.trees.cvfdt.stored_window import checked_state
from streamfold.learners.trees.cvfdt.tree import HISTORY, PROGRESS, ROOT, Params, WindowTree
from streamfold.learners.trees.cvfdt.window import Scratch, Window, nodes_to_reserve, recount, run
from streamfold.learners.trees.layout import class_width
from streamfold.learners.trees.nodes import LEAF, NODE
from streamfold.learners.trees.pool import POOL, Records
from streamfold.learners.trees.rules import tree_rules
from streamfold.schemas.arrays import Floats, Longs, State, grown
from streamfold.schemas.blocks import Events
from streamfold.schemas.features import Shape
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options

# The arrays hold spare nodes and classes, so they are up to this many times the counts in use.
_SLACK = 10


class ConceptAdaptingOptions(Options, frozen=True):
    window: Annotated[
        int, Meta(ge=10, le=10**7, description="The latest samples that the tree reflects.")
    ] = 20_000
    check: Annotated[
        int, Meta(ge=10, le=10**9, description="Samples between checks of the inner splits.")
    ] = 2_000
    test: Annotated[
        int, Meta(ge=1, le=10**9, description="Samples before each check that test alternates.")
    ] = 500
    grace: Annotated[
        int, Meta(ge=1, le=10**9, description="The weight a leaf learns between tries at a split.")
    ] = 200
    delta: Annotated[float, Meta(gt=0, lt=1, description="The risk of a wrong split.")] = 1e-4
    tie: Annotated[
        float, Meta(ge=0, le=1, description="Split anyway once the bound is below this.")
    ] = 0.05
    criterion: Annotated[CriterionName, Meta(description="How splits are judged.")] = "info-gain"
    leaves: Annotated[
        Literal["majority", "adaptive"],
        Meta(description="Adaptive leaves use Naive Bayes where it has done better."),
    ] = "adaptive"
    memory: Annotated[
        float, Meta(gt=0, le=10**5, description="MiB for counts; the window comes on top.")
    ] = 32.0


class ConceptAdaptingTree(Learner[ConceptAdaptingOptions]):
    """CVFDT: a tree that forgets all but a sliding window, and regrows the parts that go stale.

    Hulten, Spencer and Domingos, "Mining time-changing data streams", KDD 2001.
    """

    options_type = ConceptAdaptingOptions

    def __init__(self, options: ConceptAdaptingOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        numeric, nominal, _ = context.shape
        width = row_width(context.shape)
        spare = context.memory - options.window * _sample_bytes(context.shape)
        self._rows_in_share = max(spare // (_SLACK * 8 * width), 2)
        self._params = Params(
            numeric=numeric,
            criterion=criterion_code(options.criterion),
            grace=float(options.grace),
            delta=options.delta,
            tie=options.tie,
            check=options.check,
            test=options.test,
            window=options.window,
            bayes=options.leaves == "adaptive",
            most_rows=min(options.memory * 2**20 / (8 * width), self._rows_in_share),
            most_classes=self._rows_in_share,
        )
        self.window = Window(
            numbers=np.zeros((0, numeric)),
            categories=np.zeros((0, nominal), np.int32),
            bins=np.zeros((0, numeric + nominal), np.uint8),
            labels=np.zeros(0, np.int32),
            weights=np.zeros(0),
        )
        self.tree = self._new_tree(np.zeros(1, PROGRESS))

    @classmethod
    def detects_drift(cls, options: ConceptAdaptingOptions) -> bool:
        return True

    @classmethod
    def least_memory(cls, options: ConceptAdaptingOptions, shape: Shape) -> int:
        """Allow for the window, and for 15 nodes with two classes."""
        return options.window * _sample_bytes(shape) + _SLACK * 30 * 8 * row_width(shape)

    def process(self, events: Events, votes: Floats) -> Longs:
        rows, check = len(events.sample), self.options.check
        places = min(1 << (self._trained + rows).bit_length(), self.options.window)
        if places > len(self.window.labels):
            parts = (grown(part, (places, *part.shape[1:])) for part in self.window)
            self.window = Window._make(parts)
        drifts, row = [], 0
        while row < rows:
            if events.weight[row] > 0:
                self._admit_class(int(events.label[row]), votes.shape[1])
            self._reserve(nodes_to_reserve(self.tree.progress["alternates"][0]), 0)
            scratch, rebin_at = self._scratch(), self._next_rebin()
            until = min(rebin_at, (self._trained // check + 1) * check)
            row, answered = run(
                self.tree, self._params, self.window, scratch, events, votes, row, until
            )
            votes = votes[answered:]
            if self._trained == rebin_at:
                self._rebin()
            if self._trained == until and until % check == 0 and self._review(scratch):
                drifts.append((row - 1, self.context.member))
        return np.array(drifts, np.int64).reshape(-1, 2)

    def state(self) -> State:
        used = slice(self.tree.pool["used"][0] + 1)
        per_node = ("nodes", "history", "counts", "links")
        tree = self.tree._asdict()
        return {
            "tree": tree | {name: tree[name][used] for name in per_node},
            "window": {name: part[: self._trained] for name, part in self.window._asdict().items()},
        }

    def restore(self, state: State) -> None:
        self.tree, self.window = checked_state(state, self.context.shape, self.options.window)

    def size(self) -> ModelSize:
        nodes, classes = int(self.tree.pool["live"][0]), int(self.tree.progress["classes"][0])
        window = min(self._trained, self.options.window) * _sample_bytes(self.context.shape)
        node = NODE.itemsize + HISTORY.itemsize + 8 * classes * self.tree.counts.shape[2]
        return ModelSize(nodes=nodes, bytes=nodes * node + window + self.tree.edges.nbytes)

    def rules(self, names: Names) -> list[str]:
        return tree_rules(self.tree.nodes, ROOT, names, lambda i: self.tree.counts[i, :, WEIGHT])

    @property
    def _trained(self) -> int:
        return int(self.tree.progress["trained"][0])

    def _new_tree(self, progress: Records) -> WindowTree:
        edges = choose_edges(self.window.numbers[:0], self.window.categories[:0])
        tree = WindowTree(
            nodes=np.zeros(ROOT + 1, NODE),
            history=np.zeros(ROOT + 1, HISTORY),
            counts=np.zeros((ROOT + 1, progress["classes"][0], row_width(self.context.shape))),
            links=np.zeros(ROOT + 1, np.int32),
            pool=np.zeros(1, POOL),
            progress=progress,
            edges=edges,
            usage=new_usage(len(edges)),
        )
        tree.nodes["kind"][ROOT] = LEAF
        tree.pool["used"] = tree.pool["live"] = ROOT
        progress["alternates"] = 0
        return tree

    def _admit_class(self, label: int, coded: int) -> None:
        """Make room for a class if it is new. A tree that would outgrow its share starts again."""
        progress = self.tree.progress
        if not progress["classes"][0] <= label < self._params.most_classes:
            return
        if self.tree.pool["used"][0] * (label + 1) > self._rows_in_share:
            self.tree = self._new_tree(progress)
            self._rebin()
        progress["classes"] = label + 1
        self._reserve(0, max(min(class_width(label + 1), coded), label + 1))

    def _rebin(self) -> None:
        kept = slice(self._trained)
        edges = choose_edges(self.window.numbers[kept], self.window.categories[kept])
        self.tree = self.tree._replace(edges=edges, usage=new_usage(len(edges)))
        recount(self.tree, self._params, self.window, self._scratch())

    def _next_rebin(self) -> int:
        """Return when to rebin next: at each doubling of the samples, then once a window."""
        trained, window = self._trained, self.options.window
        following = (trained // window + 1) * window
        return following if trained >= window else min(following, 1 << trained.bit_length())

    def _reserve(self, nodes: int, classes: int) -> None:
        tree = self.tree
        needed = int(tree.pool["used"][0] + 1 + nodes)
        capacity = len(tree.nodes) if needed <= len(tree.nodes) else needed + needed // 4
        if capacity > len(tree.nodes) or classes > tree.counts.shape[1]:
            self.tree = tree._replace(
                nodes=grown(tree.nodes, (capacity,)),
                history=grown(tree.history, (capacity,)),
                counts=grown(tree.counts, (capacity, classes, 0)),
                links=grown(tree.links, (capacity,)),
            )

    def _scratch(self) -> Scratch:
        capacity, classes, _ = self.tree.counts.shape
        return Scratch(
            bins=np.zeros(len(self.tree.edges), np.uint8),
            present=np.zeros(padded(self.context.shape.numeric)),
            ranks=np.zeros(padded(self.context.shape.numeric)),
            counting_nodes=np.zeros(capacity, np.int64),
            scores=np.zeros(classes),
            class_weights=np.zeros(classes),
            work=np.zeros((classes + 1, BINS)),
        )

    def _review(self, scratch: Scratch) -> int:
        # Under half of the nodes are inner ones, and each may start an alternate of three nodes.
        self._reserve(3 * (self.tree.pool["live"][0] // 2), 0)
        capacity, classes, width = self.tree.counts.shape
        buffers = ReviewScratch(
            pending=np.empty((capacity, 2), np.int64),
            stack=np.empty(capacity, np.int64),
            sums=np.empty((classes, width)),
            work=scratch.work,
        )
        return review(self.tree, self._params, buffers)


def _sample_bytes(shape: Shape) -> int:
    """Return the size of a sample in the window: its values, their bins, a label and a weight."""
    return 9 * shape.numeric + 5 * shape.nominal + 12
