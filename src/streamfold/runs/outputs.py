"""Where a run's predictions, rejections and reports go: files, topics and the watcher."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import msgspec

from streamfold.errors import StreamfoldError
from streamfold.report.watcher import Watcher
from streamfold.schemas.blocks import Predictions
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Report

if TYPE_CHECKING:
    from streamfold.report.predictions import PredictionsFile

_REJECTIONS_KEPT = 100


class RunOutputs(ExitStack):
    """Writes a run's files. A Flink job writes its topics itself."""

    def __init__(self, job: Job, watcher: Watcher) -> None:
        super().__init__()
        self._job, self._watcher = job, watcher
        self.first_rejections: list[Rejection] = []
        self._predictions: PredictionsFile | None = None
        self._rejected: BinaryIO | None = None

    def __enter__(self) -> Self:
        job = self._job
        if job.rejected is not None and not is_topic(job.rejected):
            self._rejected = self.enter_context(Path(job.rejected).open("wb"))
        if job.predictions is not None and not is_topic(job.predictions):
            from streamfold.report.predictions import PredictionsFile

            self._predictions = self.enter_context(PredictionsFile(job.predictions))
        return self

    def predict(self, predictions: list[Predictions]) -> None:
        if self._predictions is not None:
            self._predictions.write(predictions)

    def reject(self, rejections: list[Rejection]) -> None:
        self.first_rejections += rejections[: _REJECTIONS_KEPT - len(self.first_rejections)]
        for rejection in rejections:
            self._watcher.reject(rejection)
        if self._rejected is not None:
            self._rejected.write(msgspec.json.Encoder().encode_lines(rejections))

    def publish(self, report: Report) -> None:
        pass


class TopicOutputs(RunOutputs):
    """Writes a run's files and topics."""

    def __enter__(self) -> Self:
        from streamfold.streams.kafka import outgoing
        from streamfold.streams.kafka.writer import TopicWriter

        super().__enter__()
        job = self._job
        topics: dict[str, Callable[[Any], Any]] = {
            "metrics": outgoing.report_messages,
            "predictions": outgoing.prediction_messages,
            "rejected": outgoing.rejection_messages,
        }
        self._topics = {
            key: (self.enter_context(TopicWriter(getattr(job, key), job.kafka)), as_messages)
            for key, as_messages in topics.items()
            if is_topic(getattr(job, key))
        }
        return self

    def predict(self, predictions: list[Predictions]) -> None:
        super().predict(predictions)
        self._send("predictions", predictions)

    def reject(self, rejections: list[Rejection]) -> None:
        super().reject(rejections)
        self._send("rejected", rejections)

    def publish(self, report: Report) -> None:
        self._send("metrics", [report])

    def _send(self, key: str, results: list[Any]) -> None:
        if results and key in self._topics:
            writer, as_messages = self._topics[key]
            messages = as_messages(results)
            writer.write(messages["value"], messages["key"])


def check_outputs(job: Job) -> None:
    """Refuse now what could not be written at the end, or would destroy an input."""
    taken = {_place(job.source): "source"} | ({_place(job.labels): "labels"} if job.labels else {})
    for key in ("metrics", "predictions", "rejected", "report", "save"):
        if (target := getattr(job, key)) is None:
            continue
        if (other := taken.setdefault(_place(target), key)) != key:
            raise StreamfoldError(
                f"`{key}` and `{other}` are both {target}. Choose another `{key}`."
            )
        if is_topic(target) and key not in ("report", "save"):
            continue
        if key == "metrics" or is_topic(target):
            kind = "a topic, as kafka://HOST:PORT/TOPIC" if key == "metrics" else "a path"
            raise StreamfoldError(f"`{key}` must be {kind}, not {target}.")
        check_writable(Path(target), key, folder=key == "save")


def check_writable(path: Path, key: str, folder: bool = False) -> None:
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if nearest == path and path.is_dir() != folder:
        cause = "it is not a folder" if folder else "it is a folder"
    elif not folder and not path.parent.is_dir():
        cause = f"there is no folder {path.parent}"
    elif not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        cause = f"{nearest} cannot be written to"
    else:
        return
    raise StreamfoldError(f"Cannot write `{key}` to {path}: {cause}.")


def _place(target: str) -> str:
    return target if is_topic(target) else os.path.realpath(target)
