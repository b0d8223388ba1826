"""Alerts about columns that have gone missing, been renamed, turned constant or shifted."""

from collections.abc import Mapping
from difflib import SequenceMatcher

import numpy as np

from streamfold.alerts import column_tests as tests
from streamfold.alerts.alert_log import AlertLog
from streamfold.alerts.column_tests import RawRows
from streamfold.schemas import stored
from streamfold.schemas.arrays import State
from streamfold.schemas.features import Schema
from streamfold.schemas.reports import Alert

_EVERY_ROW = np.zeros(0, np.int64)
_KINDS = {
    tests.MISSING: ("missing", "is missing far more often than it was"),
    tests.CONSTANT: ("constant", "has one value only, where it used to vary"),
    tests.SHIFTED: ("shifted", "has shifted its distribution"),
}


class ColumnMonitor:
    def __init__(self, schema: Schema, log: AlertLog) -> None:
        self._log = log
        # Text columns share one list of words, whose length stands for them all.
        text = [", ".join(schema.text)] if schema.text else []
        self._names = [*schema.numeric, *schema.nominal, *schema.keys, *text]
        coded = len(schema.nominal) + len(schema.keys)
        self._columns = tests.new_columns(len(schema.numeric), coded, len(text))
        self._verdicts = np.zeros(len(self._names), np.int64)
        # Watching starts with a whole window.
        self._first: int | None = None

    def process(self, rows: RawRows, samples: int, end: int) -> None:
        """Watch the rows, whose arriving samples take the count from `samples` to `end`."""
        if self._first is None:
            self._first = -(-samples // tests.WINDOW) * tests.WINDOW
        arriving = (
            _EVERY_ROW if end - samples == len(rows.arrives) else np.flatnonzero(rows.arrives)
        )
        done = max(samples, self._first)
        while (done := tests.watch(self._columns, rows, arriving, samples, done, end)) >= 0:
            verdicts = self._columns.records["verdict"]
            for number in np.flatnonzero(verdicts != self._verdicts).tolist():
                # A key that is a feature too is reported once.
                if self._names.index(self._names[number]) == number:
                    self._report(number, done)
            self._verdicts = verdicts.copy()

    def state(self) -> State:
        records, picks, present, *_ = self._columns
        return {
            "names": self._names,
            "first": self._first,
            # As bytes, since the codec stores no record with arrays in it.
            "records": records.view(np.uint8),
            "picks": picks,
            "present": present,
        }

    def restore(self, state: State, samples: int) -> None:
        """Go on from a state, unless columns have been added: then start again."""
        if state["names"] != self._names:
            for name in state["names"]:
                self._log.clear(f"column {name}", samples)
            return
        records, picks, present, *_ = self._columns
        records.view(np.uint8)[:] = stored.array(state, "records", np.uint8, (records.nbytes,))
        picks[:] = stored.array(state, "picks", np.float64, picks.shape)
        present[:] = stored.array(state, "present", np.int64, present.shape, 0, tests.PICKS)
        self._first, self._verdicts = state["first"], records["verdict"].copy()

    def _report(self, number: int, samples: int) -> None:
        name, record = self._names[number], self._columns.records[number]
        if record["verdict"] == tests.NORMAL:
            self._log.clear(f"column {name}", samples)
            return
        kind, what = _KINDS[int(record["verdict"])]
        alert = Alert(
            kind=kind, column=name, since=int(record["since"]), message=f"{name!r} {what}."
        )
        self._log.raise_alert(f"column {name}", alert, samples)


def with_new_name(alert: Alert, samples: int, unknown_keys: Mapping[str, int]) -> Alert:
    """Report a missing column as renamed, if an unknown key has come about as often since."""
    if alert.kind != "missing" or alert.column is None:
        return alert
    missed = samples - alert.since
    keys = [key for key, count in sorted(unknown_keys.items()) if count > missed / 2]
    likeness = {
        key: SequenceMatcher(None, alert.column.lower(), key.lower()).ratio() for key in keys
    }
    # A key that is much older than the gap must also look like the column.
    keys = [key for key in keys if likeness[key] > 0.6 or unknown_keys[key] < 2 * missed]
    if not keys:
        return alert
    key = max(keys, key=likeness.__getitem__)
    message = f"{alert.column!r} has gone missing, and seems to be named {key!r} now."
    return Alert(kind="renamed", column=alert.column, since=alert.since, message=message)
