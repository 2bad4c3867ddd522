"""The logs of DynamoRIO, laid out as its `output_trace` does, and runs of the real QEMU."""

import shutil
from functools import cache
from pathlib import Path

from tests.support.tools import lacking, record, run

ENTRY_PREFIX = ("67 65 48 a1 00 00 00 00", "65 48 8b 0c 25 10 00 00 00")
ARM_ROOT = "/usr/aarch64-linux-gnu"

A, B = 0x40_1000, 0x50_2000
ADD, SUB, POP_RCX, LOAD_RAX = "48 83 c0 01", "48 29 d7", "59", "48 8b 00"
EXIT, EXIT_IF = "e9 00 00 01 00", "0f 85 00 00 01 00"
SPILL_RCX, RESTORE_RCX = "65 48 89 0c 25 10 00 00 00", "65 48 8b 0c 25 10 00 00 00"
CHECK_TARGET = f"{EXIT_IF}|$0x00007f0000000000 <shared_trace_cmp_ret>"
CLEAN_CALL = ("65 48 a3 00 00 00 00 00 00 00 00", "e8 00 00 02 00", "74 01", "90")

# The blocks of a trace, and each instruction of its body with the origin that it must get.
TRACES = {
    "return into another function": (
        [(A, [ADD, "c3"]), (B, [SUB, "75 f0"])],
        [(ADD, A), (SPILL_RCX, A + 4), (POP_RCX, A + 4), (CHECK_TARGET, A + 4), (RESTORE_RCX, A + 4),
         ("04 7f", A + 4), ("9e", A + 4), (SUB, B), (EXIT_IF, B + 3), (EXIT, B + 3)],
    ),
    "added code that equals the next copy": (
        [(A, ["c3"]), (B, [POP_RCX, ADD])],
        [(SPILL_RCX, A), (POP_RCX, A), (CHECK_TARGET, A), (RESTORE_RCX, A), (POP_RCX, B), (ADD, B + 1)],
    ),
    "call and dropped jump": (
        [(A, ["e8 00 00 00 00"]), (A + 0x100, ["eb 10"]), (B, ["74 02"]), (B + 2, ["e9 00 10 00 00"])],
        [("68 05 10 40 00", A), ("c7 44 24 04 00 00 00 00", A), (EXIT_IF, B), (EXIT, B + 2)],
    ),
    "operand out of reach": (
        [(A, ["48 8b 05 00 00 00 00|<rel> 0x0000000000601000[8byte]", LOAD_RAX, ADD])],
        [("48 b8 00 10 60 00 00 00 00 00", A), (LOAD_RAX, A), (LOAD_RAX, A + 7), (ADD, A + 10)],
    ),
    "client's code before each block": (
        [(A, [ADD, "75 10"]), (B, ["c3"]), (A + 0x100, [SUB])],
        [*((code, A) for code in CLEAN_CALL), (ADD, A), (EXIT_IF, A + 4),
         *((code, B) for code in CLEAN_CALL), (CHECK_TARGET, B), (RESTORE_RCX, B),
         *((code, A + 0x100) for code in CLEAN_CALL), (SUB, A + 0x100)],
    ),
    "code that either of two functions may own": (
        [(A, [ADD, "c3"]), (B, ["c3"]), (A + 0x100, [SUB])],
        [(ADD, A), (SPILL_RCX, None), (POP_RCX, None), (EXIT, None), (SUB, A + 0x100)],
    ),
    "copies out of order": ([(A, [ADD, SUB])], [(SUB, None), (ADD, None)]),
}  # fmt: skip


def listing(address, instructions):
    """Its text, and each address and the end. An instruction is its bytes, then `|` and a remark."""
    text, addresses = "", [address]
    for instruction in instructions:
        code, _, remark = instruction.partition("|")
        words = code.split()
        text += f"  {addresses[-1]:#018x}  {' '.join(words[:7]):<20} op     {remark}\n"
        text += f"{'':22}{' '.join(words[7:])}\n" if words[7:] else ""
        addresses.append(addresses[-1] + len(words))
    return text, addresses


def trace(start, blocks, body, number=1):
    """The text of a trace at `start`, and the address of each instruction in its body.

    `blocks` are pairs of an origin and its instructions.
    """
    prefix, (*_, entry) = listing(start, ENTRY_PREFIX)
    copies, addresses = listing(entry, body)
    originals = "".join(f"basic block # {n}: {listing(*one)[0]}" for n, one in enumerate(blocks))
    return (
        f"{'=' * 75}\n\nTRACE # {number}\nTag = {blocks[0][0]:#018x}\nThread = 7\n\n"
        f"ORIGINAL CODE:\n{originals}END ORIGINAL CODE\n\nSize = {addresses[-1] - start}\nBody:\n"
        f"  -------- indirect branch target entry: --------\n{prefix}"
        f"  -------- normal entry: --------\n{copies}"
        f"  -------- exit stub 0: -------- <target: {0:#018x}> type: jmp/jcc\n"
        f"{listing(start + 0x8000, ['e9 00 00 00 00'])[0]}END TRACE {number}\n\n"
    ), addresses[:-1]


def pc_samples(*samples):
    """Each is an address, `trace` or `fragment`, a tag and an offset."""
    lines = (
        f"pc={pc:#018x}\t#=1\tin {kind} @{tag:#018x} w/ offs {offset:#018x}\n"
        for pc, kind, tag, offset in samples
    )
    return f"ITIMER distribution (1):\n\nPC PROFILING RESULTS\n{''.join(lines)}"


@cache
def _qemu_with_perf_maps():
    found = filter(None, map(shutil.which, ("qemu-aarch64", "qemu-execve-aarch64")))
    return next((qemu for qemu in found if "-perfmap" in run(qemu, "-h")), None)


def need_qemu():
    return _qemu_with_perf_maps() or lacking(
        "QEMU 8 or later on PATH, as qemu-aarch64 or conda-forge's qemu-execve-aarch64"
    )


def move_maps_beside(recording):
    """Runtimes write their maps to /tmp."""
    for pid in set(run("perf", "script", "-i", recording, "-F", "pid").split()):
        if (path := Path(f"/tmp/perf-{pid}.map")).exists():
            shutil.move(path, recording.parent)
    return recording


def record_guest(output, flag, *command, options=()):
    emulated = need_qemu(), "-L", ARM_ROOT, flag, *command
    return move_maps_beside(record(output, *emulated, options=options, cwd=output.parent))
