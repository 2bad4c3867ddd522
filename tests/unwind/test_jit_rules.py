"""The unwind rules in a jitdump."""

import re
import struct
from collections import Counter
from pathlib import Path

import pytest

import symbolizer
from symbolizer.engine.live_layer import SPARE_WRITES
from symbolizer.model.profile import Cut
from tests.support.jitdump import JitDump, eh_frame
from tests.support.perf_data import PRECISE, StackCopyData
from tests.support.tools import need_python, record, run
from tests.support.unwinding import unwound

JIT, ROOT, SP = 0x6000_0000, 0x7000_0000, 0x7FFF_0000
SIZE = 11
OUTERMOST = bytes([0x07, 16])  # DW_CFA_undefined rip


def frame_of(size):
    return bytes([0x0E, size])  # DW_CFA_def_cfa_offset


def with_root(order="<"):
    return JitDump(order=order).rules(eh_frame(SIZE, OUTERMOST, order)).load(ROOT, SIZE, "root")


def ruled(dump, address, name, frame_size, **options):
    dump.rules(eh_frame(SIZE, frame_of(frame_size), dump.order))
    return dump.load(address, SIZE, name, **options)


@pytest.fixture
def space():
    return symbolizer.Symbolizer().address_space()


@pytest.fixture
def unwind(space):
    def call(address, frame_size, time=None):
        """With the return address at the top of a frame of that size, and no frame pointer."""
        stack = bytes(frame_size - 8) + struct.pack("<Q", ROOT + 5)
        found = space.unwind({"rip": address + 4, "rsp": SP, "rbp": 1}, stack, time=time)
        return space.lookup(found.lookup_addresses).functions[1:], found.cut

    return call


WHOLE, WITHOUT_RULES = (["root"], Cut.COMPLETE), ([], Cut.NO_RULES)


@pytest.mark.parametrize("order", "<>")
def test_rules_hold_for_the_next_load_and_follow_it_when_it_moves(space, unwind, tmp_path, order):
    dump = ruled(with_root(order), JIT, "ruled", 16).load(JIT + 0x100, SIZE, "bare")
    ruled(dump, JIT + 0x200, "moved", 24).move(4, JIT + 0x200, JIT + 0x300, SIZE)
    space.add_jit_map(dump.write(tmp_path / "jit.dump"))
    found = [unwind(JIT, 16), unwind(JIT + 0x100, 16), unwind(JIT + 0x300, 24)]
    assert found == [WHOLE, WITHOUT_RULES, WHOLE]


def test_each_load_of_a_name_has_its_own_rules(space, unwind, tmp_path):
    dump, sizes = with_root(), {JIT + 0x100 * (7 * n % 11): 16 + 8 * n for n in range(11)}
    for address, size in sizes.items():
        ruled(dump, address, "lambda", size)
    space.add_jit_map(dump.write(tmp_path / "jit.dump"))
    assert [unwind(*load) for load in sizes.items()] == [WHOLE] * 11


def test_reused_address_has_the_rules_of_its_time_if_the_names_differ(space, unwind, tmp_path):
    dump = ruled(ruled(with_root(), JIT, "old", 16, time=1), JIT, "new", 24, time=5)
    ruled(ruled(dump, JIT + 0x100, "same", 16, time=6), JIT + 0x100, "same", 24, time=7)
    space.add_jit_map(dump.write(tmp_path / "jit.dump"))
    found = [unwind(JIT, 16, time=3), unwind(JIT, 24), unwind(JIT + 0x100, 24)]
    assert found == [WHOLE, WHOLE, WITHOUT_RULES]


def test_rules_outlast_the_code_that_a_space_forgets(space, unwind, tmp_path):
    dump = with_root()
    for time in range(2 * SPARE_WRITES):
        dump.load(JIT + 0x100, 1, f"passing{time}", time=time)
    space.add_jit_map(ruled(dump, JIT, "ruled", 16).write(tmp_path / "jit.dump"))
    space.forget(before=2 * SPARE_WRITES)
    assert unwind(JIT, 16) == WHOLE


@pytest.mark.parametrize(
    "damage",
    [{"mapped": False}, {"header_size": 999}, {"size": 999}, {"frames": b"\xff" * 40}],
    ids=lambda damage: next(iter(damage)),
)
def test_unusable_rules_leave_the_frame_pointer(space, tmp_path, damage):
    dump = with_root().rules(**{"frames": eh_frame(SIZE, frame_of(16))} | damage)
    space.add_jit_map(dump.load(JIT, SIZE, "framed").write(tmp_path / "jit.dump"))
    stack = struct.pack("<4Q", 0, 0, 0, ROOT + 5)
    found = space.unwind({"rip": JIT + 4, "rsp": SP, "rbp": SP + 16}, stack)
    assert space.lookup(found.lookup_addresses).functions == ["framed", "root"]


def test_precise_sample_on_a_call_in_generated_code(tmp_path):
    code = bytes.fromhex("4883ec08 ffd1 4883c408 c3")  # CPython's trampoline
    dump = ruled(with_root(), JIT, "trampoline", 16, code=code).write(tmp_path / "jit.dump")
    data = StackCopyData().mmap(7, JIT, ROOT, "//anon")
    data.copy(7, {"rip": JIT + 4, "rsp": SP}, data.pack("3Q", JIT + 6, 0, ROOT + 5), flags=PRECISE)
    (stack,) = unwound(data.write(tmp_path / "perf.data"), jit_maps={7: dump})
    assert (stack.functions, stack.cut) == (("trampoline", "root"), Cut.COMPLETE)


WORK = """
import os, time
def leaf():
    end = time.process_time() + 0.15
    while time.process_time() < end: sum(range(3000))
def middle(): leaf()
def outer(): middle()
outer()
open("pid", "w").write(str(os.getpid()))
"""


def python_frames(names):
    """From our names, or from perf's, which are whole."""
    return tuple(re.findall(r"(?:^| |py::)(outer|middle|leaf)\b", " ".join(map(str, names))))


def test_cpython_keeps_the_callers_that_perf_inject_does(tmp_path):
    command = need_python("3.13"), "-S", "-X", "perf_jit", "-c", WORK
    options = ("-k", "mono", "--call-graph", "dwarf,16384", "-F", "500")
    path = record(tmp_path / "perf.data", *command, options=options, cwd=tmp_path)
    pid = (tmp_path / "pid").read_text()
    try:
        ours = Counter(python_frames(stack.functions) for stack in unwound(path))
        own_cache = "--buildid-dir", tmp_path / "cache"
        run("perf", *own_cache, "inject", "--jit", "-i", path, "-o", tmp_path / "injected.data")
        text = run("perf", *own_cache, "script", "--no-inline", "-i", tmp_path / "injected.data")
    finally:  # CPython has no other folder for its dump, and perf writes beside that
        for left in (Path(f"/tmp/jit-{pid}.dump"), *Path("/tmp").glob(f"jitted-{pid}-*.so")):
            left.unlink()
    theirs, whole = (
        Counter(map(python_frames, [[s] for s in text.split("\n\n")])),
        ("leaf", "middle", "outer"),
    )
    assert ours[whole] >= max(theirs[whole], 30)
    assert {frames for frames in ours if "leaf" in frames} == {whole}
