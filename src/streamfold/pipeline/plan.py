"""A job, checked against its stream, and laid out as units of work."""

from collections import Counter, defaultdict
from typing import NamedTuple

import msgspec
import numpy as np

from streamfold.compiled.random import derive_key
from streamfold.errors import StreamfoldError
from streamfold.evaluation.metrics.definitions import metric_name
from streamfold.evaluation.schemes import resolve_scheme
from streamfold.learners.catalog import Model, resolve_model
from streamfold.pipeline.memory import Budget
from streamfold.pipeline.route.wait_settings import WaitingShares, resolve_wait
from streamfold.schemas.arrays import Floats
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job, is_topic
from streamfold.streams.columns.names import class_name, missing_words

# What a kept row takes besides its features.
_KEPT_ROW_BYTES = 40


class Unit(NamedTuple):
    """One learner: a model, or one member of an ensemble, in one role."""

    model: str
    role: int
    member: int


class Plan:
    """What every step needs to know.

    Each fold is a role. A model that is served or saved must learn from every label, so unless
    the scheme is prequential it has one more role, after the folds, which is never scored.
    """

    def __init__(self, job: Job, schema: Schema, batch: bool = False) -> None:
        """`batch` is for a finite file that is fitted whole, which allows batch learners."""
        self.job = job = _with_class_names(job, schema)
        if batch:
            schema = _for_batch(schema)
        self.schema = schema
        self.feature_schema = schema.with_derived_numbers()
        self.wait = None if batch else resolve_wait(job, schema)
        self.scheme = resolve_scheme(job.validation)
        self.role_key = derive_key(job.seed, "roles")
        self.folds = self.scheme.folds
        self.models: list[Model] = [resolve_model(spec) for spec in job.models]
        # With a leader, `served` is the model that answers at first.
        self.follows_leader = job.serve == "leader"
        self.served = job.serve if job.serve and not self.follows_leader else job.models[0]
        # Whether the served model answers each sample on a topic.
        self.answers = is_topic(job.predictions)
        # Whether predictions go to a file, which shows each sample's own id and time.
        self.writes_rows = job.predictions is not None and not self.answers
        self.shows_ids = self.answers or (self.writes_rows and schema.id is not None)
        self.serving_role = 0 if self.scheme.learns_every_label else self.folds
        self.roles = max(map(self.roles_of, job.models))
        self._check(batch)
        shape = self.feature_schema.shape
        # A loaded model brings its entities, whether or not the job names them.
        with_entities = msgspec.structs.replace(job, entities=schema.keys, features=())
        self.budget = Budget(with_entities, shape, {m: self.roles_of(m.spec) for m in self.models})
        kept = self.scheme.kept_samples * (8 * shape.numeric + 4 * shape.nominal + _KEPT_ROW_BYTES)
        self.shares = WaitingShares(self.budget.waiting, is_topic(job.source), kept)

    def roles_of(self, spec: str) -> int:
        may_answer = self.answers and (self.follows_leader or spec == self.served)
        learns_all = may_answer or self.job.save is not None
        return self.serving_role + 1 if learns_all else self.folds

    def kept_role(self, spec: str) -> int:
        """The role to save or show: the one that learns from every label, or else the first."""
        return self.serving_role if self.roles_of(spec) > self.serving_role else 0

    def kept_units(self, model: Model) -> list[Unit]:
        role = self.kept_role(model.spec)
        return [Unit(model.spec, role, member) for member in range(model.units)]

    def units_by_shard(self, placement: dict[str, int], shards: int) -> dict[int, list[Unit]]:
        """Assign each model's units to shards, round robin. Empty shards are left out."""
        held = defaultdict(list)
        for model in self.models:
            members = model.units
            for turn in range(self.roles_of(model.spec) * members):
                shard = (placement[model.spec] + turn) % shards
                held[shard].append(Unit(model.spec, *divmod(turn, members)))
        return dict(sorted(held.items()))

    def class_weights(self, classes: list[str]) -> Floats:
        """The factor on the training weight of each class."""
        return np.array([self.job.class_weight.get(name, 1.0) for name in classes])

    def _check(self, batch: bool) -> None:
        job = self.job
        spec, count = Counter(job.models).most_common(1)[0]
        if count > 1:
            raise StreamfoldError(f"The model {spec!r} is named twice. Drop one, or vary its seed.")
        if self.served not in job.models:
            raise StreamfoldError(
                f"`serve` is {job.serve!r}, which is not among the models: {', '.join(job.models)}."
            )
        if self.scheme.test_file and self.schema.keys:
            raise StreamfoldError(
                "A holdout file has no place in the stream, so its entities have no history. "
                "Use `holdout:share=0.2`, or leave out `entities` and `features`."
            )
        metric_name(job.rank_by)
        for model in self.models:
            model.learner_type.check(model.options)
            if model.learner_type.batch and not batch:
                raise StreamfoldError(
                    f"{model.spec!r} learns from a whole file at once, not from a stream. "
                    "Use it with `streamfold validate`, or choose hoeffding-tree."
                )
            model.check(self.schema)


def _for_batch(schema: Schema) -> Schema:
    if schema.keys:
        raise StreamfoldError(
            "`validate` shuffles the rows, so an entity's history would know the future. "
            "Use `streamfold run`, or leave out `entities` and `features`."
        )
    return msgspec.structs.replace(schema, derived=(), label_time=None)


def _with_class_names(job: Job, schema: Schema) -> Job:
    """Spell the classes that the job names as those of the stream are: 1.0 as 1, True as true."""

    def spelt(key: str, name: str) -> str:
        if (found := class_name(name, missing_words(schema, schema.target))) is None:
            raise StreamfoldError(f"`{key}` names the class {name!r}, which is read as no label.")
        return found

    return msgspec.structs.replace(
        job,
        positive=None if job.positive is None else spelt("positive", job.positive),
        unlabelled=None if job.unlabelled is None else spelt("unlabelled", job.unlabelled),
        class_weight={spelt("class_weight", name): w for name, w in job.class_weight.items()},
    )
