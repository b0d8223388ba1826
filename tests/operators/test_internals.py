"""The private names of PyFlink and Beam that operators/internals/ relies on."""

import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

import streamfold
from streamfold.cluster.local.standalone import flink_home
from streamfold.operators.internals.worker import JOB_ID_SETTING, PROCESS_MODE, WORKER_MODULE

MOVED = "PyFlink or Beam has moved this; mend operators/internals/"


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("pyflink/datastream/data_stream.py", "self._j_data_stream ="),
        (
            "pyflink/datastream/stream_execution_environment.py",
            "._j_stream_execution_environment =",
        ),
        ("pyflink/datastream/stream_execution_environment.py", *PROCESS_MODE),
        ("pyflink/bin/pyflink-udf-runner.sh", f"-m {WORKER_MODULE}"),
        ("pyflink/common/job_client.py", "self._j_job_client ="),
        ("pyflink/util/java_utils.py", "def get_j_env_configuration("),
        ("pyflink/fn_execution/beam/beam_sdk_worker_main.py", "builtins.print ="),
        ("pyflink/fn_execution/beam/beam_worker_pool_service.py", "class BeamFnLoopbackWorkerPool"),
        ("apache_beam/utils/thread_pool_executor.py", "def shared_unbounded_instance("),
        ("apache_beam/portability/api/__init__.py", "beam_fn_api_pb2_grpc"),
    ],
)
def test_a_private_python_name_is_still_there(file, name):
    assert name in (flink_home().parent / file).read_text(), MOVED


@pytest.mark.parametrize(
    ("jar", "name", "text"),
    [
        ("lib/flink-dist", "configuration/PipelineOptionsInternal", JOB_ID_SETTING),
        ("lib/flink-dist", "runtime/execution/SuppressRestartsException", ""),
        ("lib/flink-table-runtime", "table/runtime/generated/GeneratedOperator", ""),
        ("lib/flink-table-runtime", "table/runtime/operators/CodeGenOperatorFactory", ""),
        ("lib/flink-dist", "streaming/runtime/tasks/StreamTask", "operatorChain"),
        (
            "opt/flink-python",
            "streaming/api/operators/python/process/AbstractExternalPythonFunctionOperator",
            "pythonFunctionRunner",
        ),
        ("opt/flink-python", "streaming/api/functions/python/KeyByKeySelector", ""),
    ],
)
def test_an_internal_java_class_is_still_there(jar, name, text):
    with ZipFile(next(flink_home().glob(f"{jar}*.jar"))) as classes:
        path = f"org/apache/flink/{name}.class"
        assert path in classes.namelist() and text.encode() in classes.read(path), MOVED


def test_no_other_module_uses_such_a_name():
    private = re.compile(r"\._j_|apache_beam|pyflink\.fn_execution|\$internal|_python_worker")
    package = Path(streamfold.__file__).parent
    users = {path.parent for path in package.rglob("*.py") if private.search(path.read_text())}
    assert users == {package / "operators" / "internals"}


def test_importing_the_operators_leaves_a_replaced_print_alone():
    code = (
        "import builtins; builtins.print = lambda *_: None\n"
        "import streamfold.operators.internals.worker\n"
        "assert 'print' not in globals()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
