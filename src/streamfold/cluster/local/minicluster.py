"""The child process of `streamfold run`: a job on Flink's mini cluster.

It exchanges messages with its parent as files in one folder.
"""

import json
import os
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from streamfold.cluster.local.jars import connector_jars
from streamfold.cluster.local.processes import LOOPBACK
from streamfold.cluster.local.standalone import LOOPBACK_LAUNCHER
from streamfold.operators.internals.worker import start_worker_threads
from streamfold.schemas import codec
from streamfold.schemas.launch import Launch

LAUNCH, COMPILING, STOP, OUTCOME = "launch", "compiling", "stop", "outcome"


class JobOutcome(msgspec.Struct):
    trace: str | None = None
    savepoint: str | None = None


def main(folder: Path) -> None:
    try:
        outcome = _run(folder)
    except Exception:
        outcome = JobOutcome(trace=traceback.format_exc())
        print(outcome.trace, flush=True)
    (folder / OUTCOME).write_bytes(codec.encode(outcome))
    # Beam's threads never end. The parent kills the JVM.
    os._exit(0)


def _run(folder: Path) -> JobOutcome:
    from pyflink.common import Configuration
    from pyflink.datastream import StreamExecutionEnvironment
    from pyflink.java_gateway import get_gateway
    from pyflink.util.java_utils import to_jarray

    with ThreadPoolExecutor() as pool:
        # The JVM starts while Python imports.
        starting = pool.submit(get_gateway)
        from numba.core import event

        from streamfold.cluster.compiler_events import COMPILE_EVENT, Listener
        from streamfold.operators.graph import build
        from streamfold.operators.internals.jvm import stop_with_savepoint

        _workers, address = start_worker_threads(LOOPBACK)
        java = starting.result().jvm
    java.org.codehaus.janino.SimpleCompiler.main(to_jarray(java.String, LOOPBACK_LAUNCHER))
    launch = codec.decode((folder / LAUNCH).read_bytes(), Launch)
    settings = Configuration().set_string("python.loopback-server.address", address)
    # A mini cluster does not read the file by itself.
    for key, value in json.loads((folder / "config.yaml").read_text()).items():
        settings.set_string(key, value)
    env = StreamExecutionEnvironment.get_execution_environment(settings)
    env.add_jars(*(jar.as_uri() for jar in connector_jars()))
    build(env, launch)
    event.register(COMPILE_EVENT, Listener((folder / COMPILING).touch))
    client = env.execute_async(f"streamfold {launch.run}")
    result = client.get_job_execution_result()
    while not result.done():
        if (folder / STOP).exists():
            return JobOutcome(savepoint=stop_with_savepoint(client, f"file://{folder}/savepoints"))
        time.sleep(0.1)
    result.result()
    return JobOutcome()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
