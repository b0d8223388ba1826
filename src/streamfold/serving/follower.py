"""Keeping a served model up to date with a job's topics."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from streamfold.cluster.start import Start
from streamfold.cluster.topic_start import start_on_topics
from streamfold.errors import StreamfoldError
from streamfold.persistence.job_defaults import job_for
from streamfold.persistence.model_file import SavedModel
from streamfold.pipeline.steps import Input
from streamfold.runs.topic_inputs import TopicInputs
from streamfold.schemas.job import is_topic
from streamfold.serving.service import PredictionService


def start_following(job_file: Path, saved: SavedModel) -> Start:
    """Prepare one model of a job, as it is served, with none of the job's outputs."""
    job = job_for(str(job_file), {"load": saved.path, "models": [saved.header.spec]})
    if not is_topic(job.source):
        raise StreamfoldError(f"--follow needs a job file whose source is a topic, not {job_file}.")
    outputs = dict.fromkeys(("metrics", "predictions", "rejected", "report", "save", "serve"))
    # With no group, no offsets are committed.
    job = replace(job, kafka=replace(job.kafka, group=None), bounded=False, **outputs)
    return start_on_topics(replace(job, validation="prequential", parallelism=1))


class Follower(threading.Thread):
    """Learns from the topics until it is stopped. It writes nothing to Kafka."""

    def __init__(
        self, start: Start, service: PredictionService, on_end: Callable[[], None]
    ) -> None:
        super().__init__(name="follower")
        self._start, self._service, self._on_end = start, service, on_end
        self._stopping = threading.Event()
        self._failure: Exception | None = None

    def run(self) -> None:
        try:
            with TopicInputs(self._start) as inputs:
                for given in inputs:
                    if self._stopping.is_set():
                        return
                    self._learn(given)
        except Exception as error:
            self._failure = error
        finally:
            # A server that no longer learns would give stale answers with no sign of it.
            self._on_end()

    def stop(self) -> None:
        """End the thread, and raise what ended it, if anything did."""
        self._stopping.set()
        self.join()
        if self._failure is not None:
            raise self._failure

    def _learn(self, given: Input) -> None:
        engine = self._start.engine
        with self._service.lock:
            if blocks := engine.route.process(given, time.time()).blocks:
                engine.learn(blocks)
                self._service.predictor.refresh()
