import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.*;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.*;

// Fails the job without a restart, with its input as the cause. Python cannot throw this exception.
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
