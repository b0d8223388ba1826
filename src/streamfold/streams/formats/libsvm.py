"""LIBSVM files: a class, then INDEX:VALUE for each feature that is not 0."""

import io
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Floats
from streamfold.schemas.features import Schema
from streamfold.streams.columns.frame_table import FrameTable
from streamfold.streams.columns.packing import used_columns
from streamfold.streams.columns.table import Fault, Kind, Table
from streamfold.streams.formats.line_records import LineReader
from streamfold.streams.formats.text_buffer import TextBuffer

_LINE = re.compile(rb"\s*[-+.,\deE]+(?:\s+qid:\d+)?(?:\s+\d+:[-+.\deE]+)+\s*(?:#.*)?")
_FEATURE = re.compile(r"x(\d+)")
_BAD_LINE = Fault("not a LIBSVM row: a number, then INDEX:VALUE pairs with rising indices")
_TARGET = "label"
# The highest index that scikit-learn can hold. A sparse matrix costs nothing for its width.
_WIDTH = (1 << 31) - 1


@dataclass(kw_only=True)
class _LibsvmTable(FrameTable):
    records: list[bytes]
    unknown: dict[str, int] = field(default_factory=dict)

    def raw(self, row: int) -> bytes:
        return self.records[row]

    def unknown_keys(self, rejected: object) -> dict[str, int]:
        return self.unknown


def is_libsvm(text: TextBuffer) -> bool:
    lines = [line for line in text.lines.split(b"\n", 50)[:-1] if line.strip()[:1] not in b"#"]
    return sum(bool(_LINE.fullmatch(line)) for line in lines) > len(lines) / 2


def libsvm_reader(text: TextBuffer) -> LineReader:
    """The features are x1 up to the highest index in the first rows, and the class is `label`."""
    if find_spec("sklearn") is None:
        raise StreamfoldError(
            f"{text.name} is a LIBSVM file. To read it, install streamfold[sklearn]."
        )
    indices = _parsed(text.lines.split(b"\n")[:-1])[0].indices
    if (highest := int(indices.max(initial=0))) > limits.FEATURES:
        raise StreamfoldError(
            f"{text.name} is a LIBSVM file with {highest:,} features; "
            f"the limit is {limits.FEATURES:,}."
        )
    known = range(int(indices.min(initial=1)), highest + 1)
    return LineReader(text, partial(_table, known), is_json=False, width=len(known), comment=b"#")


def _table(known: range, records: list[bytes], schema: Schema | None) -> Table:
    if schema is None:
        indices = list(known)
    else:
        # A saved model may know features that this file's first rows lack.
        names = used_columns(schema)
        indices = [int(found[1]) for found in map(_FEATURE.fullmatch, names) if found]
    matrix, labels, faults = _parsed(records)
    others = matrix.indices[~np.isin(matrix.indices, [*known, *indices])]
    matrix.resize(len(records), max(known.stop, *indices, 0) + 1)
    names = [*(f"x{index}" for index in indices), _TARGET]
    return _LibsvmTable(
        names=names,
        faults=faults,
        sparse=True,
        declared=dict.fromkeys(names[:-1], Kind.NUMERIC),
        frame=pl.DataFrame(np.column_stack([matrix[:, indices].toarray(), labels]), orient="row"),
        records=records,
        unknown={f"x{index}": count for index, count in Counter(others.tolist()).most_common(100)},
    )


def _parsed(lines: list[bytes]) -> tuple[Any, Floats, dict[int, Fault]]:
    """Parse lines into a sparse matrix, classes and faults, with a row for each line."""
    from scipy.sparse import vstack
    from sklearn.datasets import load_svmlight_file

    try:
        text = io.BytesIO(b"\n".join(lines))
        matrix, labels = load_svmlight_file(text, n_features=_WIDTH, zero_based=True)
        if len(labels) == len(lines):
            return matrix, labels, {}
    except (ValueError, OverflowError):
        pass
    if len(lines) == 1:
        return *_parsed([b"0"])[:2], {0: _BAD_LINE}
    # One bad line fails them all, so each half is tried by itself.
    half = len(lines) // 2
    first, second = _parsed(lines[:half]), _parsed(lines[half:])
    faults = first[2] | {half + row: fault for row, fault in second[2].items()}
    return vstack([first[0], second[0]]), np.concatenate([first[1], second[1]]), faults
