"""Using saved models: to predict, to read as rules, or to go on learning."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.evaluation.metrics.positive import decision_rule
from streamfold.learners.base import Learner, Names
from streamfold.learners.catalog import Model, resolve_model
from streamfold.learners.group import sum_votes as poll
from streamfold.persistence.model_file import Memory, SavedModel, model_file, saved_models
from streamfold.pipeline.route.coding import Coder
from streamfold.pipeline.score import decided
from streamfold.schemas.blocks import Events, PackedBlock, Predictions
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job


class LoadedModel:
    """A saved model that predicts and learns nothing more."""

    def __init__(self, saved: SavedModel, trusted: Collection[str] = ()) -> None:
        header = saved.header
        self.schema, self._memory = header.schema, header.memory
        self._model = model = _trusted_model(saved, trusted)
        self._coder = Coder(self.schema)
        self._coder.restore(self._memory.dictionaries)
        self.classes = self._coder.classes.names
        job = Job(source="", positive=header.positive, threshold=header.threshold)
        self._rule = decision_rule(job, self.classes)
        self._members: list[Learner[Any]] = []
        for member in range(model.units):
            features = self.schema.numeric + self.schema.nominal
            self._members.append(model.learner(self.schema.shape, header.seed, 0, member, features))
            self._members[-1].restore(saved.member(member))
        self._predicted = 0

    def predict(self, block: PackedBlock) -> Predictions:
        """Samples are numbered from 1. Their labels are the block's own, so they are left out."""
        count, before = len(block), self._predicted
        self._predicted += count
        sample, no_labels = np.arange(before, before + count) + 1, np.full(count, -1, np.int32)
        events = Events(
            self._coder.rows(block),
            self._memory.samples + sample,
            no_labels,
            np.ones(count, np.bool_),
            np.zeros(count),
        )
        votes, _ = poll(self._members, events, len(self.classes), len(self._members) == 1)
        predicted, probabilities = decided(votes, self._rule)
        return Predictions(
            model=self._model.spec,
            role=0,
            classes=self.classes,
            sample=sample,
            label=no_labels,
            predicted=predicted,
            probabilities=probabilities,
        )

    def rules(self) -> list[str]:
        return self._members[0].rules(names_of(self.schema, self._memory))


def names_of(schema: Schema, memory: Memory) -> Names:
    categories = [memory.dictionaries["categories"][name] for name in schema.nominal]
    return Names(schema.numeric, schema.nominal, categories, memory.dictionaries["classes"])


def is_tree(model: Model) -> bool:
    return model.units == 1 and model.learner_type.rules is not Learner.rules


def saved_trees(place: Path, specs: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """The rules of those of the saved models that are trees and are among `specs`."""
    for saved in saved_models(place):
        spec = saved.header.spec
        if spec in specs and is_tree(resolve_model(spec)):
            yield spec, LoadedModel(saved).rules()


def defaults_from_saved(place: Path, named: Collection[str]) -> dict[str, Any]:
    """The keys that a job takes from the models that it loads, unless it sets them itself."""
    found = [SavedModel(model_file(place, spec)) for spec in named] or saved_models(place)
    first = found[0].header
    for saved, spec in zip(found, named, strict=False):
        if saved.header.spec != spec:
            raise StreamfoldError(f"{saved.path} holds {saved.header.spec!r}, not {spec!r}.")
    for saved in found:
        _trusted_model(saved, named)
        if (saved.memory.run, saved.memory.samples) != (first.memory.run, first.memory.samples):
            raise StreamfoldError(
                f"{found[0].path} and {saved.path} were saved by different runs, so they cannot "
                "go on together. Choose models with --model."
            )
    return {
        "models": [saved.header.spec for saved in found],
        "seed": first.seed,
        "target": first.schema.target,
        "positive": first.positive,
        "threshold": first.threshold,
    }


def stored_schema(job: Job) -> Schema | None:
    """The schema of the models that the job goes on from, if it does."""
    if job.load is None:
        return None
    schema = SavedModel(model_file(Path(job.load), job.models[0])).header.schema
    declared: dict[str, Collection[str | None]] = {
        "target": {job.target} - {None, schema.target},
        "numeric": set(job.numeric) - set(schema.numeric),
        "nominal": set(job.nominal) - set(schema.nominal),
        "text": set(job.text) - set(schema.text),
        "ignore": set(job.ignore) & {*schema.numeric, *schema.nominal, *schema.text},
        "id": {job.id} - {None, schema.id},
        "weight": {job.weight} - {None, schema.weight},
    }
    for key, columns in declared.items():
        for column in columns:
            raise StreamfoldError(
                f"`{key}` names {column!r}, but the saved model was not trained that way."
            )
    return schema


def _trusted_model(saved: SavedModel, trusted: Collection[str]) -> Model:
    model = resolve_model(saved.header.spec)
    if model.learner_type.runs_user_code and model.spec not in trusted:
        raise StreamfoldError(
            f"{saved.path} holds a pickled Python model, and loading it would run code from the "
            f"file. If you trust the file, name the model yourself: --model {model.spec!r}"
        )
    return model
