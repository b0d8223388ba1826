"""Opening saved models, and what a job takes from them."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.learners.base import Learner
from streamfold.learners.catalog import resolve_model, runs_user_code
from streamfold.learners.group import MemberGroup, sum_votes
from streamfold.persistence.model_file import SavedModel
from streamfold.persistence.model_folder import saved_model, saved_models
from streamfold.persistence.route_memory import names_of
from streamfold.persistence.saving import SAVED_KEYS
from streamfold.schemas.blocks import MISSING, Events, Rows, Words
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job, is_topic
from streamfold.streams.columns.derivation import resumed_schema


def load_members(saved: SavedModel, trusted: Collection[str] = ()) -> MemberGroup:
    _require_trust(saved, trusted)
    header = saved.header
    with saved.checking():
        group = MemberGroup(
            resolve_model(header.spec),
            header.schema.with_derived_numbers(),
            header.settings["seed"],
        )
        group.restore(map(saved.member, range(len(group.members))))
        check_classes(group.members, len(names_of(header.schema, saved.memory).classes))
    return group


def check_classes(members: Sequence[Learner[Any]], classes: int) -> None:
    """Predict a row with no values: a learner checks its number of classes only as it votes."""
    shape, yes = members[0].context.shape, np.ones(1, np.bool_)
    numbers, codes = np.full((1, shape.numeric), np.nan), np.full((1, shape.nominal), MISSING, "i4")
    rows = Rows(numbers, codes, Words(np.zeros(2, np.int64), np.zeros(0, np.int32)))
    events = Events(rows, np.ones(1, np.int64), np.full(1, MISSING, "i4"), yes, np.zeros(1), ~yes)
    sum_votes(members, events, classes, alone=False)


def saved_rules(saved: SavedModel, trusted: Collection[str] = ()) -> list[str]:
    names = names_of(saved.header.schema, saved.memory)
    return load_members(saved, trusted).members[0].rules(names)


def saved_trees(place: Path, specs: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield the rules of each saved tree that is among `specs`."""
    for saved in saved_models(place):
        spec = saved.header.spec
        if spec in specs and resolve_model(spec).is_tree:
            yield spec, saved_rules(saved, specs)


def defaults_from_saved(place: Path, named: Collection[str]) -> dict[str, Any]:
    """Read the keys that a job takes from the models that it loads, unless it sets them."""
    found = [saved_model(place, spec) for spec in named] or saved_models(place)
    first = found[0].header
    for saved, spec in zip(found, named, strict=False):
        if saved.header.spec != spec:
            raise StreamfoldError(f"{saved.path} holds {saved.header.spec!r}, not {spec!r}.")
    for saved in found:
        # Loaded here only to refuse a damaged file before any job has started.
        load_members(saved, named)
        if (saved.header.run, saved.header.samples) != (first.run, first.samples):
            raise StreamfoldError(
                f"{found[0].path} and {saved.path} were saved by different runs, so they cannot "
                "go on together. Choose models with --model."
            )
    return saved_keys(found[0], named) | {"models": [saved.header.spec for saved in found]}


def saved_keys(saved: SavedModel, trusted: Collection[str]) -> dict[str, Any]:
    """Give the keys of a job that goes on from one model."""
    _require_trust(saved, trusted)
    header = saved.header
    settings = {key: header.settings[key] for key in SAVED_KEYS if key in header.settings}
    return settings | {"models": [header.spec], "target": header.schema.target}


def stored_schema(job: Job) -> Schema | None:
    """Read the schema of the models that the job loads, and check the job against it."""
    if job.load is None:
        return None
    schema = saved_model(job.load, job.models[0]).header.schema
    declared: dict[str, Collection[str | None]] = {
        "target": {job.target} - {None, schema.target},
        "time": {job.time} - {None, schema.time},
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
    # A file's new columns are added as it is opened, when its first rows give the time scales.
    return resumed_schema(schema, job) if is_topic(job.source) else schema


def _require_trust(saved: SavedModel, trusted: Collection[str]) -> None:
    spec = saved.header.spec
    if spec not in trusted and runs_user_code(spec):
        raise StreamfoldError(
            f"{saved.path} holds a pickled or imported Python model, and loading it would run "
            f"code from the file. If you trust the file, name the model yourself: --model {spec!r}"
        )
