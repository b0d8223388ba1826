import java.lang.management.*;
import java.lang.reflect.Field;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.*;
import org.apache.flink.streaming.api.operators.python.process.*;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.*;

// Follows each Python operator in its task, and does what Python cannot. No record passes through.
public class TaskGuard extends AbstractStreamOperator implements OneInputStreamOperator {
  // What one job's classes take, twice over.
  static final long METASPACE_NEEDED = 96L << 20;
  static boolean checkedMetaspace;

  public TaskGuard(
      Object[] none, StreamTask task, StreamConfig config, Output out, ProcessingTimeService time) {
    setup(task, config, out);
    setProcessingTimeService(time);
    makeRoomForClasses();
  }

  // Fails the job without a restart. The input is the cause.
  public void processElement(StreamRecord cause) {
    throw new org.apache.flink.runtime.execution.SuppressRestartsException(
        new IllegalStateException((String) cause.getValue()));
  }

  // Beam can throw if a bundle ends just as its worker is closed, and Flink ends a TaskManager on
  // any error in closing a cancelled task. This runs first, and closes the worker in Flink's place.
  public void close() throws Exception {
    Object chain = field(StreamTask.class, "operatorChain").get(getContainingTask());
    Field runnerField = field(AbstractExternalPythonFunctionOperator.class, "pythonFunctionRunner");
    for (Object wrapper : ((OperatorChain) chain).getAllOperators()) {
      Object operator = ((StreamOperatorWrapper) wrapper).getStreamOperator();
      if (operator instanceof AbstractExternalPythonFunctionOperator) {
        AutoCloseable runner = (AutoCloseable) runnerField.get(operator);
        runnerField.set(operator, null);
        try {
          if (runner != null) runner.close();
        } catch (Exception error) {
          LOG.warn("The Python worker did not close cleanly", error);
        }
      }
    }
    super.close();
  }

  // The classes of an ended job are held by Netty's finalizers, so one collection cannot unload
  // them. But one is all that the JVM tries before it gives up for want of metaspace.
  static synchronized void makeRoomForClasses() {
    if (checkedMetaspace) return;
    checkedMetaspace = true;
    for (Object pool : ManagementFactory.getMemoryPoolMXBeans()) {
      MemoryUsage usage = ((MemoryPoolMXBean) pool).getUsage();
      boolean limited = ((MemoryPoolMXBean) pool).getName().equals("Metaspace") && usage.getMax() > 0;
      if (limited && usage.getMax() - usage.getUsed() < METASPACE_NEEDED) {
        System.gc();
        System.runFinalization();
        System.gc();
      }
    }
  }

  static Field field(Class owner, String name) throws Exception {
    Field field = owner.getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }
}
