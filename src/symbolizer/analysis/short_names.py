"""Long names as people say them. writers/flamegraph_names.js does the same in the page."""

import re

_LONGEST_SHORTENED = 4096
# HotSpot's own perf map: `void java.io.PrintStream.print(int)`, or `Foo$$Lambda$1/0x7f00.run()`.
_JAVA_METHOD = re.compile(r"[\w$.[\]/]+ (?:[\w$]+\.)*([\w$]+)(?:/(?:0x)?[\da-f]+)?\.([\w$<>]+)\(")
# Agents: `Ljava/io/PrintStream;::print`, `…;.print` or `…;print(I)V`.
_JAVA_SIGNATURE = re.compile(
    r"L(?:[\w$]+/)*([\w$]+)(?:[/.](?:0x)?[\da-f]+)?;(?:::|\.)?([\w$<>]+)(?:\(|$)"
)
_INNERMOST_TEMPLATE = re.compile(r"(?<=\w)(?<!operator)<[^<>]*>")
_CPP_FUNCTION = re.compile(r"(?!.*operator )(?:[\w:*&]+ )*([\w:~]+)\([^()]*\)(?: const)?")


def short_name(name: str) -> str:
    """`Class.method` for Java. C++ and Rust lose their templates, return type and parameters."""
    if len(name) > _LONGEST_SHORTENED:
        return name
    if java := _JAVA_METHOD.match(name) or _JAVA_SIGNATURE.match(name):
        return f"{java[1]}.{java[2]}"
    removed = 1
    while removed:
        name, removed = _INNERMOST_TEMPLATE.subn("", name)
    function = _CPP_FUNCTION.fullmatch(name)
    return function[1] if function else name
