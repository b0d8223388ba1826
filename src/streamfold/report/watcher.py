"""Callbacks for the progress of a run."""

from streamfold.schemas.features import Schema
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Report


class Watcher:
    """The base class, whose callbacks do nothing."""

    # The share of the input that is done, where that is known.
    progress: float | None = None

    @property
    def due(self) -> bool:
        """Whether a report would be worth the time it takes to make."""
        return False

    def begin(self, schema: Schema) -> None:
        pass

    def compiling(self) -> None:
        pass

    def update(self, report: Report) -> None:
        pass

    def reject(self, rejection: Rejection) -> None:
        pass
