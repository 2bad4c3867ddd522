"""Every row of the call frame information of C libraries and Go programs, beside readelf's."""

import os
import re

import numpy as np
import pytest

import symbolizer
from symbolizer.native.captures import Captures, Machine
from symbolizer.native.timeline import Timeline, writes_of
from symbolizer.native.tree import EMPTY_TREE
from symbolizer.native.unwinder import MISSING, Code, CodeFinder, CodePiece
from symbolizer.objects import open_object
from symbolizer.unwind.driver import unwind_capture
from symbolizer.unwind.rules import FrameSource
from tests.support.debug_builds import SOURCES
from tests.support.tools import RECENT_GO, need, run

STACK_START, SLOT_MARK = 0x7000_0000_0000, 1 << 40
# Each slot holds a number that says which slot it is.
STACK = (np.arange(1 << 16, dtype="<u8") * 8 + SLOT_MARK).tobytes()


def rows_in_readelf(path):
    """The address, CFA register and offset, and return address's offset, of each plain row."""
    for entry in run("readelf", "-wNF", path).split("\n\n"):
        title, *table = entry.strip().splitlines() or [""]
        if " FDE " in title and table and "ra" in (columns := table[0].split()):
            end = int(title.rpartition("..")[2], 16)
            for line in table[1:]:
                row = dict(zip(columns, re.sub(r" \(\w+\)", "", line).split(), strict=True))
                cfa = re.fullmatch(r"(\w+)\+(\d+)", row["CFA"])
                if cfa and row["ra"].startswith("c") and int(row["LOC"], 16) < end:
                    yield int(row["LOC"], 16), cfa[1], int(cfa[2]), int(row["ra"][1:])


X86_64 = Machine.X86_64, ("rsp", 7), ("rbp", 6), 16
AARCH64 = Machine.AARCH64, ("sp", 31), ("x29", 29), 32


def count_agreeing_rows(path, rows, machine, sp, fp, pc):
    source = FrameSource(open_object(need(path)), None)
    code = Code.of_file([CodePiece(0, 0, SLOT_MARK - 2, source.frames, source.text)], EMPTY_TREE)
    layer = Timeline(writes_of(time=0, pid=0, value=[1], last=SLOT_MARK - 2))
    finder = CodeFinder([layer], lambda is_mapped: code if is_mapped else MISSING)
    bases, checked = {sp[0]: 0, fp[0]: 0x4000}, 0
    for address, register, cfa_offset, return_offset in rows:
        if register in bases:
            registers = {pc: address, sp[1]: STACK_START, fp[1]: STACK_START + bases[fp[0]]}
            capture = Captures.single(machine, registers, STACK, STACK_START)
            addresses = unwind_capture(capture, finder, 0).addresses.tolist()
            slot = bases[register] + cfa_offset + return_offset
            assert addresses == [address, SLOT_MARK + slot], hex(address)
            checked += 1
    return checked


@pytest.mark.parametrize(
    ("path", "abi"),
    [
        ("/lib/x86_64-linux-gnu/libc.so.6", X86_64),
        ("/usr/aarch64-linux-gnu/lib/libc.so.6", AARCH64),
    ],
    ids=["x86-64", "aarch64"],
)
def test_return_address_is_read_from_where_readelf_says(path, abi):
    assert count_agreeing_rows(path, rows_in_readelf(path), *abi) > 5000


@pytest.mark.parametrize(
    ("go", "processor", "abi"), [(RECENT_GO, "amd64", X86_64), ("go", "arm64", AARCH64)]
)
def test_go_table_gives_the_rules_that_stripping_took(go, processor, abi, tmp_path):
    whole, stripped = tmp_path / "whole", tmp_path / "stripped"
    environment = os.environ | {"GOARCH": processor, "CGO_ENABLED": "0"}
    run(go, "build", "-o", whole, SOURCES / "gopher.go", env=environment)
    run("llvm-objcopy-19", "--strip-all", whole, stripped)
    # Only assembly switches or starts a stack, and that is where the two differ.
    module = symbolizer.Symbolizer().module(stripped)
    rows = list(rows_in_readelf(whole))
    found = module.lookup([address for address, *_ in rows], lines=True)
    rows = [row for row, at in zip(rows, found, strict=True) if at.frames[-1].file.endswith(".go")]
    assert count_agreeing_rows(stripped, rows, *abi) > 1000
