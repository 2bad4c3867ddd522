"""What llvm-symbolizer and binutils say of a binary's addresses."""

import json
import random
import re
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tests.support.tools import run


def instruction_addresses(binary):
    listing = run("llvm-objdump-19", "-d", "--no-show-raw-insn", binary)
    return [int(address, 16) for address in re.findall(r"^ *([0-9a-f]+): ", listing, re.MULTILINE)]


def random_addresses(binary, count):
    with Path(binary).open("rb") as stream:
        text = ELFFile(stream).get_section_by_name(".text")
    start, size = text["sh_addr"], text["sh_size"]
    return random.Random(3).choices(range(start, start + size), k=count)


def llvm_chains(binary, addresses, *options):
    """For each address, its (raw name, file, line) frames, innermost first."""
    answers = run(
        *("llvm-symbolizer-19", "--output-style=JSON", "--no-demangle", "-e", binary, *options),
        input="".join(f"{address:#x}\n" for address in addresses),
    )
    return [
        [
            (frame["FunctionName"] or None, frame["FileName"] or None, frame["Line"] or None)
            for frame in json.loads(answer)["Symbol"]
        ]
        for answer in answers.splitlines()
    ]


def our_chains(module, addresses):
    return [
        [(frame.raw_name, frame.file, frame.line) for frame in location.frames]
        for location in module.lookup(addresses, lines=True)
    ]


def places(chain):
    return [(file, line) for _, file, line in chain]


def disagreements(addresses, ours, theirs):
    """Among the addresses for which llvm-symbolizer has a line: other files, lines or depths."""
    return [
        (hex(address), mine, expected)
        for address, mine, expected in zip(addresses, ours, theirs, strict=True)
        if expected[0][2] and places(mine) != places(expected)
    ]
