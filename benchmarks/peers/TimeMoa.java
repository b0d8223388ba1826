import com.yahoo.labs.samoa.instances.*;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.management.MemoryType;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.*;
import java.util.stream.IntStream;
import moa.classifiers.Classifier;
import moa.core.Utils;
import moa.evaluation.preview.LearningCurve;
import moa.options.ClassOption;
import moa.streams.CachedInstancesStream;
import moa.streams.filters.StandardisationFilter;
import moa.tasks.EvaluatePrequentialCV;

/**
 * Times a MOA learner on rows in memory, and prints rows, seconds, accuracy, bytes, and whether
 * the compiler had finished.
 *
 * <p>Arguments: a file of little-endian doubles; the number of categories in each column (0 for a
 * number, the class last); the learner; a mode (plain, scaled, sparse or folds); the most seconds
 * to spend on warming up; and the most seconds for one pass.
 */
public class TimeMoa {
    record Pass(int rows, double seconds, double accuracy) {
        double rate() {
            return rows / seconds;
        }
    }

    // Seconds between looks at how busy the compiler still is.
    static final double ROUND = 0.25;
    static Instances data;
    static String learner;
    static String mode;
    static Classifier model;

    public static void main(String[] args) throws Exception {
        learner = args[2];
        mode = args[3];
        data = read(args[0], Arrays.stream(args[1].split(",")).mapToInt(Integer::parseInt).toArray());
        double warmUp = Double.parseDouble(args[4]), cap = Double.parseDouble(args[5]);

        // Shorter passes would not warm it up: new branches send compiled code back to the start.
        var compiler = ManagementFactory.getCompilationMXBean();
        Pass best = null;
        Classifier bestModel = null;
        boolean warm = false, wasIdle = false;
        for (double spent = 0; !warm && spent <= warmUp; ) {
            long before = compiler.getTotalCompilationTime();
            double round = 0;
            while (round < ROUND) {
                Pass pass = mode.equals("folds") ? crossValidate() : testThenTrain(cap);
                round += pass.seconds();
                if (best == null || pass.rate() > best.rate()) {
                    best = pass;
                    bestModel = model;
                }
            }
            spent += round;
            double compiling = (compiler.getTotalCompilationTime() - before) / 1e3 / round;
            // A long compilation shows only when it ends, so one idle round proves little. A pass
            // of several seconds has left its own warm-up far behind.
            warm = (compiling < 0.1 && wasIdle) || best.seconds() > 5;
            wasIdle = compiling < 0.1;
        }
        model = bestModel;
        bestModel = null;
        heapInUse(); // The first call loads classes.
        long withModel = heapInUse();
        model = null;
        long bytes = withModel - heapInUse();
        System.out.println(best.rows() + " " + best.seconds() + " " + best.accuracy() + " " + bytes + " " + warm);
    }

    static Pass testThenTrain(double cap) throws Exception {
        model = (Classifier) ClassOption.cliStringToObject(learner, Classifier.class, null);
        model.prepareForUse();
        model.setModelContext(new InstancesHeader(new Instances(data, 0)));
        StandardisationFilter scaler = mode.equals("scaled") ? new StandardisationFilter() : null;
        int rows = data.numInstances(), right = 0, row = 0, nextLook = 16;
        long start = System.nanoTime();
        for (; row < rows; row++) {
            if (row == nextLook) {
                if ((System.nanoTime() - start) / 1e9 > cap) break;
                nextLook += 1 + row / 16;
            }
            Instance sample = data.instance(row);
            int label = (int) sample.classValue();
            if (scaler != null) {
                sample = scaler.filterInstance(sample);
                sample.setClassValue(label);
            }
            if (Utils.maxIndex(model.getVotesForInstance(sample)) == label) right++;
            model.trainOnInstance(sample);
        }
        return new Pass(row, (System.nanoTime() - start) / 1e9, (double) right / row);
    }

    static Pass crossValidate() {
        EvaluatePrequentialCV task = new EvaluatePrequentialCV();
        task.learnerOption.setValueViaCLIString(learner);
        task.evaluatorOption.setValueViaCLIString("BasicClassificationPerformanceEvaluator");
        task.streamOption.setCurrentObject(new CachedInstancesStream(data));
        task.sampleFrequencyOption.setValue(data.numInstances());
        task.prepareForUse();
        long start = System.nanoTime();
        LearningCurve curve = (LearningCurve) task.doTask();
        double seconds = (System.nanoTime() - start) / 1e9;
        int column = 0;
        while (!curve.getMeasurementName(column).startsWith("[avg] classifications correct")) column++;
        double percent = curve.getMeasurement(curve.numEntries() - 1, column);
        return new Pass(data.numInstances(), seconds, percent / 100);
    }

    static long heapInUse() {
        System.gc();
        return ManagementFactory.getMemoryPoolMXBeans().stream()
                .filter(pool -> pool.getType() == MemoryType.HEAP)
                .mapToLong(pool -> pool.getCollectionUsage().getUsed())
                .sum();
    }

    static Instances read(String file, int[] categories) throws IOException {
        List<Attribute> columns = new ArrayList<>();
        for (int count : categories) {
            String name = "column" + columns.size();
            List<String> values = IntStream.range(0, count).mapToObj(Integer::toString).toList();
            columns.add(count == 0 ? new Attribute(name) : new Attribute(name, values));
        }
        // Given plain Instances, every sample would make a header of its own.
        InstancesHeader header = new InstancesHeader(new Instances("stream", columns, 0));
        header.setClassIndex(categories.length - 1);
        Instances all = new Instances(header, 0);
        try (FileChannel channel = FileChannel.open(Path.of(file))) {
            ByteBuffer bytes = channel.map(FileChannel.MapMode.READ_ONLY, 0, channel.size());
            var doubles = bytes.order(ByteOrder.LITTLE_ENDIAN).asDoubleBuffer();
            while (doubles.hasRemaining()) {
                double[] values = new double[categories.length];
                doubles.get(values);
                Instance sample = "sparse".equals(mode) ? sparse(values) : new DenseInstance(1, values);
                sample.setDataset(header);
                all.add(sample);
            }
        }
        return all;
    }

    static Instance sparse(double[] values) {
        int[] kept = IntStream.range(0, values.length).filter(at -> values[at] != 0).toArray();
        double[] present = Arrays.stream(kept).mapToDouble(at -> values[at]).toArray();
        return new SparseInstance(1, present, kept, values.length);
    }
}
