"""The alerts that have been raised and cleared, by the sample counts at which they were."""

import msgspec

from streamfold.schemas.reports import Alert


class _Entry(msgspec.Struct):
    subject: str
    alert: Alert
    raised: int
    cleared: int | None = None


class AlertLog:
    """Monitors run a block ahead of its reports, so each report looks its alerts up here."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._open: dict[str, _Entry] = {}

    def is_raised(self, subject: str) -> bool:
        return subject in self._open

    def raise_alert(self, subject: str, alert: Alert, samples: int) -> None:
        """Start an alert, in place of any other on this subject."""
        self.clear(subject, samples)
        self._open[subject] = _Entry(subject, alert, samples)
        self._entries.append(self._open[subject])

    def clear(self, subject: str, samples: int) -> None:
        if subject in self._open:
            self._open.pop(subject).cleared = samples

    def at(self, samples: int) -> list[Alert]:
        """List the alerts that stood after this many samples, oldest first."""
        standing = [
            entry
            for entry in self._entries
            if entry.raised <= samples and (entry.cleared is None or samples < entry.cleared)
        ]
        standing.sort(key=lambda entry: (entry.alert.since, entry.subject))
        return [entry.alert for entry in standing]

    def forget_cleared(self) -> None:
        if len(self._entries) > len(self._open):
            self._entries = list(self._open.values())

    def state(self) -> object:
        return msgspec.to_builtins(sorted(self._open.values(), key=lambda entry: entry.subject))

    def restore(self, state: object) -> None:
        self._entries = msgspec.convert(state, list[_Entry])
        self._open = {entry.subject: entry for entry in self._entries}
