"""The columns that a job names: its target, and those to keep, drop or type."""

import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase

import msgspec

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Longs
from streamfold.schemas.job import Job
from streamfold.schemas.spec import suggestion
from streamfold.streams.columns.packed_rows import take_coded
from streamfold.streams.columns.profile import is_free_text
from streamfold.streams.columns.table import ROW_WEIGHT, Kind, Table, shown

_TYPES = ("numeric", "nominal", "text")


def with_columns(job: Job, table: Table, rows: Longs) -> Job:
    """Settle the target, and turn `only` and `ignore` into the exact names to leave out."""
    if job.weight is None and ROW_WEIGHT in table.columns and ROW_WEIGHT not in job.ignore:
        job = msgspec.structs.replace(job, weight=ROW_WEIGHT)
    typed = declared_kinds(job)
    roles = {job.target, job.id, job.weight, *time_columns(job).values()}
    # A pattern passes over the columns that other options name.
    ignore = [name for name in job.ignore if name in table.columns]
    ignore += [name for name in _matches(job, "ignore", table) if name not in {*roles, *typed}]
    if job.weight != ROW_WEIGHT and ROW_WEIGHT in table.columns:
        ignore.append(ROW_WEIGHT)
    target = job.target or _last_column(
        table, job, {*ignore, *roles, *job.text, *job.entities}, rows
    )
    job = msgspec.structs.replace(job, target=target, ignore=tuple(dict.fromkeys(ignore)))
    _check_names(table, job)
    if job.only:
        kept = {*_matches(job, "only", table), *job.only, *roles, target}
        ignore = [name for name in [*table.names, *typed] if name not in kept]
        job = msgspec.structs.replace(job, ignore=tuple(dict.fromkeys([*job.ignore, *ignore])))
    if len(table.names) - len(job.ignore) > limits.FEATURES + 3:
        raise StreamfoldError(
            f"{job.source} has {len(table.names):,} columns; the limit is {limits.FEATURES:,}."
        )
    return job


def declared_kinds(job: Job) -> dict[str, Kind]:
    named = ((Kind.NUMERIC, job.numeric), (Kind.NOMINAL, job.nominal), (Kind.TEXT, job.text))
    return {name: kind for kind, names in named for name in names}


def time_columns(job: Job) -> dict[str, str | None]:
    """Name the samples' columns of times. With `labels`, `label_time` is a field of that topic."""
    return {"time": job.time, "label_time": None if job.labels else job.label_time}


def _matches(job: Job, option: str, table: Table) -> list[str]:
    """List the columns that an option's names and patterns stand for."""
    matches: list[str] = []
    named = {job.target, job.id, *job.ignore}
    free = [name for name in table.names if name not in named]
    for pattern in getattr(job, option):
        found = [pattern] if pattern in table.columns else _matching(pattern, table.names)
        # A key may first appear in later records, so only a likely misspelling is an error.
        may_come = table.keyed and (option == "ignore" or pattern in declared_kinds(job))
        if not found and (not may_come or suggestion(pattern, free)):
            raise _no_column(table, job, pattern, option, free)
        matches += found or [pattern]
    return matches


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    """`user` stands for its members, such as `user.age`, and `user.*` for a list named `user`."""
    patterns = (pattern, f"{pattern}.*", pattern.removesuffix(".*"))
    return [name for name in names if any(fnmatchcase(name, form) for form in patterns)]


def _last_column(table: Table, job: Job, others: set[str | None], rows: Longs) -> str:
    if table.keyed:
        raise StreamfoldError(
            "Records have no last column, so name the one to predict with --target. "
            f"The keys are: {_listed(table.names)}."
        )
    candidates = [name for name in table.names if name not in others and name not in table.index]
    if not candidates:
        raise StreamfoldError(f"{job.source} has no column left to predict.")
    values = take_coded(table.texts(candidates[-1]), rows).names
    if not any(values):
        raise StreamfoldError(
            f"The last column of {job.source}, {shown(candidates[-1])}, has no values in the "
            "first rows. Name the column to predict with --target."
        )
    # Collections of text often have the class first, and nothing else.
    return candidates[0 if len(candidates) == 2 and is_free_text(values, len(rows)) else -1]


def _check_names(table: Table, job: Job) -> None:
    named = [("target", job.target), ("id", job.id), ("weight", job.weight)]
    named += time_columns(job).items()
    named += [(option, name) for option in ("ignore", *_TYPES) for name in getattr(job, option)]
    roles: dict[str, str] = {}
    for option, name in named:
        if name is None or (option, name) == ("nominal", job.target):
            continue
        if roles.setdefault(name, option) != option:
            raise StreamfoldError(
                f"{shown(name)} is named for both {roles[name]} and {option}. Choose one."
            )
    for name, option in roles.items():
        if name in table.columns or option == "ignore" or (option == "target" and job.labels):
            continue
        # A key may first appear in later records, so only a wrong case is an error.
        if (
            table.keyed
            and option in _TYPES
            and name.casefold() not in map(str.casefold, table.names)
        ):
            continue
        raise _no_column(table, job, name, option, [x for x in table.names if x not in roles])


def _no_column(table: Table, job: Job, name: str, option: str, free: list[str]) -> StreamfoldError:
    hint = suggestion(name, free)
    if table.keyed and (envelope := _envelope_of(table, name)):
        hint = (
            f" It is within {shown(envelope)}: to read that, use --unwrap {shlex.quote(envelope)}."
        )
    return StreamfoldError(
        f"{job.source} has no column {shown(name)}, named for {option}.{hint} "
        f"The columns are: {_listed(table.names)}."
    )


def _envelope_of(table: Table, name: str) -> str | None:
    """Find the object that has a member of this name, also if it is JSON in a string."""
    for column in table.names:
        if column.endswith(f".{name}"):
            return column.removesuffix(f".{name}")
        if any(f'"{name}"' in table.text(column, row) for row in range(min(len(table), 10))):
            return column
    return None


def _listed(names: list[str]) -> str:
    return ", ".join(map(shown, names[:30])) + (", …" if len(names) > 30 else "")
