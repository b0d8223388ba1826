import com.yahoo.labs.samoa.instances.*;
import java.lang.management.ManagementFactory;
import java.util.Arrays;
import moa.classifiers.Classifier;
import moa.core.Utils;
import moa.options.ClassOption;

/**
 * Prints a MOA learner's test-then-train accuracy on the last nine tenths of a stream, or NaN if
 * it ran out of time.
 *
 * <p>Arguments: the file, the categories and the learner, as for TimeMoa; the rows by which labels
 * are late; and the most seconds of processor time.
 */
public class ScoreMoa {
    public static void main(String[] args) throws Exception {
        Instances data = TimeMoa.read(args[0], Arrays.stream(args[1].split(",")).mapToInt(Integer::parseInt).toArray());
        Classifier model = (Classifier) ClassOption.cliStringToObject(args[2], Classifier.class, null);
        model.prepareForUse();
        model.setModelContext(new InstancesHeader(new Instances(data, 0)));
        int delay = Integer.parseInt(args[3]), rows = data.numInstances(), first = rows / 10, right = 0;
        double cap = Double.parseDouble(args[4]) * 1e9;
        for (int row = 0; row < rows; row++) {
            if (ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() > cap) {
                System.out.println(Double.NaN);
                System.exit(0);
            }
            Instance sample = data.instance(row);
            if (row >= first && Utils.maxIndex(model.getVotesForInstance(sample)) == (int) sample.classValue()) right++;
            if (row >= delay) model.trainOnInstance(data.instance(row - delay));
        }
        System.out.println((double) right / (rows - first));
        // Some learners leave a pool of threads behind.
        System.exit(0);
    }
}
