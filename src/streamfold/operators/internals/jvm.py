"""Calls to Flink's Java API, through the private handles of PyFlink's wrappers."""

from pathlib import Path
from typing import Any

from pyflink.common import Types
from pyflink.datastream import DataStream, KeyedStream, OutputTag
from pyflink.java_gateway import get_gateway
from pyflink.util.java_utils import get_j_env_configuration


def keyed_by_first(rows: DataStream) -> KeyedStream:
    """Key rows of (integer, value), without the Python operator that `key_by` adds."""
    selector = get_gateway().jvm.KeyByKeySelector()
    keyed = rows._j_data_stream.keyBy(selector, Types.ROW([Types.INT()]).get_java_type_info())
    return KeyedStream(keyed, rows.get_type().get_field_types()[1], rows)


def side_output(step: DataStream, tag: OutputTag) -> DataStream:
    """Select a side output, without the Python operator that `get_side_output` adds."""
    return DataStream(step._j_data_stream.getSideOutput(tag.get_java_output_tag()))


def name_state(stream: DataStream, kind: str, uid: str) -> None:
    """Give a lasting id to the source or sink that the table planner has just added.

    A savepoint finds state by these ids. The planner's own change with the shape of the job.
    """
    added = stream._j_data_stream.getExecutionEnvironment().getTransformations()
    last = added.get(added.size() - 1)
    for transformation in (last, stream._j_data_stream.getTransformation()):
        for each in transformation.getTransitivePredecessors():
            if each.getClass().getSimpleName() == kind and each.getUid() is None:
                each.setUid(uid)
                return
    raise LookupError(f"the planner added no {kind}")


def add_guard(step: DataStream, tag: OutputTag) -> None:
    """Send a side output to TaskGuard.java, which Flink compiles as it does its SQL operators."""
    gateway, causes = get_gateway(), side_output(step, tag)._j_data_stream
    flink, source = gateway.jvm.org.apache.flink, Path(__file__).with_name("TaskGuard.java")
    arguments = gateway.new_array(gateway.jvm.Object, 0), flink.configuration.Configuration()
    code = flink.table.runtime.generated.GeneratedOperator(
        "TaskGuard", source.read_text(), *arguments
    )
    operator = flink.streaming.api.transformations.OneInputTransformation(
        causes.getTransformation(),
        "guard",
        flink.table.runtime.operators.CodeGenOperatorFactory(code),
        Types.STRING().get_java_type_info(),
        step._j_data_stream.getParallelism(),
    )
    causes.getExecutionEnvironment().addOperator(operator)


def settings_of(env: Any) -> dict[str, str]:
    return dict(get_j_env_configuration(env._j_stream_execution_environment).toMap())


def stop_with_savepoint(client: Any, url: str) -> str:
    """Stop a job. PyFlink's own method calls one that Flink 2 no longer has."""
    canonical = get_gateway().jvm.org.apache.flink.core.execution.SavepointFormatType.CANONICAL
    return str(client._j_job_client.stopWithSavepoint(False, url, canonical).get())
