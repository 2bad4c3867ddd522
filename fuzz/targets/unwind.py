"""Call frame sections with a stack of addresses in their code, for the C unwinder."""

import struct

from elftools.elf.elffile import ELFFile

from tests.support.frame_rules import FUNCTIONS, assemble
from tests.support.unwinding import build_stacks


def seed(binary, name, flags):
    with binary.open("rb") as stream:
        elf = ELFFile(stream)
        section, code_at = (
            elf.get_section_by_name(name),
            elf.get_section_by_name(".text")["sh_addr"],
        )
        stack = struct.pack("<32Q", *range(code_at + 1, code_at + 97, 3))
        return struct.pack("<BIHB", flags, section["sh_addr"], code_at, 32) + stack + section.data()


def seeds(folder):
    yield seed(assemble(folder, FUNCTIONS), ".eh_frame", 0)
    yield seed(build_stacks(folder), ".eh_frame", 1)
    yield seed(build_stacks(folder, "-g", "-fno-asynchronous-unwind-tables"), ".debug_frame", 2)
    signed = build_stacks(folder, "-mbranch-protection=standard", compiler="aarch64-linux-gnu-gcc")
    yield seed(signed, ".eh_frame", 16)
