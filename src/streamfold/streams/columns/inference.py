"""Infer a schema from a job and the first rows of a file, frame or topic."""

from collections.abc import Iterator

import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Longs
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.schemas.spec import suggestion
from streamfold.streams.columns.packed_rows import take_coded
from streamfold.streams.columns.packing import pack
from streamfold.streams.columns.profile import ColumnType, Profile
from streamfold.streams.columns.table import TABLE_CELLS, Fault, Kind, Table, shown
from streamfold.streams.formats.json.json_table import JsonTable

_TARGET_NAMES = ("class", "label", "target")


def infer(table: Table, job: Job) -> Schema:
    rows = _first(table, table.faults, job)
    target = _target(table, job, rows)
    _check_names(table, job, _roles(job, target), target)
    schema = _schema(table, job, target, rows)
    # Infer again without the rows that this schema rejects.
    faults = pack(table, schema)[1]
    if not faults.keys().isdisjoint(rows.tolist()):
        schema = _schema(table, job, target, _first(table, faults, job))
    return schema


def profiles(table: Table, names: list[str], rows: Longs) -> Iterator[tuple[str, Profile]]:
    numbers = table.numbers(names)[rows]
    for place, name in enumerate(names):
        yield name, Profile(table, name, rows, numbers[:, place])


def first_rows(table: Table, faults: dict[int, Fault]) -> Longs:
    """The rows that types are inferred from."""
    count = min(limits.INFERENCE_ROWS, TABLE_CELLS // 2 // max(1, len(table.names)))
    return np.delete(np.arange(len(table)), list(faults))[:count]


def declared_kinds(job: Job) -> dict[str, Kind]:
    named = ((Kind.NUMERIC, job.numeric), (Kind.NOMINAL, job.nominal), (Kind.TEXT, job.text))
    return {name: kind for kind, names in named for name in names}


def _first(table: Table, faults: dict[int, Fault], job: Job) -> Longs:
    if not len(table):
        raise StreamfoldError(f"{job.source} has no rows.")
    rows = first_rows(table, faults)
    if not len(rows):
        reason, column = faults[0]
        place = "Record 1" if table.lines is None else f"Line {table.lines[0]}"
        within = "" if column is None else f", column {shown(column)}"
        raise StreamfoldError(
            f"None of the first rows of {job.source} can be used. {place}{within}: {reason}."
        )
    return rows


def _target(table: Table, job: Job, rows: Longs) -> str:
    if job.target is not None:
        return job.target
    if isinstance(table, JsonTable):
        raise StreamfoldError(
            "JSON has no last column, so name the one to predict with --target. "
            f"The keys are: {_listed(table.names)}."
        )
    others = {*job.ignore, *job.text, job.id, job.weight}
    candidates = [name for name in table.names if name not in others]
    if not candidates:
        raise StreamfoldError(f"{job.source} has no column left to predict.")
    if not any(take_coded(table.texts(candidates[-1]), rows).names):
        raise StreamfoldError(
            f"The last column of {job.source}, {shown(candidates[-1])}, has no values in the "
            "first rows. Name the column to predict with --target."
        )
    return candidates[-1]


def _roles(job: Job, target: str) -> dict[str, str]:
    """Each column that the job names, and the option that names it."""
    named = [("target", target), ("id", job.id), ("weight", job.weight)]
    for option in ("ignore", "numeric", "nominal", "text"):
        named += [(option, name) for name in getattr(job, option)]
    roles: dict[str, str] = {}
    for option, name in named:
        if name is None or (option, name) == ("nominal", target):
            continue
        if roles.setdefault(name, option) != option:
            raise StreamfoldError(
                f"{shown(name)} is named for both {roles[name]} and {option}. Choose one."
            )
    return roles


def _check_names(table: Table, job: Job, roles: dict[str, str], target: str) -> None:
    if len(table.names) - sum(role == "ignore" for role in roles.values()) > limits.FEATURES + 3:
        raise StreamfoldError(
            f"{job.source} has {len(table.names):,} columns; the limit is {limits.FEATURES:,}."
        )
    for name, option in roles.items():
        if name in table.columns or (name == target and job.labels is not None):
            continue
        # A JSON key may first appear in later records, so only a likely misspelling is an error.
        near = suggestion(name, [other for other in table.names if other not in roles])
        if isinstance(table, JsonTable) and option in ("numeric", "nominal", "text"):
            if not any(other.casefold() == name.casefold() for other in table.names):
                continue
        elif isinstance(table, JsonTable) and option == "ignore" and not near:
            continue
        raise StreamfoldError(
            f"{job.source} has no column {shown(name)}, named for {option}.{near} "
            f"The columns are: {_listed(table.names)}."
        )


def _schema(table: Table, job: Job, target: str, rows: Longs) -> Schema:
    types = {name: ColumnType(kind) for name, kind in declared_kinds(job).items() if name != target}
    types |= dict.fromkeys(job.ignore, ColumnType(None, "is ignored"))
    keeps_na, flagged = [], {}
    unused = {*job.ignore, *job.text, *job.numeric, job.id, job.weight}
    names = [name for name in _own_columns(table, target, rows) if name not in unused]
    for name, profile in profiles(table, names, rows):
        if name == target:
            if name not in job.nominal and (warning := profile.check_target()):
                flagged[name] = warning
        elif name not in types:
            types[name] = profile.column_type()
        if (name == target or types[name].kind == Kind.NOMINAL) and profile.keeps_na():
            keeps_na.append(name)

    if job.target is None and target.lower() not in _TARGET_NAMES:
        for name in types:
            if name.lower() in _TARGET_NAMES:
                flagged[target] = f"is predicted, as the last column; or use --target {shown(name)}"

    ordered = sorted(types.items())
    flagged |= {name: note for name, (kind, note) in ordered if kind and note}
    schema = Schema(
        target=target,
        numeric=tuple(name for name, (kind, _) in ordered if kind == Kind.NUMERIC),
        nominal=tuple(name for name, (kind, _) in ordered if kind == Kind.NOMINAL),
        text=tuple(name for name, (kind, _) in ordered if kind == Kind.TEXT),
        id=job.id,
        weight=job.weight,
        keeps_na=tuple(sorted(keeps_na)),
        left_out={name: note for name, (kind, note) in ordered if not kind and note},
        flagged=flagged,
    )
    _check_features(schema, job)
    return schema


def _own_columns(table: Table, target: str, rows: Longs) -> list[str]:
    """List the columns, without keys that occur only in broken or unrelated records."""
    if not isinstance(table, JsonTable):
        return table.names
    present = np.array([table.present(name) for name in table.names]).reshape(-1, len(table))
    usual = present[present[:, rows].mean(axis=1) > 0.5]
    # An unrelated record shares no key with the usual ones.
    own = rows[usual[:, rows].any(axis=0)] if len(usual) else rows
    wanted = present[:, own].any(axis=1) | ~present.any(axis=1)
    return [name for name, keep in zip(table.names, wanted, strict=True) if keep or name == target]


def _check_features(schema: Schema, job: Job) -> None:
    if sum(schema.shape) > limits.FEATURES:
        raise StreamfoldError(
            f"{job.source} has {sum(schema.shape):,} features; the limit is {limits.FEATURES:,}."
        )
    if not any(schema.shape):
        reasons = [f" {shown(name)} {why}." for name, why in list(schema.left_out.items())[:5]]
        raise StreamfoldError(
            f"{job.source} has no features to predict {shown(schema.target)} from."
            + "".join(reasons)
        )


def _listed(names: list[str]) -> str:
    return ", ".join(map(shown, names[:30])) + (", …" if len(names) > 30 else "")
