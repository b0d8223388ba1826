"""Infer a schema from a job and the first rows of a file, frame or topic."""

from collections.abc import Iterator

import msgspec
import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Longs
from streamfold.schemas.blocks import PackedBlock
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns import derivation
from streamfold.streams.columns.leaks import LEAK, LeakTest
from streamfold.streams.columns.number_lists import element_names
from streamfold.streams.columns.packed_rows import take
from streamfold.streams.columns.packing import pack, read_numbers
from streamfold.streams.columns.profile import FREE_TEXT, ColumnType, Profile
from streamfold.streams.columns.roles import declared_kinds, time_columns, with_columns
from streamfold.streams.columns.table import TABLE_CELLS, Fault, Kind, Table, shown

# The target of a table whose classes are given apart from it. No column has this name.
NO_TARGET = "\0"
_TARGET_NAMES = ("class", "label", "target")


def infer(table: Table, job: Job) -> Schema:
    rows = _first(table, table.faults, job)
    settled = with_columns(job, table, rows)
    schema = _schema(table, settled, rows)
    check_features(schema, job.source)
    # Infer again without the rows that this schema rejects.
    block, faults = pack(table, schema)
    if not faults.keys().isdisjoint(rows.tolist()):
        rows = _first(table, faults, job)
        schema = _schema(table, settled, rows)
        check_features(schema, job.source)
        block = pack(table, schema)[0]
    first = take(block, np.arange(min(len(rows), len(block))))
    return _with_warnings(derivation.with_hints(schema, table, rows), table, job, first)


def infer_features(table: Table, job: Job, refuses: bool = True) -> Schema:
    """Infer the features of a table that has no target, of which there may be none.

    Unless it `refuses`, a column whose type is in doubt is nominal.
    """
    job = msgspec.structs.replace(job, target=NO_TARGET)
    return _schema(table, job, first_rows(table, table.faults), refuses)


def profiles(
    table: Table, names: list[str], rows: Longs, missing: tuple[str, ...]
) -> Iterator[tuple[str, Profile]]:
    numbers = read_numbers(table, names, missing)[rows]
    for place, name in enumerate(names):
        yield name, Profile(table, name, rows, numbers[:, place], missing)


def first_rows(table: Table, faults: dict[int, Fault]) -> Longs:
    """The rows that types are inferred from."""
    count = min(limits.INFERENCE_ROWS, TABLE_CELLS // 2 // max(1, len(table.names)))
    return np.delete(np.arange(len(table)), list(faults))[:count]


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


def _schema(table: Table, job: Job, rows: Longs, refuses: bool = True) -> Schema:
    target = job.target or NO_TARGET
    types = {name: ColumnType(kind) for name, kind in declared_kinds(job).items() if name != target}
    types |= dict.fromkeys(job.ignore, ColumnType(None, "is ignored"))
    keeps, flagged = {}, {}
    unused = {*job.ignore, *job.text, job.id, job.weight, *time_columns(job).values()}
    entities = derivation.entity_columns(job)
    names = [name for name in _own_columns(table, target, rows) if name not in unused]
    for name, profile in profiles(table, names, rows, job.missing):
        if name == target:
            if name not in job.nominal and (warning := profile.check_target()):
                flagged[name] = warning
        elif name in job.numeric:
            types[name] = ColumnType(Kind.NUMERIC, length=profile.vector_length())
        elif name in entities and name not in types:
            types[name] = derivation.entity_type(table, name, rows)
        elif name not in types:
            types[name] = profile.column_type()
            if refuses and (refusal := types[name].refusal):
                raise StreamfoldError(refusal)
        if name == target or types[name].kind == Kind.NOMINAL:
            keeps[name] = profile.kept_words(is_target=name == target)
    if not any(found.kind for found in types.values()):
        types |= {name: ColumnType(Kind.TEXT) for name in types if types[name].note == FREE_TEXT}

    types = dict(sorted(types.items()))
    vectors = {name: found.length for name, found in types.items() if found.length}
    numeric = {name for name in types if types[name].kind == Kind.NUMERIC} - vectors.keys()
    numeric.update(*(element_names(*vector) for vector in vectors.items()))
    schema = Schema(
        target=target,
        numeric=tuple(sorted(numeric)),
        nominal=tuple(name for name in types if types[name].kind == Kind.NOMINAL),
        text=tuple(name for name in types if types[name].kind == Kind.TEXT),
        vectors=vectors,
        id=job.id,
        weight=job.weight,
        missing=job.missing,
        keeps_na=tuple(sorted(name for name in keeps if "na" in keeps[name])),
        keeps={name: tuple(sorted(keeps[name] - {"na"})) for name in keeps if keeps[name] - {"na"}},
        left_out={name: note for name, (kind, note, *_) in types.items() if note and not kind},
        flagged=flagged | {name: note for name, (kind, note, *_) in types.items() if note and kind},
    )
    return derivation.with_derived(schema, table, job, rows)


def _own_columns(table: Table, target: str, rows: Longs) -> list[str]:
    """List the columns, without keys that occur only in broken or unrelated records."""
    if not table.keyed or not table.names:
        return table.names
    present = np.array([table.present(name) for name in table.names]).reshape(-1, len(table))
    usual = present[present[:, rows].mean(axis=1) > 0.5]
    # An unrelated record shares no key with the usual ones.
    own = rows[usual[:, rows].any(axis=0)] if len(usual) else rows
    wanted = present[:, own].any(axis=1) | ~present.any(axis=1)
    return [name for name, keep in zip(table.names, wanted, strict=True) if keep or name == target]


def check_width(schema: Schema, source: str) -> None:
    if sum(schema.shape) > limits.FEATURES:
        raise StreamfoldError(
            f"{source} has {sum(schema.shape):,} features; the limit is {limits.FEATURES:,}."
        )


def check_features(schema: Schema, source: str) -> None:
    """Refuse a schema with no features, or with too many."""
    check_width(schema, source)
    if not any(schema.shape) and not schema.derived:
        reasons = [f" {shown(name)} {why}." for name, why in list(schema.left_out.items())[:5]]
        raise StreamfoldError(f"{source} has no features to predict from." + "".join(reasons))


def _with_warnings(schema: Schema, table: Table, job: Job, first: PackedBlock) -> Schema:
    """Flag a target that was probably not meant, and features that give it away."""
    target, flagged, labels = schema.target, dict(schema.flagged), first.labels
    if job.target is None and target.lower() not in _TARGET_NAMES:
        for name in table.names:
            if name.lower() in _TARGET_NAMES:
                flagged[target] = f"is predicted, as the last column; or use --target {shown(name)}"
    if len(labels.names) == 1 and job.unlabelled is None and job.labels is None:
        flagged[target] = (
            f"is the target, but has only one class, {shown(labels.names[0])}, in the first "
            f"{len(first):,} rows; --target names another column"
        )
    values = [*first.numbers.T, *(column.codes for column in first.categories)]
    columns = dict(zip((*schema.numeric, *schema.nominal), values, strict=True))
    test = LeakTest(labels.codes)
    flagged |= {
        name: LEAK for name in table.names if name in columns and test.is_leak(columns[name])
    }
    return msgspec.structs.replace(schema, flagged=flagged)
