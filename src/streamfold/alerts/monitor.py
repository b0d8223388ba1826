"""All the alerts about a job's input."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from operator import itemgetter

import numpy as np

from streamfold.alerts.alert_log import AlertLog
from streamfold.alerts.column_tests import WINDOW, RawRows
from streamfold.alerts.columns import ColumnMonitor, with_new_name
from streamfold.alerts.records import LabelGapMonitor, LossMonitor, MatchMonitor, RejectionMonitor
from streamfold.schemas.arrays import Flags, State
from streamfold.schemas.blocks import PackedBlock, ReportMarker
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Counts

_MOST_SHOWN = 50


class StreamMonitor:
    """Takes each block's rows, then the block itself, and then the reports that it led to."""

    def __init__(self, job: Job, schema: Schema) -> None:
        self._target, self._label_id = schema.target, job.label_id or "id"
        self._log = AlertLog()
        self._columns = ColumnMonitor(schema, self._log)
        self._rejections, self._gaps = RejectionMonitor(), LabelGapMonitor()
        self._matches, self._losses = MatchMonitor(), LossMonitor()
        self._samples = self._before_block = 0

    def start_at(self, samples: int) -> None:
        self._samples = self._before_block = samples
        self._rejections.window = samples // WINDOW

    def watch_rows(self, rows: RawRows, labelled: Flags) -> None:
        before = self._samples
        self._samples += int(np.count_nonzero(rows.arrives))
        self._columns.process(rows, before, self._samples)
        self._gaps.add(rows.arrives, labelled, before, self._target, self._log)

    def watch_block(self, block: PackedBlock, rejections: list[Rejection], counts: Counts) -> None:
        samples, log = range(self._before_block, self._samples), self._log
        if rejections:
            before = _samples_before(block, rejections)
            places = (min(samples.start + count, samples.stop) for count in before)
            columns = (rejection.column for rejection in rejections)
            self._rejections.add(sorted(zip(places, columns, strict=True), key=itemgetter(0)), log)
        self._rejections.advance(samples.stop, log)
        unmatched = counts.unmatched_labels + counts.waiting_labels
        self._matches.add(counts.labels, unmatched, samples, self._label_id, log)
        self._losses.add(block.lost, samples, log)
        self._before_block = self._samples

    def add_alerts(self, markers: Iterable[ReportMarker]) -> None:
        """Give the last block's reports the alerts that stood when each fell due."""
        for marker in markers:
            standing, keys = self._log.at(marker.samples)[:_MOST_SHOWN], marker.counts.unknown_keys
            marker.alerts = [with_new_name(alert, marker.samples, keys) for alert in standing]
        self._log.forget_cleared()

    def state(self) -> State:
        return {
            "samples": self._samples,
            "log": self._log.state(),
            "columns": self._columns.state(),
            "rejections": self._rejections.state(),
            "gaps": self._gaps.state(),
            "matches": self._matches.state(),
            "losses": self._losses.state(),
        }

    def restore(self, state: State) -> None:
        self._samples = self._before_block = state["samples"]
        self._log.restore(state["log"])
        self._columns.restore(state["columns"], self._samples)
        self._rejections = RejectionMonitor.restored(state["rejections"])
        self._gaps = LabelGapMonitor.restored(state["gaps"])
        self._matches = MatchMonitor.restored(state["matches"])
        self._losses = LossMonitor.restored(state["losses"])


def _samples_before(block: PackedBlock, rejections: list[Rejection]) -> Iterator[int]:
    """Count the block's samples that came before each rejection, by its line or its offset."""
    if (origins := block.origins) is None:
        lines = [] if block.lines is None else block.lines.tolist()
        yield from (bisect_left(lines, rejection.line or 0) for rejection in rejections)
        return
    rows, places = ~origins.from_labels, {}
    partitions, offsets = origins.partition[rows], origins.offset[rows]
    for rejection in rejections:
        if rejection.partition not in places:
            own = np.flatnonzero(partitions == rejection.partition)
            places[rejection.partition] = [offsets[own], np.append(0, own + 1)]
        own_offsets, after = places[rejection.partition]
        yield int(after[own_offsets.searchsorted(rejection.offset or 0)])
