import subprocess
import sys

from tests.support.tools import ROOT

DEMO = ROOT / "examples" / "demo"
NOT_NEEDED = (
    "httpx",
    "json",
    "pandas",
    "pyarrow",
    "pydantic_core",
    "shutil",
    "tarfile",
    "tempfile",
    "symbolizer.batch",
    "symbolizer.doctor",
    "symbolizer.runtimes.jit",
    "symbolizer.sources.packed.package",
    "symbolizer.unwind",
    "symbolizer.writers.flamegraph",
    "symbolizer.writers.pprof",
)
LIST_IMPORTS = """
import atexit, sys
from symbolizer.cli import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


def imported_by(*arguments):
    command = [sys.executable, "-c", LIST_IMPORTS, *arguments]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())


def test_plain_report_imports_nothing_that_it_does_not_use():
    imported = imported_by("report", DEMO / "perf.data", "--search", DEMO)
    assert "symbolizer.writers.report" in imported
    assert imported.intersection(NOT_NEEDED) == set()


def test_lookup_imports_nothing_that_only_recordings_need():
    imported = imported_by("lookup", "-e", DEMO / "app", "0x1170")
    assert "symbolizer.native.addr2line" in imported
    for_recordings = (f"symbolizer.{name}" for name in ("analysis", "engine", "formats", "writers"))
    assert imported.intersection([*NOT_NEEDED, *for_recordings]) <= {"json"}  # for an index
