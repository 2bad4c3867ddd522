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


def test_plain_report_imports_nothing_that_it_does_not_use():
    command = [sys.executable, "-c", LIST_IMPORTS, "report", DEMO / "perf.data", "--search", DEMO]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(done.stderr.split())
    assert "symbolizer.writers.report" in imported
    assert imported.intersection(NOT_NEEDED) == set()
