"""Go's own table of functions and lines, which outlives `-ldflags='-s -w'` and `strip`."""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Self

import numpy as np

from symbolizer.columns.arrays import LAST, U8, records
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError, blame
from symbolizer.locks import lazy_property
from symbolizer.model.names import NameTree
from symbolizer.model.object_file import NO_BYTES, Linking, ObjectFile
from symbolizer.objects.binary import names_of
from symbolizer.objects.elf import ElfFile

if TYPE_CHECKING:
    from symbolizer.native.inlines import Joiner, Spans

_VERSIONS = {0xFFFFFFFA: 16, 0xFFFFFFF0: 18, 0xFFFFFFF1: 20}
_TABLE_SECTIONS = (".gopclntab", ".data.rel.ro.gopclntab")
_GO_SECTIONS = (".go.buildinfo", ".note.go.buildid", ".note.go.abihash")
_MOST_MAGICS, _MOST_TABLES = 4096, 16
_HEADER_SIZE = 72
# Places among the words of the runtime's `moduledata`.
_TEXT, _MODULE_WORDS = 22, 48
_FUNC_DATA = {18: 38, 20: 40}


class GoProgram:
    def __init__(self, file: ElfFile, address: int, data: U8) -> None:
        """From its table, which lies at this link-time address."""
        from symbolizer.native.dwarf import GoTable  # few runs need it

        if (version := _version(file, data)) is None:
            raise FileError(file.path, "Go's table of functions is damaged, or older than Go 1.16")
        text, func_data = _bases(file, address, data, version) if version >= 18 else (0, 0)
        is_guess = version >= 18 and not text
        if is_guess:  # Go's own linker starts `.text` with Go's code. An external one does not.
            text = next((one.address for one in file.sections if one.name == ".text"), 0)
        self.file, self.table = file, GoTable(data, file.order == ">", version, text, func_data)
        if is_guess:
            firsts, _, name_offsets = self.functions
            at_entry = Strings.terminated(data, name_offsets[firsts == file.entry]).decoded()
            if not any(name.startswith("_rt0_") for name in at_entry):
                raise FileError(file.path, "Go's module data is missing or damaged")

    @classmethod
    def of(cls, file: ObjectFile) -> Self | None:
        """None for a file that is not Go's. Raises `FileError` for a table that cannot be used."""
        if not isinstance(file, ElfFile) or file.linking is Linking.UNLINKED:
            return None
        found = _find_table(file)
        return cls(file, *found) if found else None

    @lazy_property
    def functions(self) -> "Spans":
        with blame(self.file.path):
            return self.table.functions()

    def beneath(self, symbols: NameTree) -> NameTree:
        """Go's function names, for the addresses that `symbols` leaves unnamed."""
        firsts, lasts, name_offsets = self.functions
        tree, table = symbols.tree, names_of(symbols)
        named = np.flatnonzero(tree.values)
        rows = tree.values[named]
        unlisted = np.zeros(len(firsts), np.uint32)
        with blame(self.file.path):
            names = Strings.terminated(self.table.data, name_offsets)
            return NameTree.of_symbols(
                np.concatenate([firsts, table.all_starts[rows]]),
                np.concatenate([lasts, tree.starts[named + 1] - np.uint64(1)]),
                Strings.concatenate([names, table.raw_names.take(rows - 1)]),
                table.aliases.take(np.append(unlisted, rows)) if table.aliases else None,
            )

    def decode(self, joiner: "Joiner", number: int) -> None:
        """Fill one unit with lines and inlined calls."""
        start = self.table.func_data
        if self.table.version < 18:  # the trees have addresses of their own, in read-only data
            read_only = (load.address for load in self.file.segments if not load.is_code)
            rodata = self.file.section(".rodata")
            start = rodata.address if rodata else next(read_only, 0)
        with blame(self.file.path):
            self.table.decode(_loaded_from(self.file, start), start, joiner, number)


def _bases(file: ElfFile, address: int, table: U8, version: int) -> tuple[int, int]:
    """The link-time addresses that functions, and their data, count from; 0 where unknown."""
    header_text = _header_words(file, table)[2]
    if not (module := _module_data(file, address, table)):
        text = header_text or file.address_of("runtime.text")
        return text or 0, file.address_of("go:func.*" if version >= 20 else "go.func.*") or 0
    if header_text:
        return module[_TEXT], module[_FUNC_DATA[version]]
    # As from Go 1.26, where the data lies in the table and its field moves about.
    inside = (word for word in module[_TEXT + 1 :] if 0 < word - address < len(table))
    return module[_TEXT], next(inside, 0)


def _loaded_from(file: ElfFile, link_address: int) -> U8:
    """The bytes from an address on. A debug file's segments may describe bytes that it lacks."""
    if not file.sections:
        return file.bytes_at(link_address, LAST)
    for section in file.sections:
        skipped = link_address - section.address
        if section.is_loaded and 0 <= skipped < section.size and file.section(section.name):
            return file.content_of(section)[skipped:]
    return NO_BYTES


def _word(file: ElfFile) -> str:
    return f"{file.order}u{file.word_size}"


def _version(file: ElfFile, data: U8) -> int | None:
    if len(data) < _HEADER_SIZE:
        return None
    magic, padding, quantum, word_size = struct.unpack_from(f"{file.order}IHBB", data.data)
    is_sane = padding == 0 and quantum in (1, 2, 4) and word_size == file.word_size
    return _VERSIONS.get(magic) if is_sane else None


def _find_table(file: ElfFile) -> tuple[int, U8] | None:
    """The table's link-time address and bytes."""
    if section := next(filter(None, map(file.section, _TABLE_SECTIONS)), None):
        if not file.has_code:
            return section.address, file.section_bytes(section.name)
        return section.address, file.relocated_at(section.address, section.size)
    if not may_be_go(file):
        return None
    # External linkers merge the table's section into another, and llvm-strip garbles its name.
    for address, data in _data_segments(file):
        magics = np.isin(records(data, f"{file.order}u4"), list(_VERSIONS))
        starts = (int(at) for at in 4 * np.flatnonzero(magics)[:_MOST_MAGICS])
        for at in islice((at for at in starts if _version(file, data[at:])), _MOST_TABLES):
            # One that no module points to is that of another program, which this one carries.
            if _module_data(file, address + at, data[at:]):
                return address + at, data[at:]
    return None


def may_be_go(file: ElfFile) -> bool:
    """Quick to tell, as it is asked of every file."""
    names = {section.name for section in file.sections}
    if not names or not names.isdisjoint(_TABLE_SECTIONS + _GO_SECTIONS) or file.has_note_of(b"Go"):
        return True
    # A plugin of Go 1.19, linked with `-buildid=`, has no mark but what every cgo library has.
    may_be_plugin = file.linking is Linking.MOVABLE and ".tbss" in names
    return may_be_plugin and b"\0_cgo_topofstack\0" in file.section_bytes(".dynstr").tobytes()


def _header_words(file: ElfFile, table: U8) -> list[int]:
    return list(records(table[8:_HEADER_SIZE], _word(file)).tolist())


def _module_data(file: ElfFile, table_address: int, table: U8) -> list[int]:
    """The words of `moduledata`, which starts with the addresses of the table and of its names."""
    names_field = 2 if _version(file, table) == 16 else 3
    names_address = table_address + _header_words(file, table)[names_field]
    for _, data in _data_segments(file):
        words = records(data, _word(file))
        for at in np.flatnonzero((words[:-1] == table_address) & (words[1:] == names_address))[:1]:
            if len(module := words[at : at + _MODULE_WORDS]) == _MODULE_WORDS:
                return list(module.tolist())
    return []


def _data_segments(file: ElfFile) -> Iterator[tuple[int, U8]]:
    """Each one's link-time address and bytes, the last first. A debug file has none."""
    if not file.has_code:
        return
    for load in [load for load in reversed(file.segments) if not load.is_code][:8]:
        address = load.address + -load.address % file.word_size
        yield address, file.relocated_at(address, load.file_size)
