"""The child process of `streamfold run`: a job on Flink's mini cluster.

It and its parent talk through files in one folder.
"""

import json
import os
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from streamfold.cluster.local.jars import connector_jars
from streamfold.cluster.local.processes import LOOPBACK
from streamfold.cluster.local.standalone import LOOPBACK_LAUNCHER
from streamfold.schemas import codec
from streamfold.schemas.launch import Launch

LAUNCH, STOP, OUTCOME = "launch", "stop", "outcome"


class Outcome(msgspec.Struct):
    trace: str | None = None
    savepoint: str | None = None


def main(folder: Path) -> None:
    try:
        outcome = _run(folder)
    except Exception:
        outcome = Outcome(trace=traceback.format_exc())
        print(outcome.trace, flush=True)
    (folder / OUTCOME).write_bytes(codec.encode(outcome))
    # Beam's threads never end. The parent kills the JVM.
    os._exit(0)


def _run(folder: Path) -> Outcome:
    from pyflink.common import Configuration
    from pyflink.datastream import StreamExecutionEnvironment
    from pyflink.java_gateway import get_gateway
    from pyflink.util.java_utils import to_jarray

    with ThreadPoolExecutor() as pool:
        # The JVM starts while Python imports.
        starting = pool.submit(get_gateway)
        from streamfold.operators.graph import build

        _workers, address = _start_workers()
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
    client = env.execute_async(f"streamfold {launch.run}")
    result = client.get_job_execution_result()
    while not result.done():
        if (folder / STOP).exists():
            # PyFlink's own stop_with_savepoint calls a method that Flink 2 no longer has.
            canonical = java.org.apache.flink.core.execution.SavepointFormatType.CANONICAL
            target = f"file://{folder}/savepoints"
            stopping = client._j_job_client.stopWithSavepoint(False, target, canonical)
            return Outcome(savepoint=stopping.get())
        time.sleep(0.1)
    result.result()
    return Outcome()


def _start_workers() -> tuple[Any, str]:
    """Run the Python operators as threads of this process, which saves each of them its imports.

    PyFlink would do the same, but its server would listen on every network interface.
    """
    import grpc
    from apache_beam.portability.api import beam_fn_api_pb2_grpc as services
    from apache_beam.utils.thread_pool_executor import shared_unbounded_instance
    from pyflink.fn_execution.beam.beam_worker_pool_service import BeamFnLoopbackWorkerPoolServicer

    os.environ["_python_worker_execution_mode"] = "process"  # noqa: SIM112
    server = grpc.server(shared_unbounded_instance())
    port = server.add_insecure_port(f"{LOOPBACK}:0")
    workers = BeamFnLoopbackWorkerPoolServicer()
    services.add_BeamFnExternalWorkerPoolServicer_to_server(workers, server)
    server.start()
    return server, f"{LOOPBACK}:{port}"


if __name__ == "__main__":
    main(Path(sys.argv[1]))
