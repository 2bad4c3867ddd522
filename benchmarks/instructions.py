"""Counts the instructions of three small fixed jobs with callgrind, and holds them to their budget.

`python -m benchmarks.instructions` fails if a count is over a tenth above the committed one.
With `--update` it writes the counts. A commit that raises one says what users gained by it.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.perf_data import PerfData
from tests.support.tools import build_id_of, compile_c, need, nm

COMMITTED = Path(__file__).with_name("instruction_counts.json")
ALLOWANCE = 1.1
FUNCTIONS, LIBRARIES, PROFILES, CODE = 400, 20, 10, 0x7F00_0000_0000

# The count starts anew at `os.getppid()`, and ends without the interpreter's clean-up.
JOBS = {
    "report": """
from symbolizer.cli import main
sys.argv[1:] = ["report", "large.data"]
with contextlib.suppress(SystemExit):
    main()
""",
    "warm batch": f"""
import symbolizer
s = symbolizer.Symbolizer()
s.symbolize("0.data").write("batch.txt", "perf-script")
os.getppid()
for number in range({PROFILES}):
    s.symbolize(f"{{number}}.data").write("batch.txt", "perf-script")
""",
    "lookups with lines": """
import symbolizer
addresses = [int(line) for line in open("addresses")]
symbolizer.Symbolizer().module("lib1.so").lookup(addresses[:1], lines=True)[0]
os.getppid()
module = symbolizer.Symbolizer().module("lib0.so")
assert all(location.frames[0].line for location in module.lookup(addresses, lines=True))
for address in addresses[:500]:
    module.lookup([address], lines=True)[0]
""",
}


def build_libraries(folder):
    """Copies of one library with lines and inlined calls, each with a build-id of its own."""
    lines = ["static volatile int sink;", "static inline int leaf(int x) { return x * sink + 3; }"]
    for number in range(FUNCTIONS):
        lines.append(f"int function{number}(int x) {{")
        lines.append(f"    sink = leaf(x + {number});")
        lines.append("    return leaf(sink ^ x);")
        lines.append("}")
    (folder / "lib.c").write_text("\n".join(lines))
    model = compile_c(folder / "lib.so", folder / "lib.c", "-g", "-O2", "-shared", "-fPIC")
    build_ids = {folder / f"lib{n}.so": bytes([n + 1]) * 20 for n in range(LIBRARIES)}
    model_id = bytes.fromhex(build_id_of(model))
    for path, build_id in build_ids.items():
        path.write_bytes(model.read_bytes().replace(model_id, build_id))
    functions = [place for name, place in nm(model).items() if name.startswith("function")]
    return build_ids, sorted(functions)


def write_recording(path, build_ids, functions, samples):
    """Each stack keeps most of the one before, as a real thread's does."""
    chance, data, sites = random.Random(path.name), PerfData(), []
    for number, (library, build_id) in enumerate(build_ids.items()):
        bias = CODE + (number << 24)
        data.load(7, library, bias, build_id=build_id)
        sites += [bias + start + 4 for start, _ in functions]
    stack = chance.choices(sites, k=30)
    for _ in range(samples):
        changed = chance.choice([1, 1, 1, 2, 3, 12])
        stack[:changed] = chance.choices(sites, k=changed)
        data.sample(7, *stack)
    data.write(path)


def make_inputs(folder):
    build_ids, functions = build_libraries(folder)
    write_recording(folder / "large.data", build_ids, functions, samples=100_000)
    for number in range(PROFILES):
        write_recording(folder / f"{number}.data", build_ids, functions, samples=1000)
    addresses = [start + offset for start, size in functions for offset in range(size)]
    (folder / "addresses").write_text("".join(f"{address}\n" for address in addresses))


def count(job, folder):
    """The job runs once before it is counted, so that its modules are compiled."""
    with tempfile.TemporaryDirectory() as scratch:
        program = f"import contextlib, os, sys\n{JOBS[job]}\nsys.stdout.flush()\nos._exit(0)"
        counts = Path(scratch, "counts")
        callgrind = [need("valgrind"), "-q", "--tool=callgrind", "--zero-before=getppid"]
        callgrind.append(f"--callgrind-out-file={counts}")
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONHASHSEED": "0",
            "OPENBLAS_NUM_THREADS": "1",
            "HOME": scratch,
        }
        for run, prefix in enumerate([[], callgrind]):
            done = subprocess.run(
                [*prefix, sys.executable, "-c", program],
                cwd=folder,
                env=environment | {"SYMBOLIZER_CACHE_DIR": f"{scratch}/cache{run}"},
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stderr
        return int(re.search(r"^totals: (\d+)", counts.read_text(), re.MULTILINE)[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="write the counts")
    update = parser.parse_args().update
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        make_inputs(Path(scratch))
        counting = {job: pool.submit(count, job, Path(scratch)) for job in JOBS}
        counts = {job: future.result() for job, future in counting.items()}
    if update:
        COMMITTED.write_text(json.dumps(counts, indent=2) + "\n")
    committed = json.loads(COMMITTED.read_text())
    for job, counted in counts.items():
        print(f"{job}: {counted:,} instructions, {counted / committed[job]:.1%} of the committed")
    if over := [job for job in counts if counts[job] > ALLOWANCE * committed[job]]:
        sys.exit(f"Over the budget in {COMMITTED.name}: {', '.join(over)}")


if __name__ == "__main__":
    main()
