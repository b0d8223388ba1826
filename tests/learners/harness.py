"""Drives a model directly, with no router or scorer in between."""

from dataclasses import dataclass, replace

import numpy as np

from streamfold.learners.base import DEFAULT_MEMORY
from streamfold.learners.catalog import resolve_model
from streamfold.schemas import codec
from streamfold.schemas.blocks import Events, Rows, Words
from streamfold.schemas.features import Schema


@dataclass(frozen=True)
class Stream:
    numbers: np.ndarray
    categories: np.ndarray
    words: np.ndarray  # [n, longest text], padded with -1
    sample: np.ndarray
    label: np.ndarray
    predict: np.ndarray
    weight: np.ndarray

    def __len__(self):
        return len(self.label)

    def __getitem__(self, rows):
        return Stream(**{name: column[rows] for name, column in vars(self).items()})

    def having(self, **columns):
        return replace(self, **columns)

    @property
    def schema(self):
        return Schema(
            target="y",
            numeric=tuple(f"x{index}" for index in range(self.numbers.shape[1])),
            nominal=tuple(f"c{index}" for index in range(self.categories.shape[1])),
            text=("text",) if self.words.shape[1] else (),
        )

    def events(self):
        present = self.words >= 0
        starts = np.concatenate([[0], present.sum(axis=1).cumsum()])
        words = Words(starts, self.words[present].astype(np.int32))
        return Events(
            Rows(np.array(self.numbers, float, order="C"), _codes(self.categories), words),
            np.array(self.sample, np.int64),
            _codes(self.label),
            np.array(self.predict, bool),
            np.array(self.weight, float),
            np.array(self.weight, float) > 0,
        )


def _codes(values):
    return np.array(values, np.int32, order="C")


def stream(label, numbers=None, categories=None, words=None):
    """Test-then-train on every row."""
    rows = len(label)

    def table(values, dtype):
        return np.zeros((rows, 0), dtype) if values is None else np.c_[np.asarray(values, dtype)]

    return Stream(
        table(numbers, float),
        table(categories, np.int32),
        table(words, np.int32),
        np.arange(1, rows + 1),
        np.asarray(label, np.int32),
        np.ones(rows, bool),
        np.ones(rows),
    )


class Driver:
    """All the members of one model in one fold."""

    def __init__(self, spec, like, seed=1, fold=0, memory=DEFAULT_MEMORY):
        self.model = resolve_model(spec)
        self.schema = like.schema
        self.seed, self.fold, self.memory = seed, fold, memory
        self.members = self._new_members()
        self.classes = 0
        self.drifts = []  # sample numbers

    def _new_members(self):
        return self.model.learners(self.schema.shape, self.seed, self.fold, memory=self.memory)

    def member_votes(self, rows, block=None, spare_classes=0):
        """[members, rows predicted, classes]. As in a job, each block is as wide as it must be."""
        widest = max(self.classes, rows.label.max() + 1 + spare_classes)
        parts = []
        for start in range(0, len(rows), block or len(rows)):
            part = rows[start : start + (block or len(rows))]
            self.classes = max(self.classes, int(part.label.max()) + 1 + spare_classes)
            events = part.events()
            answers = np.zeros((len(self.members), part.predict.sum(), widest))
            for member, learner in enumerate(self.members):
                votes = np.zeros((answers.shape[1], self.classes))
                self.drifts += part.sample[learner.process(events, votes)[:, 0]].tolist()
                answers[member, :, : self.classes] = votes
            parts.append(answers)
        return np.concatenate(parts, axis=1)

    def run(self, rows, block=None, spare_classes=0):
        return self.member_votes(rows, block, spare_classes).sum(axis=0)

    def save(self):
        return [codec.encode(learner.state()) for learner in self.members]

    def load(self, saved):
        self.members = self._new_members()
        for learner, state in zip(self.members, saved, strict=True):
            learner.restore(codec.decode(state, dict))

    @property
    def bytes(self):
        return sum(learner.size().bytes for learner in self.members)


def run(spec, rows, **how):
    return Driver(spec, rows).run(rows, **how)


def accuracy(votes, labels):
    return np.mean((votes.argmax(axis=1) == labels) & (votes.sum(axis=1) > 0))
