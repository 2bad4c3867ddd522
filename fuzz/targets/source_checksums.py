"""The reader of the checksums in `.debug_line`."""

from symbolizer.objects import open_object
from symbolizer.objects.source_checksums import SourceChecksums
from tests.support.known import SOURCE
from tests.support.tools import compile_c


def seeds(folder):
    for compiler in "gcc", "clang-19":
        app = compile_c(folder / "app", SOURCE, "-gdwarf-5", compiler=compiler)
        yield open_object(app).section_bytes(".debug_line").tobytes()


def parse(data, folder):
    sections = {"line": data, "line_str": b"/src\0app.c\0" * 20, "str": data}
    SourceChecksums(sections, "little").agree("/elsewhere/app.c", [b"no digest is this"])
