"""Infer a schema from samples that come one at a time, by the rule for files and topics."""

import re
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from streamfold.schemas import limits
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.streams.columns.inference import NO_TARGET, check_width, infer_features
from streamfold.streams.columns.table import NO_VALUES, NOT_UTF8, shown
from streamfold.streams.formats.dicts import SampleError
from streamfold.streams.formats.json.json_table import sample_table

# A new key is used at once this many times. After that, it waits for the next inference.
_EARLY_INFERENCES = 32
# From this many samples on, a column that cannot be used is reported.
_ENOUGH_TO_REPORT = 256


class KeptSample(NamedTuple):
    features: dict[str, Any]  # plain values
    label: int
    weight: float


class FirstSamples:
    """Keeps the samples that a job would infer from, and infers again as their number doubles."""

    def __init__(self, numeric: Iterable[str], nominal: Iterable[str], text: Iterable[str]) -> None:
        self._job = Job(source="", numeric=tuple(numeric), nominal=tuple(nominal), text=tuple(text))
        self.samples: list[KeptSample] = []
        self._records: list[bytes] = []
        self._keys: set[str] = set()
        self._early_inferences = 0
        self._reported: set[str] = set()

    def declared_schema(self) -> Schema:
        names = (self._job.numeric, self._job.nominal, self._job.text)
        numeric, nominal, text = (tuple(sorted(kind)) for kind in names)
        return Schema(target=NO_TARGET, numeric=numeric, nominal=nominal, text=text)

    def schema_with(self, features: dict[str, Any]) -> Schema | None:
        """Infer the schema with one more sample, if it is time to. The sample is not kept."""
        count = len(self.samples) + 1
        if count.bit_count() > 1 and count < limits.INFERENCE_ROWS:
            if not self._new_keys(features) or self._early_inferences == _EARLY_INFERENCES:
                return None
            self._early_inferences += 1
        table = sample_table([*self._records, _encoded(features)])
        schema = infer_features(table, self._job, refuses=count >= _ENOUGH_TO_REPORT)
        check_width(schema, "The stream")
        if count >= _ENOUGH_TO_REPORT:
            warn_of_unused(schema, self._reported, stacklevel=5)
        return schema

    def add(self, sample: KeptSample) -> None:
        self._records.append(_encoded(sample.features))
        self.samples.append(sample)
        self._keys.update(self._new_keys(sample.features))

    def _new_keys(self, features: dict[str, Any]) -> list[str]:
        if features.keys() <= self._keys:
            return []
        return [key for key in features.keys() - self._keys if features[key] is not None]


def warn_of_unused(schema: Schema, reported: set[str], stacklevel: int) -> None:
    """Warn of the columns that inference has left out, unless they have been reported."""
    unused = {name: why for name, why in schema.left_out.items() if why != NO_VALUES}
    if names := sorted(unused.keys() - reported):
        reported.update(names)
        reasons = " ".join(f"{shown(name)} {unused[name]}." for name in names[:5])
        warnings.warn(f"Not used: {as_arguments(reasons)}", stacklevel=stacklevel)


def as_arguments(message: str) -> str:
    """Reword a message that names options of the command line."""
    return re.sub(r"--(numeric|nominal|text)", r"\1=[...]", message)


def _encoded(features: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(features)
    except UnicodeEncodeError:
        raise SampleError(f"is {NOT_UTF8.reason}") from None
