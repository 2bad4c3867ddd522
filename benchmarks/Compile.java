import java.io.OutputStream;
import java.net.URI;
import java.util.List;
import javax.tools.*;

/** Runs javac in memory for some seconds of CPU time: deep stacks in JIT code and in libjvm. */
public class Compile {
    public static void main(String[] arguments) {
        StringBuilder text = new StringBuilder("import java.util.*; class Generated {");
        for (int i = 0; i < 150; i++)
            text.append("int f" + i + "(List<String> words) { int n = 0; for (String w : words)"
                    + " switch (w) { case \"a\": n += " + i + "; break; default: n += words.stream()"
                    + ".map(String::trim).filter(s -> s.length() > " + i + ").toList().size(); }"
                    + " return n; }");
        JavaFileObject source = new SimpleJavaFileObject(URI.create("string:///Generated.java"),
                JavaFileObject.Kind.SOURCE) {
            public CharSequence getCharContent(boolean lenient) { return text + "}"; }
        };
        JavaCompiler javac = ToolProvider.getSystemJavaCompiler();
        JavaFileManager discard = new ForwardingJavaFileManager<>(javac.getStandardFileManager(null, null, null)) {
            public JavaFileObject getJavaFileForOutput(Location where, String name, JavaFileObject.Kind kind, FileObject sibling) {
                return new SimpleJavaFileObject(URI.create("discard:///" + name), kind) {
                    public OutputStream openOutputStream() { return OutputStream.nullOutputStream(); }
                };
            }
        };
        while (ProcessHandle.current().info().totalCpuDuration().get().toSeconds() < Long.parseLong(arguments[0]))
            javac.getTask(null, discard, null, null, null, List.of(source)).call();
    }
}
