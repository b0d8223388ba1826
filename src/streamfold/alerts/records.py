"""Alerts about what became of records: rejections, labels and lost offsets."""

import math
from collections.abc import Iterable
from typing import Self

import msgspec
import numpy as np

from streamfold.alerts.alert_log import AlertLog
from streamfold.alerts.column_tests import WINDOW
from streamfold.schemas.arrays import Flags
from streamfold.schemas.reports import Alert

_FEWEST_LABELS = 20
# Labels have stopped once this many would usually have come.
_EXPECTED_LABELS = 30
_LABELS_JUDGED_TOGETHER = 50
_LOSS_SHOWN_FOR = 100_000


class _Stored(msgspec.Struct):
    def state(self) -> object:
        return msgspec.to_builtins(self)

    @classmethod
    def restored(cls, state: object) -> Self:
        return msgspec.convert(state, cls)


class RejectionMonitor(_Stored):
    """Compares the rejections in each window of samples with their usual number."""

    window: int = 0
    in_window: int = 0
    first_in_window: int = 0
    # The open window's commonest column, by the majority vote of Boyer and Moore.
    column: str | None = None
    votes: int = 0
    normal_windows: int = 0
    normal_rejections: int = 0

    def add(self, rejections: Iterable[tuple[int, str | None]], log: AlertLog) -> None:
        """Take each rejection's column, with the number of samples before it, in order."""
        for samples, column in rejections:
            self.advance(samples, log)
            if self.in_window == 0:
                self.first_in_window = samples
            self.in_window += 1
            if self.votes == 0:
                self.column = column
            self.votes += 1 if column == self.column else -1
            if not log.is_raised("rejections") and self._is_high():
                usual = self.normal_rejections / self.normal_windows
                where = "" if self.column is None else f", mostly for {self.column!r}"
                message = f"Rejections have jumped from {usual:.1f} in {WINDOW:,} samples{where}."
                alert = Alert(
                    kind="rejections",
                    column=self.column,
                    since=self.first_in_window,
                    message=message,
                )
                log.raise_alert("rejections", alert, samples)

    def advance(self, samples: int, log: AlertLog) -> None:
        """Close the windows that have ended by this many samples."""
        if (ended := samples // WINDOW - self.window) <= 0:
            return
        high = self._is_high()
        if ended > high:
            log.clear("rejections", (self.window + 1 + high) * WINDOW)
        self.normal_windows += ended - high
        self.normal_rejections += 0 if high else self.in_window
        self.window, self.in_window, self.votes = self.window + ended, 0, 0

    def _is_high(self) -> bool:
        if self.normal_windows == 0:
            return False
        usual = self.normal_rejections / self.normal_windows
        return self.in_window > 2 * usual + 6 * math.sqrt(usual) + 20


class LabelGapMonitor(_Stored):
    """Compares the samples since the last label with the gaps between the earlier ones."""

    # Both are counts of samples: before the first label, and before the last.
    first: int = 0
    last: int = 0
    labels: int = 0
    longest_gap: int = 0

    def add(
        self, arrives: Flags, labelled: Flags, samples: int, target: str, log: AlertLog
    ) -> None:
        """Take the rows that follow this many samples."""
        # Fast path: every sample brings its label.
        if self.labels and self.last == samples and labelled.all():
            self.labels += len(labelled)
            self.last += int(np.count_nonzero(arrives))
            return
        places = (samples + np.cumsum(arrives))[labelled]
        if len(places) and not self.labels:
            self.first = self.last = int(places[0])
        before, starts = self.labels, np.append(self.last, places)
        gaps = np.diff(starts, append=samples + np.count_nonzero(arrives))
        for number in np.flatnonzero(gaps > WINDOW).tolist():
            self.last, self.labels, gap = int(starts[number]), before + number, int(gaps[number])
            if not log.is_raised("labels") and gap > (limit := self._limit()):
                message = f"No label has come for more than {limit:,.0f} samples."
                alert = Alert(
                    kind="labels-stopped", column=target, since=self.last, message=message
                )
                log.raise_alert("labels", alert, self.last + int(limit) + 1)
            if number < len(places):
                log.clear("labels", self.last + gap)
                self.longest_gap = max(self.longest_gap, gap)
        self.last, self.labels = int(starts[-1]), before + len(places)

    def _limit(self) -> float:
        if self.labels < _FEWEST_LABELS:
            return math.inf
        # Labels may come in batches. Until a few could have, the wait for the first stands in.
        longest = max(self.longest_gap, self.first if self.last < 3 * self.first else 0)
        usual = (self.last - self.first) / self.labels
        return max(2 * WINDOW, 2 * longest, _EXPECTED_LABELS * usual)


class MatchMonitor(_Stored):
    """Follows the share of the latest label records that found no sample."""

    # The totals when they were last judged.
    samples: int = 0
    labels: int = 0
    unmatched: int = 0

    def add(
        self, labels: int, unmatched: int, samples: range, column: str | None, log: AlertLog
    ) -> None:
        """Take the totals after a block, which held these samples."""
        if labels - self.labels < _LABELS_JUDGED_TOGETHER:
            return
        if unmatched - self.unmatched <= (labels - self.labels) / 2:
            log.clear("matches", samples.start)
        elif not log.is_raised("matches"):
            message = (
                "Most labels match no waiting sample: their ids differ, or they come too late."
            )
            alert = Alert(
                kind="labels-unmatched", column=column, since=self.samples, message=message
            )
            log.raise_alert("matches", alert, samples.start)
        self.samples, self.labels, self.unmatched = samples.stop, labels, unmatched


class LossMonitor(_Stored):
    """Shows lost offsets for a while. They stay in the report's counts for good."""

    since: int = 0
    latest: int = 0
    lost: int = 0

    def add(self, lost: int, samples: range, log: AlertLog) -> None:
        """Take the offsets that were lost before a block, which held these samples."""
        if lost:
            if not log.is_raised("lost"):
                self.since, self.lost = samples.start, 0
            self.latest, self.lost = samples.start, self.lost + lost
            message = f"{self.lost:,} records were deleted from Kafka before they were read."
            log.raise_alert(
                "lost", Alert(kind="lost", since=self.since, message=message), self.latest
            )
        if samples.stop >= self.latest + _LOSS_SHOWN_FOR:
            log.clear("lost", self.latest + _LOSS_SHOWN_FOR)
