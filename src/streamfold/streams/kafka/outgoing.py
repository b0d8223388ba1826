"""Results as Kafka messages: frames of a `key` that identifies each, and a JSON `value`."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamfold.schemas.blocks import Predictions
from streamfold.schemas.messages import Prediction, Rejection
from streamfold.schemas.reports import Report
from streamfold.schemas.trimming import encode_within
from streamfold.streams.columns.strings import series_of

_COLUMNS = {"key": pl.String, "value": pl.String}
# Kafka's default max.message.bytes is a little more.
USUAL_LIMIT = 1_000_000
# The least limits under which every message can be made to fit.
LEAST_LIMITS = {"metrics": 5_500, "rejected": 1_000, "predictions": 10_000}
# What Kafka adds to a key and a value.
_OVERHEAD_BYTES = 128
_MOST_CHARACTERS = 4_000
_NUMBER_BYTES = 26
_VERSION = Prediction(id="", sample=0, model="", predicted=None, probabilities={}).version


def report_messages(reports: Iterable[Report], limit: int = USUAL_LIMIT) -> pl.DataFrame:
    keyed = ((_report_key(report), report) for report in reports)
    return _frame([(key, encode_within(each, _room(key, limit)).decode()) for key, each in keyed])


def rejection_messages(rejections: Iterable[Rejection], limit: int = USUAL_LIMIT) -> pl.DataFrame:
    return _frame([_rejection_message(each, limit) for each in rejections])


def prediction_messages(blocks: Iterable[Predictions], limit: int = USUAL_LIMIT) -> pl.DataFrame:
    """Give a `Prediction` for each row, keyed by its id."""
    frames = (_prediction_frame(block, limit) for block in blocks if len(block.sample))
    return pl.concat([_frame([]), *frames], rechunk=False)


def _room(key: str, limit: int) -> int:
    return min(limit, USUAL_LIMIT) - _OVERHEAD_BYTES - len(key.encode())


def _report_key(report: Report) -> str:
    key = f"{report.run}/{report.samples}"
    if report.final:
        return f"{key}/final"
    if report.scheduled:
        return key
    # Between two samples there may be many idle reports, each after some other record.
    counts = report.counts
    others = counts.labels + counts.tombstones + counts.deletes + report.rejected
    return f"{key}/idle-{others}"


def _rejection_key(rejection: Rejection) -> str:
    if rejection.offset is None:
        return f"line/{rejection.line}"
    return f"{rejection.topic}/{rejection.partition}/{rejection.offset}"


def _rejection_message(rejection: Rejection, limit: int) -> tuple[str, str]:
    """Halve the longest of the record, the reason and the column until the message fits."""
    key = _rejection_key(rejection)
    parts: dict[str, Any] = {
        "value": rejection.value,
        "reason": rejection.reason[:_MOST_CHARACTERS],
        "column": rejection.column and rejection.column[:_MOST_CHARACTERS],
    }
    while True:
        value = msgspec.json.encode(msgspec.structs.replace(rejection, **parts))
        longest = max(parts, key=lambda name: len(parts[name] or ""))
        if len(value) <= _room(key, limit) or not parts[longest]:
            return key, value.decode()
        parts[longest] = parts[longest][: len(parts[longest]) // 2]


def _prediction_frame(block: Predictions, limit: int) -> pl.DataFrame:
    assert block.ids is not None
    names = [_json(name) for name in block.classes]
    columns = {
        "key": series_of(block.ids),
        "sample": block.sample,
        # A null prediction's code, -1, picks the last name.
        "class": pl.Series([*names, "null"]).gather(block.predicted),
    }
    head = pl.concat_str(
        pl.lit(f'{{"version":{_VERSION},"run":{_json(block.run)},'),
        pl.struct(id="key").struct.json_encode().str.slice(1).str.strip_suffix("}"),
        pl.lit(',"sample":'),
        "sample",
        pl.lit(f',"model":{_json(block.model)},"class":'),
        "class",
        pl.lit(',"probabilities":{'),
    )
    frame = pl.DataFrame(columns).select("key", head=head)
    # Each row lists the classes known by then, as far as their names fit the message.
    taken = frame["key"].str.len_bytes().to_numpy() + frame["head"].str.len_bytes().to_numpy()
    needed = np.cumsum([len(name.encode()) + _NUMBER_BYTES for name in names])
    listed = np.searchsorted(needed, _room("}}", limit) - taken.astype(np.int64), side="right")
    if block.known is not None:
        listed = np.minimum(listed, block.known)
    entries = []
    for code in range(listed.max(initial=0)):
        number = pl.lit(pl.Series(block.probabilities[:, code]))
        entry = pl.concat_str(pl.lit(f"{',' * (code > 0)}{names[code]}:"), number)
        entries.append(
            entry if listed.min() > code else pl.when(pl.Series(listed > code)).then(entry)
        )
    value = pl.concat_str("head", *entries, pl.lit("}}"), ignore_nulls=True)
    return frame.select("key", value=value)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _frame(rows: list[tuple[str, str]]) -> pl.DataFrame:
    return pl.DataFrame(rows, _COLUMNS, orient="row")
