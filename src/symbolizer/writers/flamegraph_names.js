// What boxes and the ranking call a function. The details give its whole name.

const LONGEST_SHORTENED = 4096;
// HotSpot's own perf map: `void java.io.PrintStream.print(int)`, or `Foo$$Lambda$1/0x7f00.run()`.
const JAVA_METHOD = /^[\w$.[\]/]+ (?:[\w$]+\.)*([\w$]+)(?:\/(?:0x)?[\da-f]+)?\.([\w$<>]+)\(/;
// Agents: `Ljava/io/PrintStream;::print`, `…;.print` or `…;print(I)V`.
const JAVA_SIGNATURE =
  /^L(?:[\w$]+\/)*([\w$]+)(?:[/.](?:0x)?[\da-f]+)?;(?:::|\.)?([\w$<>]+)(?:\(|$)/;
const INNERMOST_TEMPLATE = /(?<=\w)(?<!operator)<[^<>]*>/g;
const CPP_FUNCTION = /^(?!.*operator )(?:[\w:*&]+ )*([\w:~]+)\([^()]*\)(?: const)?$/;

/** `Class.method` for Java. C++ and Rust lose their templates, return type and parameters. */
function shortName(name) {
  if (name.length > LONGEST_SHORTENED) return name;
  const java = JAVA_METHOD.exec(name) ?? JAVA_SIGNATURE.exec(name);
  if (java) return `${java[1]}.${java[2]}`;
  for (let longer; longer !== name; ) {
    longer = name;
    name = name.replace(INNERMOST_TEMPLATE, "");
  }
  return CPP_FUNCTION.exec(name)?.[1] ?? name;
}

const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** In a change, a word for a function that only one of the recordings has. */
function fate({ id }) {
  const [before, after] = recordings.map((recording) => recording.functionTotal[id]);
  if (!isChange || Boolean(before) === Boolean(after)) return "";
  return before ? "vanished" : "appeared";
}
