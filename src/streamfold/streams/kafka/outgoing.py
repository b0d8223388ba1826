"""Results as Kafka messages: frames of a `key` that identifies each, and a JSON `value`."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
import polars as pl

from streamfold.schemas.blocks import Predictions
from streamfold.schemas.messages import Prediction, Rejection
from streamfold.schemas.reports import Report
from streamfold.streams.columns.strings import series_of

_COLUMNS = {"key": pl.String, "value": pl.String}
# Kafka's default limit on a message is about 1,048,000 bytes.
_MOST_BYTES = 900_000
_MOST_CHARACTERS = 4_000
_NUMBER_BYTES = 26


def report_messages(reports: Iterable[Report]) -> pl.DataFrame:
    return _frame([(_report_key(report), _json(report)) for report in reports])


def rejection_messages(rejections: Iterable[Rejection]) -> pl.DataFrame:
    return _frame([(_rejection_key(each), _json(_shortened(each))) for each in rejections])


def prediction_messages(blocks: Iterable[Predictions]) -> pl.DataFrame:
    """A `Prediction` for each row, keyed by its id."""
    return pl.concat([_frame([]), *map(_prediction_frame, blocks)], rechunk=False)


def _report_key(report: Report) -> str:
    key = f"{report.run}/{report.samples}"
    if report.final:
        return f"{key}/final"
    if report.scheduled:
        return key
    # Between two samples there may be many idle reports, each after some other record.
    return f"{key}/idle-{report.counts.labels + report.counts.tombstones + report.rejected}"


def _rejection_key(rejection: Rejection) -> str:
    if rejection.offset is None:
        return f"line/{rejection.line}"
    return f"{rejection.topic}/{rejection.partition}/{rejection.offset}"


def _shortened(rejection: Rejection) -> Rejection:
    return msgspec.structs.replace(
        rejection,
        reason=rejection.reason[:_MOST_CHARACTERS],
        column=rejection.column and rejection.column[:_MOST_CHARACTERS],
    )


def _prediction_frame(block: Predictions) -> pl.DataFrame:
    assert block.ids is not None
    names = [_json(name) for name in block.classes]
    shown = _shown_classes(block, names)
    columns = {
        "key": series_of(block.ids),
        "sample": block.sample,
        # A null prediction's code, -1, picks the last name.
        "class": pl.Series([*names, "null"]).gather(block.predicted),
        **{str(code): block.probabilities[:, code] for code in shown},
    }
    # A class of probability 0 is left out: which ones are known yet depends on where blocks end.
    entries = [
        pl.when(pl.col(str(code)) > 0).then(pl.concat_str(pl.lit(f"{names[code]}:"), str(code)))
        for code in shown
    ]
    version = Prediction(id="", sample=0, model="", predicted=None, probabilities={}).version
    value = pl.concat_str(
        pl.lit(f'{{"version":{version},'),
        pl.struct(id="key").struct.json_encode().str.slice(1).str.strip_suffix("}"),
        pl.lit(',"sample":'),
        "sample",
        pl.lit(f',"model":{_json(block.model)},"class":'),
        "class",
        pl.lit(',"probabilities":{'),
        pl.concat_str(entries or [pl.lit("")], separator=",", ignore_nulls=True),
        pl.lit("}}"),
    )
    return pl.DataFrame(columns).select("key", value=value)


def _shown_classes(block: Predictions, names: Sequence[str]) -> list[int]:
    """List the classes with a probability above 0, as far as their names fit a message."""
    room = np.cumsum([len(name.encode()) + _NUMBER_BYTES for name in names]) <= _MOST_BYTES
    codes: list[int] = np.flatnonzero(room & block.probabilities.any(axis=0)).tolist()
    return codes


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _frame(rows: list[tuple[str, str]]) -> pl.DataFrame:
    return pl.DataFrame(rows, _COLUMNS, orient="row")
