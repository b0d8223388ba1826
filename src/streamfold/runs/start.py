"""Starts a job on the engine that it asks for."""

import time
import warnings
from collections.abc import Sequence
from os import PathLike, fspath
from typing import Any

from streamfold.cluster.extra import require_flink_extra
from streamfold.errors import StreamfoldError
from streamfold.outputs import whole_file
from streamfold.persistence.job_defaults import job_for
from streamfold.report.summary import rejection_line
from streamfold.report.watcher import Watcher
from streamfold.runs.local_run import run_locally
from streamfold.runs.output_checks import check_outputs
from streamfold.runs.result import Result
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.reports import Timing


class OutputError(StreamfoldError):
    """The run ended, but some output could not be written. `result` has its scores."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result


def evaluate(
    source: Any,
    models: str | Sequence[str] | None = None,
    validation: str | None = None,
    target: str | None = None,
    seed: int | None = None,
    **keys: Any,
) -> Result:
    """Run models over a stream, and score them as they learn.

    Parameters
    ----------
    source : a data file, a job file, kafka://HOST:PORT/TOPIC, a pandas or polars frame, or (X, y).
    models : one SPEC or several, such as "arf:members=20".
    validation : the SPEC of a validation scheme, such as "cross:k=10".
    target : the column to predict.
    seed : fixes every random draw.
    **keys : any other key of a job file. What is left out has the job file's default.

    Examples
    --------
    >>> result = evaluate("generate:sea:samples=5000", ["naive-bayes", "majority"])
    >>> result.report.ranking
    ['naive-bayes', 'majority']
    """
    keys |= {"models": models, "validation": validation, "target": target, "seed": seed}
    in_memory = not isinstance(source, str | PathLike)
    job = job_for("(data in memory)" if in_memory else fspath(source), keys)
    result = run_job(job, Watcher(), source if in_memory else None)
    if result.rejections:
        first = rejection_line(result.rejections[0])
        warnings.warn(f"{result.report.rejected:,} records were not used; {first}", stacklevel=2)
    return result


def run_job(job: Job, watcher: Watcher, data: Any = None, with_curves: bool = True) -> Result:
    """Run a job. `data` is a frame or (X, y), to read in place of its source."""
    start = time.perf_counter()
    check_outputs(job)
    failures: list[str] = []
    if (job.engine or ("flink" if is_topic(job.source) else "local")) == "local":
        result = run_locally(job, watcher, data, with_curves or job.report is not None, failures)
    elif data is not None:
        raise StreamfoldError("The flink engine reads a file or a topic, not data in memory.")
    else:
        require_flink_extra("a Kafka source" if is_topic(job.source) else "the flink engine")
        from streamfold.runs.flink_run import run_on_flink

        result = run_on_flink(job, watcher, failures)
    learn = result.report.seconds.learn if result.report.seconds else None
    result.report.seconds = Timing(learn=learn, total=time.perf_counter() - start)
    if job.report is not None:
        try:
            with whole_file(job.report) as file:
                file.write(result.to_html().encode())
        except StreamfoldError as error:
            failures.append(str(error))
    if failures:
        raise OutputError("\n".join(failures), result)
    return result
