import java.lang.reflect.Field;
import java.net.InetAddress;
import java.util.Arrays;

// The Beam servers through which Flink talks to Python take every network interface, and have no
// setting for it. This makes "every interface" mean loopback in this JVM, then runs the main class
// that the arguments name, if any. It relies on the pinned Java.
public class OnLoopback {
    public static void main(String[] arguments) throws Exception {
        Field addressesField = InetAddress.class.getDeclaredField("impl");
        addressesField.setAccessible(true);
        Object addresses = addressesField.get(null);
        Field wildcard = addresses.getClass().getDeclaredField("anyLocalAddress");
        wildcard.setAccessible(true);
        wildcard.set(addresses, InetAddress.getLoopbackAddress());
        if (arguments.length > 0) {
            Object[] rest = {Arrays.copyOfRange(arguments, 1, arguments.length)};
            Class[] types = {String[].class};
            Class.forName(arguments[0]).getMethod("main", types).invoke(null, rest);
        }
    }
}
