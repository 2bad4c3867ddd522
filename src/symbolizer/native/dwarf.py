"""The DWARF decoder."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U32
from symbolizer.columns.strings import Strings
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.inlines import DecodedUnits, Spans, section
from symbolizer.native.loops import adopt_strings
from symbolizer.native.paged import PagedBytes, SectionBytes
from symbolizer.native.tree import IntervalTree
from symbolizer.threads import cores

_SUBJECT = "the debug information"
_UNIT = record_type("sym_unit_facts")


@dataclass(frozen=True, eq=False)
class DwarfSections:
    contents: Mapping[str, SectionBytes]
    """Uncompressed, by what follows `.debug_` in their names."""
    big_endian: bool

    def lend(self) -> Any:
        fields = {
            name: data.lend() if isinstance(data, PagedBytes) else section(data)
            for name, data in self.contents.items()
        }
        return ffi.new("sym_dwarf_sections *", {**fields, "big_endian": self.big_endian})

    def check(self) -> None:
        """Raises `FileError` if what was read since they were opened is not to be believed."""
        for data in self.contents.values():
            if isinstance(data, PagedBytes):
                data.check()


class Skeleton(NamedTuple):
    dwo_id: int
    dwo_name: str
    comp_dir: str


class Dwarf:
    """The units of one file. Use it from one thread."""

    def __init__(self, handle: Any, files: Sequence[DwarfSections], survey: Any) -> None:
        self._handle, self._files = handle, files
        self._attached: list[DwarfSections] = []
        self.claims = Spans.adopt(survey.claims)
        """Addresses, each with the number of a unit that describes them."""
        self.units = adopt(survey.units, _UNIT)
        """The `size` of each, and whether it `is_skeleton`."""
        self.damaged: int = survey.damaged
        """How many units were left out so far, as damaged or past a limit."""

    def skeleton(self, unit: int) -> Skeleton:
        found = lib.sym_dwarf_skeleton(self._handle, unit)
        return Skeleton(found.dwo_id, _path(found.dwo_name), _path(found.comp_dir))

    def attach(self, unit: int, split: DwarfSections) -> bool:
        """Give a skeleton its other half for the next `decode`, if `split` holds that."""
        error = lib.sym_dwarf_attach(self._handle, unit, split.lend())
        split.check()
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
        self.check(error)
        self._attached.clear()
        self.damaged += int(np.count_nonzero(errors))

    def paths_with_checksums(self) -> Strings:
        """The source files whose MD5 a line table records."""
        with DecodedUnits(1) as decoded:
            self.check(lib.sym_dwarf_paths_with_checksums(self._handle, decoded.c))
            return Strings.packed_in(*adopt_strings(decoded.c[0].strings))

    def check(self, error: int) -> None:
        for sections in (*self._files, *self._attached):
            sections.check()
        check(error, _SUBJECT)


@contextmanager
def open_dwarf(
    sections: DwarfSections, supplement: DwarfSections | None, code: IntervalTree, shift: int
) -> Iterator[Dwarf]:
    """Ranges that start where `code` is 0 are dropped, and `shift` is added to the others."""
    handle, survey = ffi.new("sym_dwarf **"), ffi.new("sym_dwarf_survey *")
    try:
        shared = supplement.lend() if supplement else ffi.NULL
        error = lib.sym_dwarf_open(sections.lend(), shared, code.c, shift & LAST, handle, survey)
        dwarf = Dwarf(handle[0], [sections, supplement] if supplement else [sections], survey)
        dwarf.check(error)
        yield dwarf
    finally:
        lib.sym_dwarf_close(handle[0])


def _path(text: Any) -> str:
    return os.fsdecode(ffi.buffer(text.data, text.size)[:]) if text.size else ""
