"""What Flink's command line runs: `flink run -py jobs/flink_job.py JOB.toml`.

`streamfold submit` comes here too, with a launch that it has prepared.
"""

import os
import sys
import tempfile
from pathlib import Path

from pyflink.common import Configuration
from pyflink.datastream import StreamExecutionEnvironment

from streamfold.cluster.client.control import recovery_url
from streamfold.cluster.client.prepare import job_name, prepare_launch, zip_package
from streamfold.cluster.client.rest import FlinkRest
from streamfold.cluster.client.submit_checks import (
    DEFAULT_MEMORY,
    launch_for,
    unattended,
    workers_python,
)
from streamfold.cluster.local.jars import connector_jars
from streamfold.errors import StreamfoldError
from streamfold.operators import FAULT
from streamfold.operators.graph import build
from streamfold.operators.internals.jvm import settings_of
from streamfold.persistence.job_defaults import job_for
from streamfold.schemas import codec
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Launch

_RECOVERY_PATH = "execution.state-recovery.path"


def main() -> None:
    try:
        if len(sys.argv) != 2:
            raise StreamfoldError("usage: flink run -py jobs/flink_job.py JOB.toml")
        with tempfile.TemporaryDirectory() as folder:
            _execute(Path(sys.argv[1]), Path(folder))
    except StreamfoldError as error:
        sys.exit(f"{FAULT}{error}")


def _execute(path: Path, folder: Path) -> None:
    # Only Flink's command line sets this. Without it, PyFlink would open a port to the network.
    if "PYFLINK_GATEWAY_PORT" not in os.environ:
        raise StreamfoldError("start this with `flink run -py`, or use `streamfold run`")
    env = StreamExecutionEnvironment.get_execution_environment()
    settings = settings_of(env)
    if savepoint := settings.get(_RECOVERY_PATH):
        env.configure(Configuration().set_string(_RECOVERY_PATH, recovery_url(savepoint)))
    if path.suffix == ".launch":
        launch = codec.decode(path.read_bytes(), Launch)
    elif settings.get("execution.target") == "remote":
        scheme = "https" if settings.get("security.ssl.rest.enabled") == "true" else "http"
        host = settings.get("rest.address") or settings["jobmanager.rpc.address"]
        rest = FlinkRest(f"{scheme}://{host}:{settings.get('rest.port', 8081)}")
        launch = launch_for(rest, _job_in(path), folder, savepoint)
        if "python.executable" not in settings:
            env.set_python_executable(workers_python(rest))
    else:
        launch = prepare_launch(unattended(_job_in(path)), folder, DEFAULT_MEMORY, savepoint)
    env.add_python_file(str(zip_package(folder)))
    env.add_jars(*(jar.as_uri() for jar in connector_jars()))
    build(env, launch)
    env.execute(job_name(launch))


def _job_in(path: Path) -> Job:
    job = job_for(str(path), {})
    if job.kafka.password_env:
        raise StreamfoldError(
            "`flink run` writes its whole environment to its log, so delete that log; "
            "then use `password_file`, or `streamfold submit`"
        )
    return job


if __name__ == "__main__":
    main()
