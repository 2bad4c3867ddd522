"""The stacks of real programs, address by address, beside `perf script`."""

import random
import re

import pytest

import symbolizer
from tests.support.tools import debian_debug_file, need, record, run

ROOTS = "_start", "__libc_start_main", "start_thread"
"""A stripped program's `_start` has no name, so a stack may be known by the frame next to it."""
FRAME = re.compile(r"\s+([0-9a-f]+) (.*) \((.*)\)")


def complete_in_perf(path):
    """By thread and time, the user frames of each stack that reaches its thread's first function.

    perf prints each as an offset in its file, and a caller at its return address minus 1.
    """
    stacks = {}
    text = run("perf", "script", "-i", path, "--no-inline", "--ns", "-F", "tid,time,ip,sym,dso")
    for block in text.strip("\n").split("\n\n"):
        head, *lines = block.strip("\n").split("\n")
        tid, time = head.replace(".", "").rstrip(": ").split()
        frames = [FRAME.fullmatch(line).groups() for line in lines]
        if any(name.startswith(ROOTS) for _, name, _ in frames[-2:]):
            offsets = [(file, int(address, 16)) for address, _, file in frames]
            stacks[int(tid), int(time)] = [frame for frame in offsets if frame[1] < 1 << 63]
    return stacks


def ours(path):
    resolved = symbolizer.Symbolizer().symbolize(path).resolved
    profile, frames = resolved.profile, []
    addresses = (profile.sites.address - profile.sites.is_return).tolist()
    for address, region in zip(addresses, resolved.site_region, strict=True):
        mapping = resolved.regions[region].mapping
        frames.append((mapping.file.path, address - mapping.start + mapping.offset))
    samples, in_kernel = profile.samples, profile.sites.in_kernel.tolist()
    return {
        (int(tid), int(time)): [
            frames[site] for site in profile.stacks[stack].tolist() if not in_kernel[site]
        ]
        for tid, time, stack in zip(samples.tid, samples.time, samples.stack, strict=True)
    }


@pytest.mark.parametrize(
    "command",
    [
        ["python3.11d", "-c", "import ast, json, typing; ast.parse(open(typing.__file__).read())"],
        ["top", "-b", "-n", "60", "-d", "0.001"],
        ["sort", "--parallel=2", "numbers"],
    ],
    ids=lambda command: command[0],
)
def test_stacks_that_perf_completes_have_the_same_addresses(tmp_path, command):
    debian_debug_file("/lib/x86_64-linux-gnu/libc.so.6")  # for the names of the roots
    numbers = random.Random(1).choices(range(10**9), k=300_000)
    (tmp_path / "numbers").write_text("\n".join(map(str, numbers)))
    path = record(
        tmp_path / "perf.data",
        *(need(command[0]), *command[1:]),
        options=("--call-graph", "dwarf,16384", "-F", "4000", "-m", "16M"),
        event="cpu-clock",
        cwd=tmp_path,
    )
    expected, found = complete_in_perf(path), ours(path)
    assert len(expected) > 50
    same = sum(found[key] == frames for key, frames in expected.items())
    assert same >= 0.99 * len(expected)
