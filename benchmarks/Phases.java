import java.math.BigInteger;
import java.time.LocalDate;
import java.util.TreeMap;
import java.util.regex.Pattern;
import javax.tools.ToolProvider;

/** Work that changes in kind, so that the JVM frees compiled code and puts other code there. */
public class Phases {
    public static void main(String[] arguments) {
        long sum = 0;
        for (int round = 0; round < 3; round++) {
            for (int i = 0; i < Integer.parseInt(arguments[0]); i++)
                ToolProvider.getSystemJavaCompiler()
                    .run(null, null, null, "-proc:none", "-d", "classes", "Phases.java");
            System.gc();
            var sorted = new TreeMap<String, Integer>();
            for (int i = 0; i < 60_000; i++) {
                String text = switch (round) {
                    case 0 -> String.format("%,12.2f", i / 3.0);
                    case 1 -> LocalDate.parse(LocalDate.ofEpochDay(i).toString()).toString();
                    default -> BigInteger.valueOf(i).pow(9).toString(36);
                };
                sorted.merge(Pattern.compile("[1-5]+").matcher(text).replaceAll("x"), 1, Integer::sum);
            }
            sum += sorted.size();
        }
        System.out.println(sum);
    }
}
