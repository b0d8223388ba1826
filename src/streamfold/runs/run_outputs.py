"""Where a run's predictions, rejections and reports go: files, topics and the watcher."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from streamfold.cluster.extra import require_kafka_extra
from streamfold.errors import StreamfoldError
from streamfold.outputs import whole_file, writing
from streamfold.report.watcher import Watcher
from streamfold.runs.kept_predictions import KeptPredictions
from streamfold.schemas.blocks import Predictions
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Report

if TYPE_CHECKING:
    from streamfold.runs.exporter import Exporter

_REJECTIONS_KEPT = 100


class _OutputFile:
    """A file that is given up at its first error, which leaves any older one as it was."""

    def __init__(self, path: Path, opening: Callable[[], AbstractContextManager[Any]]) -> None:
        self._path, self._open = path, ExitStack()
        with writing(path):
            self._file = self._open.enter_context(opening())

    def write(self, content: Any) -> None:
        try:
            with writing(self._path):
                if self._file is not None:
                    self._file.write(content)
        except StreamfoldError:
            self.give_up()
            raise

    def give_up(self) -> None:
        self._file = None
        with suppress(StreamfoldError, OSError), self._open:
            raise StreamfoldError

    def close(self) -> None:
        with writing(self._path):
            self._open.close()


class RunOutputs(ExitStack):
    """Writes a run's files. A Flink job writes its topics itself.

    Given `failures`, it names there any file that cannot be written, so that the run can go on.
    """

    def __init__(self, job: Job, watcher: Watcher, failures: list[str] | None = None) -> None:
        super().__init__()
        self._job, self._watcher, self.failures = job, watcher, failures
        self.first_rejections: list[Rejection] = []
        self._files: dict[str, _OutputFile] = {}
        self._kept: KeptPredictions | None = None
        self._live = False
        self.exporter: Exporter | None = None
        self._resumed_at: Mapping[str, int] | None = None

    def keep_in(self, folder: Path, resumed_at: Mapping[str, int] | None) -> None:
        """Make the files of a live run go on after the predictions that its state has counted."""
        self._live, self._resumed_at = True, resumed_at
        if self._job.predictions is not None and not is_topic(self._job.predictions):
            self._kept = KeptPredictions(folder / "predictions")

    def __enter__(self) -> Self:
        job = self._job
        if job.prometheus is not None:
            require_kafka_extra("`prometheus`")
            from streamfold.runs.exporter import Exporter

            self.exporter = self.enter_context(Exporter(job.prometheus))
        if job.rejected is not None and not is_topic(job.rejected):
            path, mode = Path(job.rejected), "wb" if self._resumed_at is None else "ab"
            # A live run has no end to wait for, so its rejections show at once.
            self._open(
                "rejected", lambda: _LiveFile(path, mode) if self._live else whole_file(path)
            )
        if job.predictions is not None and not is_topic(job.predictions):
            from streamfold.report.predictions import PredictionsFile

            self._open("predictions", lambda: PredictionsFile(str(job.predictions)))
        if self._kept is not None:
            for block in self._kept.recover(self._resumed_at or {}):
                self._write("predictions", block)
        return self

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except StreamfoldError as error:
            if self.failures is None:
                raise
            self.failures += [str(error)] * (str(error) not in self.failures)

    def predict(self, predictions: list[Predictions]) -> None:
        if predictions and self._kept is not None:
            with self.attempt(), writing(self._kept.path):
                self._kept.append(predictions)
        self._write("predictions", predictions)

    def reject(self, rejections: list[Rejection]) -> None:
        self.first_rejections += rejections[: _REJECTIONS_KEPT - len(self.first_rejections)]
        for rejection in rejections:
            self._watcher.reject(rejection)
        if "rejected" in self._files:
            self._write("rejected", msgspec.json.Encoder().encode_lines(rejections))

    def publish(self, report: Report) -> None:
        if self.exporter is not None:
            self.exporter.report = report

    def flush(self) -> bool:
        """Make the results so far safe from a crash. Returns whether all were written."""
        if self._kept is not None:
            with self.attempt(), writing(self._kept.path):
                self._kept.sync()
        return not self.failures

    def _open(self, key: str, opening: Callable[[], AbstractContextManager[Any]]) -> None:
        def close(failure: object, *_: object) -> None:
            with self.attempt():
                (file.close if failure is None else file.give_up)()

        file = self._files[key] = _OutputFile(Path(getattr(self._job, key)), opening)
        self.push(close)

    def _write(self, key: str, content: object) -> None:
        if key in self._files:
            with self.attempt():
                self._files[key].write(content)


class _LiveFile(ExitStack):
    def __init__(self, path: Path, mode: str) -> None:
        super().__init__()
        self._file = self.enter_context(path.open(mode))

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()


class TopicOutputs(RunOutputs):
    """Writes a run's files and topics."""

    def __enter__(self) -> Self:
        from streamfold.streams.kafka.output_topics import OutputTopics

        self._topics = self.enter_context(OutputTopics(self._job))
        return super().__enter__()

    def predict(self, predictions: list[Predictions]) -> None:
        super().predict(predictions)
        self._topics.send("predictions", predictions)

    def reject(self, rejections: list[Rejection]) -> None:
        super().reject(rejections)
        self._topics.send("rejected", rejections)

    def publish(self, report: Report) -> None:
        super().publish(report)
        self._topics.send("metrics", [report])

    def flush(self) -> bool:
        self._topics.flush()
        return super().flush()
