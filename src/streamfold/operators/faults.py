"""Ending the job on a fault that a restart would only meet again.

Restarts are unlimited, so that no outage ends a job. But the steps are deterministic: if one of
them raises, it will raise again on the same input. Such a fault leaves its operator through a
side output, to an operator that throws the one exception that Flink does not restart after.
"""

import logging

from pyflink.common import Types
from pyflink.datastream import DataStream, OutputTag
from pyflink.java_gateway import get_gateway

from streamfold.errors import StreamfoldError
from streamfold.operators.internals.jvm import side_output

PREFIX = "streamfold fault: "

# Python cannot throw a Java exception, and no class in Flink throws this one on request. So it is
# compiled the way that Flink compiles its SQL operators.
_THROWER = """
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.*;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.*;

public class EndJob extends AbstractStreamOperator implements OneInputStreamOperator {
  public EndJob(
      Object[] none, StreamTask task, StreamConfig config, Output out, ProcessingTimeService time) {
    setup(task, config, out);
    setProcessingTimeService(time);
  }

  public void processElement(StreamRecord cause) {
    throw new org.apache.flink.runtime.execution.SuppressRestartsException(
        new IllegalStateException((String) cause.getValue()));
  }
}
"""

FAULTS = OutputTag("faults", Types.STRING())


def lasting_cause(error: Exception) -> str:
    """What to tell the user. An error that a restart may cure is raised again."""
    if isinstance(error, MemoryError | OSError | LostStateError):
        raise error
    if isinstance(error, StreamfoldError):
        return str(error)
    logging.getLogger(__name__).error("A step failed", exc_info=error)
    return f"{type(error).__name__}: {error} (the TaskManager's log has the traceback)"


class LostStateError(Exception):
    """The connection to Flink's state broke, as it does while a task is being cancelled."""


def end_job_on_faults(step: DataStream) -> None:
    gateway, faults = get_gateway(), side_output(step, FAULTS)._j_data_stream
    runtime = gateway.jvm.org.apache.flink.table.runtime
    settings = gateway.jvm.org.apache.flink.configuration.Configuration()
    arguments = gateway.new_array(gateway.jvm.Object, 0)
    code = runtime.generated.GeneratedOperator("EndJob", _THROWER, arguments, settings)
    thrower = gateway.jvm.org.apache.flink.streaming.api.transformations.OneInputTransformation(
        faults.getTransformation(),
        "end on fault",
        runtime.operators.CodeGenOperatorFactory(code),
        Types.STRING().get_java_type_info(),
        step._j_data_stream.getParallelism(),
    )
    faults.getExecutionEnvironment().addOperator(thrower)
