"""The decoders of DWARF and of Go's `pclntab`, and the sections that they read."""

import errno
import os
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from symbolizer.columns.arrays import LAST, U8, U32
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError, blame
from symbolizer.files import Descriptor, StrPath
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer, record_type
from symbolizer.native.inlines import Joiner, Spans
from symbolizer.native.symbols import section
from symbolizer.native.tree import IntervalTree
from symbolizer.threads import cores

SECTION_NAMES = [
    name for name, _ in ffi.typeof("sym_dwarf_sections").fields if name != "big_endian"
]
_SUBJECT, _GO_SUBJECT = "the debug information", "Go's table of functions"
_UNIT = record_type("sym_unit_facts")


class PagedBytes:
    """Bytes of a file that C reads a page at a time, as it needs them.

    Slices share their pages. Give them to one decoder at a time.
    """

    def __init__(
        self,
        path: StrPath,
        file: Descriptor,
        offset: int,
        size: int,
        check_unchanged: Callable[[Descriptor], None] = lambda _: None,
    ) -> None:
        if not (handle := lib.sym_paged_open(file.number, offset, size)):
            with blame(path):
                raise OSError(errno.ENOMEM, "its debug information does not fit in memory")
        self._handle, self._range = ffi.gc(handle, lib.sym_paged_close), range(size)
        self._path, self._file, self._check_unchanged = path, file, check_unchanged

    def __getitem__(self, part: slice) -> Self:
        sliced = copy(self)
        sliced._range = self._range[part]
        return sliced

    def lend(self) -> tuple[Any, int, Any]:
        """As a `sym_debug_section`, valid while this lives."""
        return lib.sym_paged_data(self._handle) + self._range.start, len(self._range), self._handle

    def check(self) -> None:
        """Raises `FileError` unless all that C has read is from the file as it was opened."""
        self._check_unchanged(self._file)
        with blame(self._path):
            if (failure := lib.sym_paged_failure(self._handle)) == lib.SYM_FILE_ENDED:
                raise FileError(self._path, "the file is cut short")
            if failure:
                raise OSError(failure, os.strerror(failure))


SectionBytes: TypeAlias = U8 | PagedBytes


class DwarfSections(NamedTuple):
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


class Dwarf:
    """The units of one file. Use it from one thread."""

    def __init__(
        self,
        sections: DwarfSections,
        supplement: DwarfSections | None,
        code: IntervalTree,
        shift: int,
    ) -> None:
        """Ranges that start where `code` is 0 are dropped, and `shift` is added to the others."""
        self._files, self._code = [sections, supplement] if supplement else [sections], code
        self._attached: list[DwarfSections] = []
        handle, survey = ffi.new("sym_dwarf **"), ffi.new("sym_dwarf_survey *")
        shared = supplement.lend() if supplement else ffi.NULL
        error = lib.sym_dwarf_open(sections.lend(), shared, code.c, shift & LAST, handle, survey)
        self._handle = ffi.gc(handle[0], lib.sym_dwarf_close)
        self.claims = Spans.adopt(survey.claims)
        """Addresses, each with the number of a unit that describes them."""
        self.units = adopt(survey.units, _UNIT)
        """The `size` of each, and whether it `is_skeleton`."""
        self.damaged: int = survey.damaged
        """How many units were left out so far, as damaged or past a limit."""
        self.check(error)

    def skeleton(self, unit: int) -> tuple[int, str, str]:
        """The id of a skeleton's other half, the name of its file, and where that was compiled."""
        found = lib.sym_dwarf_skeleton(self._handle, unit)
        return found.dwo_id, _path(found.dwo_name), _path(found.comp_dir)

    def attach(self, unit: int, split: DwarfSections) -> bool:
        """Give a skeleton its other half for the next `decode`, if `split` holds that."""
        error = lib.sym_dwarf_attach(self._handle, unit, split.lend())
        split.check()
        if error == lib.SYM_MALFORMED:
            return False
        check(error, _SUBJECT)
        self._attached.append(split)
        return True

    def decode(self, units: U32, joiner: Joiner) -> None:
        """Decode these units, which include all that were attached to."""
        errors, threads = np.zeros(len(units), np.uint8), min(cores(), len(units))
        error = lib.sym_dwarf_decode(
            self._handle, pointer(units), len(units), threads, joiner.units, pointer(errors)
        )
        self.check(error)
        self._attached.clear()
        self.damaged += int(np.count_nonzero(errors))

    def paths_with_checksums(self) -> Strings:
        """The source files whose MD5 a line table records."""
        decoded = ffi.gc(ffi.new("sym_decoded *"), lib.sym_decoded_free)
        self.check(lib.sym_dwarf_paths_with_checksums(self._handle, decoded))
        return Strings.adopt(decoded.strings)

    def close(self) -> None:
        """Free the sections, which may be hundreds of megabytes. Only the survey is left."""
        self._handle, self._files = None, []

    def check(self, error: int) -> None:
        for sections in (*self._files, *self._attached):
            sections.check()
        check(error, _SUBJECT)


def _path(text: Any) -> str:
    return os.fsdecode(ffi.buffer(text.data, text.size)[:]) if text.size else ""


class GoTable(NamedTuple):
    data: U8
    big_endian: bool
    version: int
    """The first Go 1.x with this layout."""
    text: int
    """From Go 1.18, the link-time address that function entries count from."""
    func_data: int
    """From Go 1.18, the link-time address that their data counts from, or 0 if unknown."""

    def functions(self) -> Spans:
        """Each function's range, and the offset of its name in `data`."""
        vec = ffi.new("sym_vec *")
        error = lib.sym_go_functions(self._lend(self.data[:0], 0), vec)
        spans = Spans.adopt(vec)
        check(error, _GO_SUBJECT)
        return spans

    def decode(self, image: U8, image_start: int, joiner: Joiner, number: int) -> None:
        """Fill one unit with all that is sound, and raise for the rest.

        `image` holds the trees of inlined calls.
        """
        error = lib.sym_go_decode(self._lend(image, image_start), joiner.units + number)
        if error not in (lib.SYM_OK, lib.SYM_MALFORMED):
            lib.sym_decoded_free(joiner.units + number)
        check(error, _GO_SUBJECT)

    def frame_rules(self, *, is_aarch64: bool) -> U8:
        """An entry of .debug_frame for each function; `sym_go_frame_rules` describes their CIE."""
        vec = ffi.new("sym_vec *")
        error = lib.sym_go_frame_rules(self._lend(self.data[:0], 0), is_aarch64, vec)
        entries = adopt(vec, np.uint8)
        check(error, _GO_SUBJECT)
        return entries

    def _lend(self, image: U8, image_start: int) -> Any:
        table = section(self.data), self.big_endian, self.version, self.text, self.func_data
        return ffi.new("sym_go *", (*table, section(image), image_start))
