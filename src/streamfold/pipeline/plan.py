"""A job, checked against its stream, and laid out as units of work."""

from collections import Counter, defaultdict
from typing import NamedTuple

import msgspec
import numpy as np

from streamfold.compiled.random import derive_key
from streamfold.errors import StreamfoldError
from streamfold.evaluation.schemes import resolve_scheme
from streamfold.learners.catalog import Model, resolve_model
from streamfold.pipeline.memory import Budget
from streamfold.schemas.arrays import Floats, State
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job, is_topic
from streamfold.streams.columns.names import class_name

# The keys of a job that give its state a meaning, and so cannot change when it is resumed.
_FIXED_KEYS = (
    "target",
    "ignore",
    "numeric",
    "nominal",
    "text",
    "id",
    "weight",
    "seed",
    "positive",
    "window",
    "fading",
    "label_wait",
    "unlabelled",
    "delay",
)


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
        self.job = job = _with_class_names(job)
        self.schema = schema
        self.scheme = resolve_scheme(job.validation)
        self.role_key = derive_key(job.seed, "roles")
        self.folds = self.scheme.folds
        self.models: list[Model] = [resolve_model(spec) for spec in job.models]
        # With a leader, `served` is the model that answers at first.
        self.follows_leader = job.serve == "leader"
        self.served = job.serve if job.serve and not self.follows_leader else job.models[0]
        # Whether the served model answers each sample on a topic.
        self.answers = is_topic(job.predictions)
        self.serving_role = 0 if self.scheme.learns_every_label else self.folds
        self.roles = max(map(self.roles_of, job.models))
        self._check(batch)
        self.budget = Budget(job, schema.shape, {m: self.roles_of(m.spec) for m in self.models})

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

    def signature(self) -> State:
        """What is stored with the state, for `check_resumes`."""
        settings = {key: getattr(self.job, key) for key in _FIXED_KEYS}
        settings |= {
            "validation": [type(self.scheme).__name__.lower(), self.scheme],
            "source": self.job.source.rpartition("/")[2],
            "labels": self.job.labels and self.job.labels.rpartition("/")[2],
        }
        roles = {spec: self.roles_of(spec) for spec in self.job.models}
        return {"settings": msgspec.json.decode(msgspec.json.encode(settings)), "roles": roles}

    def check_resumes(self, stored: State) -> None:
        """Refuse state that this job does not fit. Models may have been added or dropped."""
        present = self.signature()
        for key, before in stored["settings"].items():
            if (now := present["settings"][key]) != before:
                raise StreamfoldError(
                    f"The job cannot resume with another `{key}`: the state has {before!r} and the "
                    f"job has {now!r}. Change it back, or start a new job."
                )
        for spec, roles in present["roles"].items():
            if roles > stored["roles"].get(spec, roles):
                raise StreamfoldError(
                    f"The job cannot resume with this `serve`, `predictions` or `save`: {spec!r} "
                    "has so far learnt only inside its folds. Change it back, or start a new job."
                )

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
        if job.labels and not is_topic(job.source):
            raise StreamfoldError("`labels` needs a topic as the source. On a file, use `delay`.")
        if job.labels and job.delay:
            raise StreamfoldError("`delay` imitates a `labels` topic. Set one of them, not both.")
        for model in self.models:
            model.learner_type.check(model.options)
            if model.learner_type.batch and not batch:
                raise StreamfoldError(
                    f"{model.spec!r} learns from a whole file at once, not from a stream. "
                    "Use it with `streamfold validate`, or choose hoeffding-tree."
                )
            model.check(self.schema)


def _with_class_names(job: Job) -> Job:
    """Spell the classes that the job names as those of the stream are: 1.0 as 1, True as true."""

    def spelt(key: str, name: str) -> str:
        if (found := class_name(name)) is None:
            raise StreamfoldError(f"`{key}` names the class {name!r}, which is read as no label.")
        return found

    return msgspec.structs.replace(
        job,
        positive=None if job.positive is None else spelt("positive", job.positive),
        unlabelled=None if job.unlabelled is None else spelt("unlabelled", job.unlabelled),
        class_weight={spelt("class_weight", name): w for name, w in job.class_weight.items()},
    )
