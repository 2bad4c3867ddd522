"""What llvm-symbolizer and binutils say of a binary's addresses."""

import json
import random
import re
from collections import defaultdict
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tests.support.tools import nm_listing, run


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


def is_same_function(ours, theirs):
    """Without a linkage name, llvm-symbolizer leaves out the enclosing scopes."""
    return ours == theirs or (ours or "").endswith(f"::{theirs}")


def disagreements(addresses, ours, theirs):
    """Among the addresses for which llvm-symbolizer has a line: other files, lines or depths."""
    return [
        (hex(address), mine, expected)
        for address, mine, expected in zip(addresses, ours, theirs, strict=True)
        if expected[0][2] and places(mine) != places(expected)
    ]


def _symbol_addresses(binary):
    """For each name, without its version, the addresses that binutils lists it at."""
    addresses = defaultdict(set)
    listing = nm_listing(binary)
    for name, address in re.findall(r"^([^@\n]*).* [TtWwi] (\w+) ?\w*$", listing, re.MULTILINE):
        addresses[name].add(address)
    return addresses


def misnamed(binary, ours, theirs):
    """Our and llvm-symbolizer's names of frames that differ, where both have the same places.

    The outermost frame may have any of its aliases in `binary`'s symbol table. llvm-symbolizer
    reads no symbols from a separate debug file, and so calls `f.cold` or `f.part.0` just `f`.
    """
    symbols, differing = _symbol_addresses(binary), set()
    for mine, expected in zip(ours, theirs, strict=True):
        if expected[0][2] and places(mine) == places(expected):
            *inlined, (name, other) = [(a[0], b[0]) for a, b in zip(mine, expected, strict=True)]
            differing |= {pair for pair in inlined if not is_same_function(*pair)}
            whole, unversioned = (name or "").partition(".")[0], (other or "").partition("@")[0]
            is_alias = symbols[(name or "").partition(" | ")[0]] & symbols[unversioned]
            if not (is_same_function(name, other) or whole == other or is_alias):
                differing.add((name, other))
    return differing
