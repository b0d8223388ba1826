"""Multinomial Naive Bayes (McCallum and Nigam, 1998)."""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from streamfold.compiled import inline, kernel
from streamfold.elementary import log
from streamfold.learners.base import NO_DRIFTS, Learner, Seat
from streamfold.learners.softmax import softmax
from streamfold.learners.vocabulary import Tokens, Vocabulary
from streamfold.schemas.arrays import Floats, Longs, State, grown
from streamfold.schemas.blocks import Events
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options


class MultinomialOptions(Options, frozen=True):
    smoothing: Annotated[
        float, Meta(ge=1e-9, le=1e9, description="Added to every count of a word in a class.")
    ] = 1.0


class _Counts(NamedTuple):
    """The terms are each number's positive part, then its negative part, then the tokens."""

    samples: Floats  # [classes]
    totals: Floats  # [classes], of all terms
    terms: Floats  # [terms, classes]
    lifts: Floats  # [terms, classes]: log(1 + count / smoothing), so that predicting only adds


class MultinomialBayes(Learner[MultinomialOptions]):
    """Naive Bayes over counts of words: the first choice for text.

    A category counts as one word, and a number as a count of its column's word. Words that it has
    never trained on are passed over.
    """

    options_type = MultinomialOptions

    def __init__(self, options: MultinomialOptions, seat: Seat) -> None:
        super().__init__(options, seat)
        self._first_token = 2 * seat.shape.numeric
        self._vocabulary = Vocabulary()
        self._counts = _Counts(np.zeros(0), np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0)))

    @classmethod
    def reads_text(cls, options: MultinomialOptions) -> bool:
        return True

    def process(self, events: Events, votes: Floats) -> Longs:
        tokens = self._vocabulary.encode(events)
        shape = (self._first_token + self._vocabulary.capacity, votes.shape[1])
        self._counts = _Counts(*(grown(array, shape[-array.ndim :]) for array in self._counts))
        _run(self._counts, self.options.smoothing, events, tokens, votes)
        return NO_DRIFTS

    def state(self) -> State:
        return {
            "tokens": self._vocabulary.tokens,
            "samples": self._counts.samples,
            "totals": self._counts.totals,
            "terms": self._counts.terms[: self._first_token + self._vocabulary.count],
        }

    def restore(self, state: State) -> None:
        self._vocabulary = Vocabulary(state["tokens"])
        lifts = np.empty_like(state["terms"])
        _fill_lifts(state["terms"].ravel(), self.options.smoothing, lifts.ravel())
        self._counts = _Counts(state["samples"], state["totals"], state["terms"], lifts)

    def size(self) -> ModelSize:
        return ModelSize(bytes=self._vocabulary.nbytes + sum(a.nbytes for a in self._counts))


@inline
def _lift(count: float, smoothing: float) -> float:
    return float(log(1.0 + count / smoothing))


@kernel
def _fill_lifts(terms: Floats, smoothing: float, lifts: Floats) -> None:
    for cell in range(len(terms)):
        lifts[cell] = _lift(terms[cell], smoothing)


@inline
def _weigh(counts: _Counts, term: int, times: float, scores: Floats) -> float:
    for label in range(len(scores)):
        scores[label] += times * counts.lifts[term, label]
    return times


@inline
def _count(counts: _Counts, term: int, label: int, times: float, smoothing: float) -> None:
    counts.terms[term, label] += times
    counts.totals[label] += times
    counts.lifts[term, label] = _lift(counts.terms[term, label], smoothing)


@kernel
def _run(counts: _Counts, smoothing: float, events: Events, tokens: Tokens, votes: Floats) -> None:
    numeric = events.rows.numbers.shape[1]
    answered = 0
    for row in range(len(events.sample)):
        numbers = events.rows.numbers[row]
        slots = tokens.slots[tokens.starts[row] : tokens.starts[row + 1]]
        if events.predict[row]:
            scores = votes[answered]
            answered += 1
            length = 0.0
            for feature in range(numeric):
                if abs(numbers[feature]) > 0:
                    term = feature + numeric * (numbers[feature] < 0)
                    length += _weigh(counts, term, abs(numbers[feature]), scores)
            for slot in slots:
                if slot < tokens.known[row]:
                    length += _weigh(counts, 2 * numeric + slot, 1.0, scores)
            terms = numeric + tokens.known[row]
            for label in range(len(scores)):
                if counts.samples[label] > 0:
                    spread = log(max(terms, 1) + counts.totals[label] / smoothing)
                    scores[label] += log(counts.samples[label]) - length * spread
            softmax(scores, counts.samples)
        weight = events.weight[row]
        if weight > 0:
            label = events.label[row]
            counts.samples[label] += weight
            for feature in range(numeric):
                if abs(numbers[feature]) > 0:
                    term = feature + numeric * (numbers[feature] < 0)
                    _count(counts, term, label, weight * abs(numbers[feature]), smoothing)
            for slot in slots:
                _count(counts, 2 * numeric + slot, label, weight, smoothing)
