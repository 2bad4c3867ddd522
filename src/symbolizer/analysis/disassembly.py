"""The instructions at sampled addresses, from the binary that named them."""

from bisect import bisect_right
from collections.abc import Sequence

from symbolizer.analysis.source_files import Build
from symbolizer.errors import skipping
from symbolizer.model.changes import Kind
from symbolizer.model.object_file import ObjectFile, Processor
from symbolizer.objects import open_object

_LONGEST_INSTRUCTION = 15
_FURTHEST = 1 << 18
"""From its function's start, for an address that is decoded."""


def instructions_at(build: Build, link_start: int, offsets: Sequence[int]) -> list[str | None]:
    """The instruction that holds each offset into one function; None where that is unknown.

    A caller's address lies within its call, so decoding starts where the function does. A kernel
    patches its code as it runs, so its file does not tell.
    """
    decoded: list[tuple[int, int, str]] = []
    size = min(max(offsets), _FURTHEST) + _LONGEST_INSTRUCTION
    paths = [used.path for used in build.record.used if used.role == "binary"]
    if paths and build.record.recorded.kind is Kind.FILE:
        with skipping(paths[0]):
            file = open_object(paths[0])
            if file.has_code and build.build_id == file.build_id:
                decoded = _decode(file, link_start, size)
    starts = [start for start, _, _ in decoded]

    def holding(link_address: int) -> str | None:
        place = bisect_right(starts, link_address) - 1
        return decoded[place][2] if place >= 0 and link_address < decoded[place][1] else None

    return [holding(link_start + offset) for offset in offsets]


def _decode(file: ObjectFile, link_start: int, size: int) -> list[tuple[int, int, str]]:
    """The start, end and text of each instruction, up to the first that is invalid."""
    import capstone

    machines = {
        Processor.X86: (capstone.CS_ARCH_X86, capstone.CS_MODE_32),
        Processor.X86_64: (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
        Processor.AARCH64: (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
    }
    if file.processor not in machines:
        return []
    decoder, code = capstone.Cs(*machines[file.processor]), file.bytes_at(link_start, size)
    return [
        (start, start + length, f"{mnemonic} {operands}".rstrip())
        for start, length, mnemonic, operands in decoder.disasm_lite(code.tobytes(), link_start)
    ]
