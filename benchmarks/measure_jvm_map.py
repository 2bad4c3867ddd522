"""How many wrong names the JVM's map at exit gives, and what withholding them costs.

    python -m benchmarks.measure_jvm_map [JAVA [OPTION...]]

An agent logs when each method is compiled and freed, and writes a jitdump, which is measured too.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import symbolizer

HERE = Path(__file__).parent
DUMP = "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit", "-XX:+PreserveFramePointer"


def record(folder, java, options):
    """The recording, the JVM's map and the agent's jitdump."""
    include = Path(shutil.which("javac")).resolve().parents[1] / "include"
    build = "gcc", "-shared", "-fPIC", f"-I{include}", f"-I{include}/linux", HERE / "jvm_agent.c"
    subprocess.run([*build, "-o", folder / "agent.so"], check=True)
    shutil.copy(HERE / "Phases.java", folder)
    perf = "perf", "record", "-qN", "-e", "cpu-clock:u", "-F", "999", "-k", "mono", "-g"
    program = java, f"-agentpath:{folder}/agent.so", *DUMP, *options, "Phases.java", "50"
    subprocess.run([*perf, *program], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    (dump,) = folder.glob("jit-*.dump")
    pid = dump.stem.removeprefix("jit-")
    return folder / "perf.data", Path(shutil.move(f"/tmp/perf-{pid}.map", folder)), dump


def compiled_frames(data, jit_map):
    """Each frame's address, time and name, in order of address and time."""
    result = symbolizer.Symbolizer(jit_maps=jit_map).symbolize(data)
    samples, stacks, frames = map(result.to_pandas, ("samples", "stacks", "frames"))
    rows = samples[["stack", "time"]].merge(stacks).merge(frames[frames.code == "jit"], on="frame")
    rows["at"] = rows.address.to_numpy("int64") - rows.is_return.to_numpy("int64")
    rows = rows.sort_values(["at", "time"])
    names = rows.function.astype(object).fillna("").to_numpy()
    return rows["at"].to_numpy(), rows.time.to_numpy("int64"), names


def methods_that_ran(lives, addresses, times):
    """For each frame, the method that the agent saw there then; and whether it was freed later."""
    ran, was_freed = np.full(len(times), "", object), np.zeros(len(times), bool)
    alive = {}

    def end(start, until, is_freed):
        since, size, name = alive.pop(start)
        rows = np.arange(*np.searchsorted(addresses, [start, start + size]))
        rows = rows[(times[rows] >= since) & (times[rows] < until)]
        ran[rows], was_freed[rows] = name, is_freed

    for time, start, size, name in map(str.split, lives.read_text().splitlines()):
        if size != "0":
            alive[int(start)] = int(time), int(size), name
        elif int(start) in alive:
            end(int(start), int(time), True)
    for start in list(alive):
        end(start, times.max() + 1, False)
    return ran, was_freed


def measure(data, jit_map, dump):
    addresses, times, ours = compiled_frames(data, jit_map)
    by_dump = compiled_frames(data, dump)[2]
    ran, was_freed = methods_that_ran(data.with_name("lives"), addresses, times)
    space = symbolizer.Symbolizer().address_space()
    space.add_jit_map(jit_map)  # with no samples, it takes the map at its word
    listed = np.array([name or "" for name in space.lookup(addresses).functions], object)
    is_other = np.array([f".{old}(" not in new for old, new in zip(ran, listed, strict=True)])
    wrong, right = was_freed & is_other & (listed != ""), ~was_freed & (listed != "")
    print(f"{len(times):,} frames of generated code; the map misnames {wrong.mean():.1%}")
    print(f"wrong names withheld: {(ours[wrong] == '').sum():,} of {wrong.sum():,}")
    print(f"right names withheld: {(ours[right] == '').mean():.1%}")
    print(f"the jitdump agrees on {(by_dump == ran)[ran != ''].mean():.2%} of compiled frames")


def main(java="java", *options):
    with tempfile.TemporaryDirectory() as folder:
        measure(*record(Path(folder), java, options))


if __name__ == "__main__":
    main(*sys.argv[1:])
