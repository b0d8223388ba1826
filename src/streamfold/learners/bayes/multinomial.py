"""Multinomial Naive Bayes (McCallum and Nigam, 1998)."""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from streamfold.compiled import inline, kernel, signed, unsigned
from streamfold.compiled.math import log
from streamfold.compiled.simd import LANES, load_first, store_first
from streamfold.learners.base import NO_DRIFTS, Learner, LearnerContext
from streamfold.learners.common.softmax import softmax
from streamfold.learners.common.vocabulary import Tokens, Vocabulary, token_range
from streamfold.schemas import stored
from streamfold.schemas.arrays import Floats, Longs, State, grown
from streamfold.schemas.blocks import Events
from streamfold.schemas.reports import ModelSize
from streamfold.schemas.spec import Options

# A number is learnt as at most this count, or this many times its mean if that is more, so that one
# outlier cannot outweigh the rest of the stream.
_MOST_COUNT = 32.0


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


class _Bag(NamedTuple):
    """The terms of the current sample, and how often each occurs."""

    terms: NDArray[np.uint32]
    times: Floats


class MultinomialBayes(Learner[MultinomialOptions]):
    """Naive Bayes over counts of words: the first choice for text.

    A category counts as one word, and a number as a count of its column's word. Words that it has
    never trained on are passed over.
    """

    options_type = MultinomialOptions

    def __init__(self, options: MultinomialOptions, context: LearnerContext) -> None:
        super().__init__(options, context)
        self._first_token = 2 * context.shape.numeric
        self._vocabulary = Vocabulary(context, class_bytes=16)
        self._counts = _Counts(np.zeros(0), np.zeros(0), *np.zeros((2, self._first_token, 0)))

    @classmethod
    def reads_text(cls, options: MultinomialOptions) -> bool:
        return True

    def process(self, events: Events, votes: Floats) -> Longs:
        stored.require(len(self._counts.samples) <= votes.shape[1], "the number of classes")
        vocabulary = self._vocabulary
        for part, tokens, part_votes, kept in vocabulary.encode(events, votes):
            shape = (self._first_token + vocabulary.capacity, vocabulary.classes)
            self._counts = _Counts(*(grown(array, shape[-array.ndim :]) for array in self._counts))
            longest = np.diff(tokens.starts[: len(part.sample) + 1]).max(initial=0)
            room = self._first_token + int(longest) + 1
            bag = _Bag(np.empty(room, np.uint32), np.empty(room))
            _run(self._counts, self.options.smoothing, bag, part, tokens, part_votes)
            if kept is not None:
                rows = np.concatenate([np.arange(self._first_token), self._first_token + kept])
                samples, _, terms, lifts = self._counts
                # Row by row, as the order of numpy's own sum depends on the array's shape.
                totals = np.cumsum(terms[rows], axis=0)[-1].copy()
                self._counts = _Counts(samples, totals, terms[rows], lifts[rows])
        return NO_DRIFTS

    def state(self) -> State:
        return {
            "vocabulary": self._vocabulary.state(),
            "samples": self._counts.samples,
            "totals": self._counts.totals,
            "terms": self._counts.terms[: self._first_token + self._vocabulary.count],
        }

    def restore(self, state: State) -> None:
        self._vocabulary.restore(state["vocabulary"])
        shape = (self._first_token + self._vocabulary.count, self._vocabulary.classes)
        terms = stored.array(state, "terms", float, shape, low=0)
        lifts = np.empty_like(terms)
        _fill_lifts(terms.ravel(), self.options.smoothing, lifts.ravel())
        sums = (stored.array(state, key, float, shape[1:], low=0) for key in ("samples", "totals"))
        self._counts = _Counts(*sums, terms, lifts)  # type: ignore[call-arg]

    def size(self) -> ModelSize:
        return ModelSize(bytes=self._vocabulary.nbytes + sum(a.nbytes for a in self._counts))


@inline
def _lift(count: float, smoothing: float) -> float:
    return float(log(1.0 + count * (1.0 / smoothing)))


@kernel
def _fill_lifts(terms: Floats, smoothing: float, lifts: Floats) -> None:
    for cell in range(len(terms)):
        lifts[cell] = _lift(terms[cell], smoothing)


@inline
def _fill_bag(numbers: Floats, tokens: Tokens, row: int, bag: _Bag) -> int:
    """List the row's terms and count them. Zeros are skipped without a branch, for speed."""
    size, numeric = unsigned(0), len(numbers)
    for feature in range(numeric):
        bag.terms[size] = feature
        size += unsigned(abs(numbers[feature]) > 0)
    for item in range(size):
        number = numbers[bag.terms[item]]
        bag.terms[item] += numeric * (number < 0)
        bag.times[item] = abs(number)
    for token in token_range(tokens, row):
        bag.terms[size], bag.times[size] = 2 * numeric + tokens.slots[token], 1.0
        size += unsigned(1)
    return signed(size)


@inline
def _posterior(
    counts: _Counts, smoothing: float, bag: _Bag, size: int, numeric: int, known: int, vote: Floats
) -> None:
    """Apply Bayes' rule to a few classes at a time. `known` tokens have been trained on."""
    for start in range(0, len(vote), LANES):
        rest = len(vote) - start
        totals = load_first(counts.totals, start, rest)
        spread = log(totals / smoothing + max(numeric + known, 1))
        scores = log(load_first(counts.samples, start, rest))
        for item in range(size):
            if bag.terms[item] < 2 * numeric + known:
                lifts = load_first(counts.lifts[bag.terms[item]], start, rest)
                scores += (lifts - spread) * bag.times[item]
        store_first(vote, start, rest, scores)
    softmax(vote, counts.samples, vote)


@inline
def _mean_count(counts: _Counts, term: int) -> float:
    total, samples = 0.0, 0.0
    for label in range(len(counts.samples)):
        total += counts.terms[term, label]
        samples += counts.samples[label]
    return total / samples if samples > 0 else 0.0


@kernel
def _run(
    counts: _Counts, smoothing: float, bag: _Bag, events: Events, tokens: Tokens, votes: Floats
) -> None:
    numeric, answered = events.rows.numbers.shape[1], 0
    for row in range(len(events.sample)):
        weight = events.weight[row]
        if not (events.predict[row] or weight > 0):
            continue
        size = _fill_bag(events.rows.numbers[row], tokens, row, bag)
        if events.predict[row]:
            vote = votes[answered, : len(counts.samples)]
            _posterior(counts, smoothing, bag, size, numeric, tokens.known[row], vote)
            answered += 1
        if weight > 0:
            label, total = unsigned(events.label[row]), 0.0
            for item in range(size):
                term, times = bag.terms[item], bag.times[item]
                if times > _MOST_COUNT:
                    times = min(times, _MOST_COUNT * max(_mean_count(counts, term), 1.0))
                amount = weight * times
                counts.terms[term, label] += amount
                counts.lifts[term, label] = _lift(counts.terms[term, label], smoothing)
                total += amount
            counts.samples[label] += weight
            counts.totals[label] += total
