"""What `symbolizer lookup` is asked: addresses, offsets in a section, and places in functions."""

import re
from typing import NamedTuple

import numpy as np

from symbolizer.cli.terminal import say
from symbolizer.columns.arrays import LAST, U64, Indexes
from symbolizer.errors import FileError, FormatError
from symbolizer.model.object_file import Section
from symbolizer.native.addr2line import parse_addresses
from symbolizer.objects.binary import Binary
from symbolizer.objects.by_name import SymbolsByName

# The numbers are as in C. The kernel prints the function's size after the offset.
_NUMBER = r"0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,22}|[1-9][0-9]{0,19}"
_PLACE = re.compile(rf"(?P<base>.+)\+(?P<offset>{_NUMBER})(?:/(?P<size>{_NUMBER}))?")
_ADDRESS = re.compile(r"0[xX][0-9a-fA-F]{1,16}|[0-9][0-9a-fA-F]{0,15}")
_FIRST_WORD = re.compile(r"(\S*)\s*(\+\s*\S*)?")
_LONGEST_QUOTE = 40
_MOST_WARNINGS = 10


class Questions(NamedTuple):
    shown: U64
    """The addresses as `-a` prints them."""
    link_addresses: U64
    unplaced: Indexes
    """Those that stand for no address, and so have no answer."""


class QuestionReader:
    """What it cannot read is a `FormatError`, but where addr2line would answer and go on."""

    def __init__(self, binary: Binary, section: str | None, *, as_addr2line: bool) -> None:
        self._path, self._as_addr2line = binary.file.path, as_addr2line
        self._symbols = SymbolsByName(binary)
        self._section = None if section is None else _section_named(binary, section)
        self._warnings: set[str] = set()

    def read_words(self, text: bytes) -> Questions:
        return self._read(text, by_line=False)

    def read_input(self, text: bytes) -> Questions:
        return self._read(text, by_line=self._as_addr2line)

    def _read(self, text: bytes, *, by_line: bool) -> Questions:
        shown, others = parse_addresses(text, by_line=by_line)
        addresses, is_unplaced = shown, np.zeros(len(shown), bool)
        if self._section:
            addresses = shown + np.uint64(self._section.address & LAST)
            is_unplaced = shown >= self._section.size
        for at, question in others:
            address = self._place(_first_word(question), by_line=by_line)
            shown[at] = addresses[at] = address or 0
            is_unplaced[at] = address is None
        return Questions(shown, addresses, np.flatnonzero(is_unplaced))

    def _place(self, word: str, *, by_line: bool) -> int | None:
        """The link-time address that a word other than a hex number stands for."""
        if by_line and not any(map(str.isalnum, word)):
            return None  # perf sends a comma to see where an answer ends
        base, offset, size = word, 0, None
        if place := _PLACE.fullmatch(word):
            base, offset = place["base"], _number(place["offset"])
            size = _number(place["size"]) if place["size"] else None
        if _ADDRESS.fullmatch(base) and not self._section:
            starts = [int(base, 16)]
        else:
            functions = [one for one in self._symbols.named(base) if one.kind == "function"]
            starts = sorted({one.start for one in functions if size in (None, 0, one.size)})
        if len(starts) > 1:
            self._warn(
                f"{len(starts)} functions are named '{base}'; that at {starts[0]:#x} is used"
            )
        if starts and starts[0] + offset <= LAST:
            return starts[0] + offset
        problem = f"'{word[:_LONGEST_QUOTE]}' is not a 64-bit address in hex"
        is_name = word[:1] not in "0123456789+-"
        if is_name:
            problem += f", nor a function{'' if size is None else ' of that size'} in {self._path}"
        if not by_line and not (is_name and self._as_addr2line):
            raise FormatError(problem)
        self._warn(problem)
        return None

    def _warn(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.add(message)
            say(f"warning: {message}")


def _section_named(binary: Binary, name: str) -> Section:
    for section in binary.file.sections:
        if section.name == name:
            return section
    raise FileError(binary.file.path, f"it has no section {name}")


def _first_word(line: str) -> str:
    """With any offset after it, though spaces part the two."""
    match = _FIRST_WORD.match(line)
    return "".join(match[0].split()) if match else ""


def _number(text: str) -> int:
    return int(text, 8) if text.startswith("0") and text.isdigit() else int(text, 0)
