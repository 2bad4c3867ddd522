"""The examples that name other profilers' captures, against those profilers' own names."""

import gzip
import re
import shutil
import sys
from collections import Counter

from tests.support.tools import ROOT, compile_c, lacking, need, parse_folded, run

SOURCE = """#include <stdlib.h>
void *volatile kept;
static inline __attribute__((always_inline)) void grab(int size) { kept = malloc(size); }
__attribute__((noinline)) static void large(void) { grab(50001); }
__attribute__((noinline)) static void small(void) { kept = malloc(1003); }
int main(void) { for (int i = 0; i < 3; i++) large(); small(); return 0; }
"""
EXPECTED = {("main", "large", "grab"): 150003, ("main", "small"): 1003}


def named_from_another_root(example, capture, binary, root):
    """Bytes by stack from `main` on, once `binary` lies only under `root`."""
    moved = root / binary.relative_to("/")
    moved.parent.mkdir(parents=True)
    shutil.move(binary, moved)
    return from_main(
        parse_folded(run(sys.executable, ROOT / "examples" / example, root, input=capture))
    )


def from_main(stacks):
    totals = Counter()
    for stack, size in stacks.items():
        if "main" in stack:
            totals[stack[stack.index("main") :]] += size
    return totals


def test_heaptrack(tmp_path):
    app = compile_c(tmp_path / "app", SOURCE, "-g")
    run("heaptrack", "--raw", "-o", tmp_path / "capture", app)
    capture = run("zstd", "-dc", tmp_path / "capture.raw.zst")
    interpreted = run(need("/usr/lib/heaptrack/libexec/heaptrack_interpret"), input=capture)
    (tmp_path / "own.gz").write_bytes(gzip.compress(interpreted.encode()))
    stacks = tmp_path / "own.folded"
    run("heaptrack_print", tmp_path / "own.gz", "--flamegraph-cost-type=leaked", "-F", stacks)
    theirs = from_main(parse_folded(re.sub(r" \(\S+\)|;(?= )", "", stacks.read_text())))
    ours = named_from_another_root("heaptrack_capture.py", capture, app, tmp_path / "root")
    assert ours == EXPECTED
    # heaptrack_print puts an inlined function on the wrong side of the one that holds it.
    assert {frozenset(stack): size for stack, size in theirs.items()} == {
        frozenset(stack): size for stack, size in ours.items()
    }


def test_memray(tmp_path):
    try:
        import memray
    except ImportError:
        lacking("memray")
    library = compile_c(tmp_path / "lib.so", SOURCE, "-g", "-shared", "-fPIC")
    tracked, capture = f"import ctypes; ctypes.CDLL({str(library)!r}).main()", tmp_path / "capture"
    run(sys.executable, "-m", "memray", "run", "-q", "--native", "-o", capture, "-c", tracked)
    theirs = Counter()
    for record in memray.FileReader(capture).get_allocation_records():
        if record.size in (50001, 1003):
            theirs[tuple(name for name, _, _ in record.native_stack_trace())[::-1]] += record.size
    text = run(sys.executable, "-m", "memray", "parse", capture)
    ours = named_from_another_root("memray_capture.py", text, library, tmp_path / "root")
    assert ours == from_main(theirs) == EXPECTED
