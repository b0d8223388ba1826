"""Ways to read input in tests, and blocks as plain values."""

import json
import math
import os

import numpy as np

from streamfold.schemas.blocks import Origins
from streamfold.schemas.job import Job
from streamfold.streams.columns.packed_rows import concat
from streamfold.streams.columns.strings import list_of
from streamfold.streams.kafka.records import parse_records
from streamfold.streams.sources import open_file, open_frame

LONG = bool(os.environ.get("STREAMFOLD_LONG"))


def read(path, **keys):
    source = open_file(Job(source=str(path), **keys))
    return source.schema, concat(list(source.blocks()))


def read_text(folder, content, name="data.csv", **keys):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(path, **keys)


def parse(schema, values, from_labels=None):
    """Records given as bytes, None or anything that JSON can hold."""
    values = [v if v is None or isinstance(v, bytes) else json.dumps(v).encode() for v in values]
    count = len(values)
    origins = Origins(
        np.zeros(count, bool) if from_labels is None else np.array(from_labels, bool),
        np.full(count, 3, np.int32),
        np.arange(count),
        np.arange(count) * 10,
    )
    return parse_records(schema, values, origins, ("samples", "labels"))


def names_of(column):
    return [None if code < 0 else column.names[code] for code in column.codes]


def rows_of(block):
    """Each row as a tuple: its numbers, its categories and its label. None is missing."""
    numbers = [[None if math.isnan(x) else x for x in row] for row in block.numbers.tolist()]
    names = zip(*map(names_of, [*block.categories, block.labels]), strict=True)
    return [(*row, *rest) for row, rest in zip(numbers, names, strict=True)]


def content_of(block):
    """All that a learner can tell about a block, to the bit."""
    return (
        block.numbers.tobytes(),
        [names_of(column) for column in (*block.categories, block.labels)],
        block.words.starts.tolist(),
        block.words.buckets.tolist(),
        None if block.weights is None else block.weights.tobytes(),
        None if block.ids is None else list_of(block.ids),
        [None if x is None else x.tolist() for x in (block.times, block.label_times, block.keys)],
    )


def read_frame(data, **keys):
    source = open_frame(data, Job(source="frame", **keys))
    return source.schema, concat(list(source.blocks()))
