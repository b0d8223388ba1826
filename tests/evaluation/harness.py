"""Runs the real steps on arrays, or the score step alone on votes that a test makes up."""

import numpy as np

from streamfold.pipeline.learn import Shard
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.router import Router
from streamfold.pipeline.score import Scorer
from streamfold.schemas.blocks import Coded, PackedBlock, VotedBlock, VoteSum, Words
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.schemas.reports import ModelSize

NO_DRIFTS = np.zeros((0, 2), np.int64)


def plan_for(features=1, **settings):
    job = Job(source="made-up.csv", **{"models": ("majority",)} | settings)
    return Plan(job, Schema(target="y", numeric=tuple(f"x{i:03}" for i in range(features))))


def warm_router(plan):
    """Made-up votes need no warm-up, so this router has every sample scored."""
    router = Router(plan, "run", 1)
    router._dispatcher.warm_up.start_after(0, has_learnt=True)
    return router


def packed(X, y):
    names, codes = np.unique(y, return_inverse=True)
    return PackedBlock(
        numbers=np.array(X, np.float64).reshape(len(y), -1),
        categories=[],
        words=Words(np.zeros(len(y) + 1, np.int64), np.zeros(0, np.int32)),
        labels=Coded(codes.astype(np.int32), [str(name) for name in names]),
    )


def routed(router, X, y, block=None, idle=False):
    block = block or len(y)
    for start in range(0, len(y), block):
        yield from router.process(packed(X[start : start + block], y[start : start + block])).blocks
        if idle:
            yield from router.report().blocks
    yield from router.finish().blocks


def learnt(plan, X, y, block=None):
    """The readings of a run with real learners."""
    shard, scorer = Shard(plan, 0), Scorer(plan)
    blocks = routed(Router(plan, "run", 1), X, y, block)
    return [reading for one in blocks for reading in scorer.score([shard.process(one)]).reports]


def voted(plan, block, votes, drifts=()):
    """`votes[spec][sample - 1, label]` stands in for a model. Folds may be a first axis."""
    info, vote_sums = block.info, []
    labels = [int(name) for name in info.classes]
    found = [(row, 0) for row in np.flatnonzero(np.isin(info.sample, drifts))]
    for spec in plan.job.models:
        for role in range(plan.roles_of(spec)):
            table = votes[spec] if votes[spec].ndim == 2 else votes[spec][role]
            made = np.ascontiguousarray(table[info.sample[info.predict[role]] - 1][:, labels])
            at = np.array(found, np.int64).reshape(-1, 2)
            vote_sums.append(VoteSum(spec, role, made, at, ModelSize()))
    return VotedBlock(shard=0, vote_sums=vote_sums, info=info)


def scored(y, votes, block=None, idle=False, drifts=(), **settings):
    """The readings for made-up votes: one model's array, or a dict of them by SPEC."""
    votes = votes if isinstance(votes, dict) else {"majority": votes}
    plan = plan_for(models=tuple(votes), **settings)
    scorer = Scorer(plan)
    blocks = routed(warm_router(plan), np.zeros(len(y)), y, block, idle)
    answers = (scorer.score([voted(plan, one, votes, drifts)]) for one in blocks)
    return [reading for answer in answers for reading in answer.reports]


def binary(probability):
    return np.column_stack([1 - np.asarray(probability), probability])


def right_by_chance(accuracies, samples, seed=0):
    """Labels, and the votes of models that are each right as often as they are told."""
    draws = np.random.default_rng(seed)
    y = np.append([0, 1], draws.integers(0, 2, samples - 2))
    return y, {
        f"random:seed={number}": binary(1.0 * (y == (draws.random(samples) < accuracy)))
        for number, accuracy in enumerate(accuracies, 1)
    }
