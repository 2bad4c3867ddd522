"""The DWARF decoder."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U8, U32
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import check, pointer
from symbolizer.native.inlines import DecodedUnits, Spans, section
from symbolizer.native.tree import IntervalTree
from symbolizer.threads import cores

_SUBJECT = "the debug information"


@dataclass(frozen=True, eq=False)
class DwarfSections:
    contents: Mapping[str, U8]
    """Uncompressed, by what follows `.debug_` in their names."""
    big_endian: bool

    def lend(self) -> Any:
        fields = {name: section(data) for name, data in self.contents.items()}
        return ffi.new("sym_dwarf_sections *", {**fields, "big_endian": self.big_endian})


class Unit(NamedTuple):
    size: int
    dwo_id: int
    dwo_name: str
    """Empty unless the unit is a skeleton."""
    comp_dir: str


class Dwarf:
    """The units of one file. Use it from one thread."""

    def __init__(self, handle: Any, claims: Spans, unit_count: int, damaged: int) -> None:
        self._handle = handle
        self._attached: list[DwarfSections] = []
        self.claims = claims
        """Addresses, each with the number of a unit that describes them."""
        self.units = [_unit(lib.sym_dwarf_unit(handle, number)) for number in range(unit_count)]
        self.damaged = damaged
        """How many units were left out so far, as damaged or past a limit."""

    def attach(self, unit: int, split: DwarfSections) -> bool:
        """Give a skeleton its other half for the next `decode`, if `split` holds that."""
        error = lib.sym_dwarf_attach(self._handle, unit, split.lend())
        if error == lib.SYM_MALFORMED:
            return False
        check(error, _SUBJECT)
        self._attached.append(split)
        return True

    def decode(self, units: U32, decoded: DecodedUnits) -> None:
        """Decode these units, which include all that were attached to."""
        errors, threads = np.zeros(len(units), np.uint8), min(cores(), len(units))
        error = lib.sym_dwarf_decode(
            self._handle, pointer(units), len(units), threads, decoded.c, pointer(errors)
        )
        check(error, _SUBJECT)
        self._attached.clear()
        self.damaged += int(np.count_nonzero(errors))


@contextmanager
def open_dwarf(
    sections: DwarfSections, supplement: DwarfSections | None, code: IntervalTree, shift: int
) -> Iterator[Dwarf]:
    """Ranges that start where `code` is 0 are dropped, and `shift` is added to the others."""
    handle, survey = ffi.new("sym_dwarf **"), ffi.new("sym_dwarf_survey *")
    try:
        shared = supplement.lend() if supplement else ffi.NULL
        error = lib.sym_dwarf_open(sections.lend(), shared, code.c, shift & LAST, handle, survey)
        claims = Spans.adopt(survey.claims)
        check(error, _SUBJECT)
        yield Dwarf(handle[0], claims, survey.units, survey.damaged)
    finally:
        lib.sym_dwarf_close(handle[0])


def _unit(facts: Any) -> Unit:
    if not facts.dwo_name.size:
        return Unit(facts.size, 0, "", "")
    return Unit(facts.size, facts.dwo_id, _path(facts.dwo_name), _path(facts.comp_dir))


def _path(text: Any) -> str:
    return os.fsdecode(ffi.buffer(text.data, text.size)[:]) if text.size else ""
