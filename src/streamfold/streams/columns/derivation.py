"""Choose a schema's derived features, and time scales that suit the first rows."""

import shlex
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Longs
from streamfold.schemas.blocks import NO_TIME
from streamfold.schemas.derived import NO_KEY, OF_LABELS, OF_NUMBERS, Derived, parse_feature
from streamfold.schemas.durations import milliseconds
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.spec import suggestion
from streamfold.streams.columns.entity_keys import read_keys
from streamfold.streams.columns.label_records import check_label_keys
from streamfold.streams.columns.names import class_name, missing_words
from streamfold.streams.columns.packed_rows import take_coded
from streamfold.streams.columns.packing import read_names
from streamfold.streams.columns.profile import ColumnType
from streamfold.streams.columns.table import Kind, Table, shown
from streamfold.streams.columns.times import read_times, time_unit

_DURATIONS = [
    milliseconds(text) for text in ("1s", "10s", "1m", "10m", "1h", "6h", "1d", "7d", "30d", "180d")
]
_SAMPLE_COUNTS = [10**power for power in range(1, 9)]
# For a stream that has too few rows to judge by.
_DEFAULT_DURATIONS = [milliseconds(text) for text in ("1h", "1d", "7d")]
_DEFAULT_SAMPLE_COUNTS = [1000, 10_000, 100_000]
_FEWEST_ROWS = 100
_EVENTS_IN_MIDDLE_SCALE = 3
# Up to this many numeric columns get a mean at every scale. More get the longest only.
_FEW_NUMBERS = 2
_MOST_NUMBERS = 32
_MOST_RATED_CLASSES = 8
_MANY_VALUES = 50


def entity_columns(job: Job) -> list[str]:
    """List the columns that name entities, in `entities` or in a feature's `by`."""
    named = (name for spec in job.features for name in parse_feature(spec).by)
    return list(dict.fromkeys((*job.entities, *named)))


def entity_type(table: Table, name: str, rows: Longs) -> ColumnType:
    """Use an entity's name as a category too, if each name has rows enough to learn from."""
    if len(_frequencies(_keys(table, name, rows))) <= max(20, len(rows) // 10):
        return ColumnType(Kind.NOMINAL)
    return ColumnType(None, "names an entity, whose history is used in its place")


def with_derived(schema: Schema, table: Table, job: Job, rows: Longs) -> Schema:
    """Complete a newly inferred schema with the job's times and derived features."""
    schema = replace(schema, time=job.time)
    for name in (job.time, job.label_time):
        if name is not None and name in table.columns and schema.time_unit == "epoch":
            schema = replace(schema, time_unit=time_unit(table.numbers([name])[rows, 0]))
    if job.time is not None:
        schema = replace(
            schema, derived=(Derived("hour", of=job.time), Derived("weekday", of=job.time))
        )
    return _extended(schema, job, table, rows)


def resumed_schema(stored: Schema, job: Job, table: Table | None = None) -> Schema:
    """Add to a stored schema the columns and derived features that the job names besides.

    `table` holds the source's first rows, from which a new entity gets its time scales.
    """
    used = {*stored.numeric, *stored.nominal, *stored.text}
    reserved = {stored.target, stored.id, stored.weight, stored.time, job.label_time}
    for key, before in (("numeric", stored.numeric), ("nominal", stored.nominal)):
        for name in sorted(set(getattr(job, key)) - {*before, stored.target}):
            if name in used | reserved:
                raise StreamfoldError(
                    f"`{key}` names {shown(name)}, but the stored models use it in another way."
                )
    added = {*job.numeric, *job.nominal} - {stored.target}
    schema = replace(
        stored,
        numeric=tuple(sorted({*stored.numeric, *job.numeric})) if job.numeric else stored.numeric,
        nominal=tuple(sorted({*stored.nominal, *job.nominal} - {stored.target})),
        left_out={name: why for name, why in stored.left_out.items() if name not in added},
    )
    rows = np.zeros(0, np.int64)
    if table is not None:
        rows = np.delete(np.arange(len(table)), list(table.faults))[: limits.INFERENCE_ROWS]
    return _extended(schema, job, table, rows)


def _extended(schema: Schema, job: Job, table: Table | None, rows: Longs) -> Schema:
    check_label_keys(job, schema)
    entities = [name for name in dict.fromkeys(job.entities) if name not in schema.entities]
    asked = [_checked(spec, schema, job) for spec in job.features]
    standard = [
        feature for name in entities for feature in _standard_set(name, schema, job, table, rows)
    ]
    derived = tuple(dict.fromkeys((*schema.derived, *standard, *asked)))
    keys = tuple(dict.fromkeys(name for feature in derived for name in feature.key_columns))
    for name in keys:
        if name in (schema.target, job.label_time):
            raise StreamfoldError(
                f"{shown(name)} is not known when a sample arrives, so no feature can be derived "
                "from it. For the share of a class, use label-rate."
            )
        if table is not None and name not in (*table.columns, *schema.keys):
            raise StreamfoldError(
                f"{job.source} has no column {shown(name)}, named for a derived feature."
                f"{suggestion(name, table.names)}"
            )
    if (count := sum(schema.shape) + len(derived)) > limits.FEATURES:
        raise StreamfoldError(f"That makes {count:,} features; the limit is {limits.FEATURES:,}.")
    return replace(
        schema,
        label_time=None if job.labels else job.label_time,
        entities=(*schema.entities, *entities),
        keys=keys,
        derived=derived,
    )


def _checked(spec: str, schema: Schema, job: Job) -> Derived:
    feature = parse_feature(spec)
    if feature.statistic in OF_NUMBERS and feature.of not in schema.numeric:
        raise StreamfoldError(
            f"In {spec!r}: {shown(feature.of or '')} is not a numeric feature."
            f"{suggestion(feature.of or '', schema.numeric)}"
        )
    if feature.statistic == "distinct" and feature.of in feature.by:
        raise StreamfoldError(f"In {spec!r}: `of` is among `by`, so it has one value an entity.")
    if feature.statistic in OF_LABELS:
        label = feature.label or job.positive
        feature = replace(
            feature, label=label and class_name(label, missing_words(schema, schema.target))
        )
    if not feature.over:
        return replace(feature, in_samples=schema.time is None)
    if not feature.in_samples and schema.time is None and not is_topic(job.source):
        raise StreamfoldError(
            f"In {spec!r}: a duration needs --time. Name the column, or give a number of samples."
        )
    return feature


def _standard_set(
    entity: str, schema: Schema, job: Job, table: Table | None, rows: Longs
) -> Iterator[Derived]:
    by, in_samples = (entity,), schema.time is None
    scales = _scales(entity, schema, table, rows)
    yield Derived("since-last", by, in_samples=in_samples)
    for over in scales:
        yield Derived("count", by, None, over, in_samples)
    numeric = [name for name in schema.numeric if name != entity][:_MOST_NUMBERS]
    for name in numeric:
        for over in scales if len(numeric) <= _FEW_NUMBERS else scales[-1:]:
            yield Derived("mean", by, name, over, in_samples)
            yield Derived("ratio", by, name, over, in_samples)
    for label in _rated_classes(schema, job, table, rows):
        yield Derived("label-streak", by, None, 0, in_samples, label)
        for over in scales:
            yield Derived("label-rate", by, None, over, in_samples, label)


def _scales(entity: str, schema: Schema, table: Table | None, rows: Longs) -> list[int]:
    """Choose three time scales, from the usual gap between an entity's events."""
    default = _DEFAULT_SAMPLE_COUNTS if schema.time is None else _DEFAULT_DURATIONS
    if schema.entities:
        counts = (
            f for f in schema.derived if f.statistic == "count" and f.by == schema.entities[:1]
        )
        default = [feature.over for feature in counts][:3]
    if table is None or len(rows) < _FEWEST_ROWS:
        return default
    if schema.time is None:
        return _from_ladder(_SAMPLE_COUNTS, _samples_between(_keys(table, entity, rows)))
    # A topic's first records come from several partitions, so they are put in order of time.
    times, faults = read_times(table, schema.time, schema.time_unit, required=True)
    good = np.delete(np.arange(len(table)), list(faults | table.faults))
    rows = good[np.argsort(times[good], kind="stable")][: limits.INFERENCE_ROWS]
    if len(rows) < _FEWEST_ROWS:
        return default
    early, late = np.quantile(times[rows], [0.05, 0.95])
    between_samples = (late - early) / (0.9 * len(rows))
    if between_samples == 0:
        return default
    return _from_ladder(_DURATIONS, between_samples * _samples_between(_keys(table, entity, rows)))


def _samples_between(keys: Longs) -> float:
    """Estimate the samples from one event of an entity to its next, from pairs that match."""
    counts = _frequencies(keys)
    return float(len(keys) * (len(keys) - 1) / max(1, (counts * (counts - 1)).sum()))


def _from_ladder(ladder: Sequence[int], gap: float) -> list[int]:
    middle = int(
        np.clip(np.searchsorted(ladder, _EVENTS_IN_MIDDLE_SCALE * gap), 1, len(ladder) - 2)
    )
    return list(ladder[middle - 1 : middle + 2])


def _rated_classes(schema: Schema, job: Job, table: Table | None, rows: Longs) -> list[str | None]:
    """List the classes that get a label rate. None stands for the positive class of two."""
    if job.positive is not None:
        return [class_name(job.positive, missing_words(schema, schema.target))]
    if table is None or schema.target not in table.columns:
        return [None]
    labels = take_coded(read_names(table, schema, schema.target), rows)
    counts = np.bincount(labels.codes + 1, minlength=len(labels.names) + 1)[1:]
    # A class that occurs once may be a typing error.
    common = sorted(
        (-count, name) for count, name in zip(counts, labels.names, strict=True) if count > 1
    )
    if len(common) <= 2:
        return [None]
    return [*sorted(name for _, name in common[:_MOST_RATED_CLASSES])]


def with_hints(schema: Schema, table: Table, rows: Longs) -> Schema:
    """Point out the columns that --time and --entity could use."""
    left_out, flagged = dict(schema.left_out), dict(schema.flagged)
    notes = dict.fromkeys(schema.nominal, "") | flagged | left_out
    for name, note in notes.items():
        if name not in table.columns or name in (*schema.keys, schema.target):
            continue
        hint = None
        if "timestamp" in note and schema.time is None:
            unit = time_unit(table.numbers([name])[rows, 0])
            if np.mean(read_times(table, name, unit, False)[0][rows] != NO_TIME) > 0.9:
                hint = f"is a timestamp: try --time {shlex.quote(name)}"
                note = "" if name in left_out else "it is used as a number"
        elif name in schema.nominal or "an id" in note:
            counts = _frequencies(_keys(table, name, rows))
            if len(counts) > _MANY_VALUES and np.count_nonzero(counts > 1) > len(rows) / 200:
                hint = f"repeats: try --entity {shlex.quote(name)}"
        if hint is not None:
            notes_of_kind = left_out if name in left_out else flagged
            notes_of_kind[name] = f"{hint} ({note})" if note else hint
    return replace(schema, left_out=left_out, flagged=flagged)


def _keys(table: Table, name: str, rows: Longs) -> Longs:
    if name not in table.columns:
        return np.zeros(0, np.int64)
    return read_keys(table.strings(name).gather(rows), frozenset())


def _frequencies(keys: Longs) -> Longs:
    return np.asarray(np.unique(keys[keys != NO_KEY], return_counts=True)[1])
