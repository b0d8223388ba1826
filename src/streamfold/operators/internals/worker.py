"""What relies on the insides of PyFlink's Beam workers. It imports neither numba nor PyFlink."""

import builtins
import os
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

# Unless this is set, PyFlink starts workers in the client, on every network interface.
PROCESS_MODE = {"_python_worker_execution_mode": "process"}
WORKER_MODULE = "pyflink.fn_execution.beam.beam_boot"
JOB_ID_SETTING = "$internal.pipeline.job-id"


class ImportsNumba:
    """Base of a function that is pickled for a worker, and whose module imports numba."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_function, (type(self).__module__, type(self).__name__), vars(self)


def _new_function(module: str, name: str) -> object:
    # A worker replaces `print`, and numba insists on finding it in the module that it came from.
    vars(sys.modules[builtins.print.__module__])["print"] = builtins.print
    _end_with_taskmanager()
    return object.__new__(getattr(import_module(module), name))


@cache
def _end_with_taskmanager() -> None:
    """Exit once the JVM that started this worker is gone. Beam's threads would wait for ever."""
    import psutil

    if getattr(sys.modules["__main__"].__spec__, "name", None) != WORKER_MODULE:
        return
    parents = psutil.Process().parents()
    jvm = next(parent for parent in parents if parent.name() == "java")

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while jvm.is_running() and jvm.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def start_worker_threads(host: str) -> tuple[Any, str]:
    """Serve the Python operators from this process. Returns the server and its address."""
    import grpc
    from apache_beam.portability.api import beam_fn_api_pb2_grpc as services
    from apache_beam.utils.thread_pool_executor import shared_unbounded_instance
    from pyflink.fn_execution.beam.beam_worker_pool_service import BeamFnLoopbackWorkerPoolServicer

    os.environ.update(PROCESS_MODE)
    server = grpc.server(shared_unbounded_instance())
    port = server.add_insecure_port(f"{host}:0")
    workers = BeamFnLoopbackWorkerPoolServicer()
    services.add_BeamFnExternalWorkerPoolServicer_to_server(workers, server)
    server.start()
    return server, f"{host}:{port}"
