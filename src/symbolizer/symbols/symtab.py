"""Function names from ELF symbol tables."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symbolizer.columns.arrays import LAST, U8, U64, Indexes, Mask, last_addresses
from symbolizer.columns.strings import Strings
from symbolizer.elf import constants as c
from symbolizer.elf.file import ElfFile
from symbolizer.elf.plt import plt_stubs
from symbolizer.elf.symbol_tables import (
    Symbols,
    records,
    section_column,
    symbols_by_dynamic_segment,
    symbols_of,
)
from symbolizer.errors import blame
from symbolizer.model.names import NO_SYMBOLS, NameTree

_ONE = np.uint64(1)


@dataclass(frozen=True, eq=False)
class FunctionSymbols:
    """Symbols that may name code, at link-time addresses."""

    start: U64
    size: U64
    reach: U64
    """The last address that a sizeless symbol may stretch to."""
    binding: U8
    names: Strings

    def take(self, rows: Indexes) -> "FunctionSymbols":
        columns = self.start[rows], self.size[rows], self.reach[rows], self.binding[rows]
        return FunctionSymbols(*columns, self.names.take(rows))


def symbol_source(files: Sequence[ElfFile], shifts: Sequence[int] = ()) -> NameTree:
    """The names in every symbol table of `files`: a run-time file, then its debug files.

    `shifts` has, for each file, what to add to its addresses to get the run-time file's.
    """
    main = files[0]
    parts = [
        _candidates(symbols, is_complete, shift)
        for file, shift in zip(files, shifts or [0] * len(files), strict=True)
        for symbols, is_complete in _tables(file)
    ]
    if stubs := plt_stubs(main):
        binding = np.full(len(stubs.start), c.STB_LOCAL, np.uint8)
        parts.append(FunctionSymbols(stubs.start, stubs.size, stubs.start, binding, stubs.names))
    if not parts:
        return NO_SYMBOLS
    with blame(main.path):
        merged = FunctionSymbols(
            np.concatenate([part.start for part in parts]),
            np.concatenate([part.size for part in parts]),
            np.concatenate([part.reach for part in parts]),
            np.concatenate([part.binding for part in parts]),
            Strings.concatenate([part.names for part in parts]),
        )
        return source_of(merged, _unwind_starts(main) if (merged.size == 0).any() else None)


def source_of(symbols: FunctionSymbols, boundaries: U64 | None = None) -> NameTree:
    """Choose among aliases, and end each sizeless symbol at the next symbol or boundary."""
    symbols = symbols.take(np.argsort(symbols.start, kind="stable"))
    start, sized = symbols.start, symbols.size > 0
    last = last_addresses(start, symbols.size)
    keep = symbols.names.sizes > 0
    if not sized.all():
        loose = np.flatnonzero(~sized)
        edges = np.sort(start if boundaries is None else np.concatenate([start, boundaries]))
        ends = np.append(edges - _ONE, np.uint64(LAST))
        next_edge = ends[np.searchsorted(edges, start[loose], side="right")]
        last[loose] = np.maximum(np.minimum(next_edge, symbols.reach[loose]), start[loose])
        # A label inside a sized function is no function of its own.
        begun = np.searchsorted(start[sized], start[loose], side="right")
        furthest = np.append(np.uint64(0), np.maximum.accumulate(last[sized]))[begun]
        keep[loose] &= (begun == 0) | (furthest < start[loose])
    chosen = _best_aliases(symbols, last, keep)
    return NameTree.of_symbols(start[chosen], last[chosen], symbols.names.take(chosen))


def _best_aliases(symbols: FunctionSymbols, last: U64, keep: Mask) -> Indexes:
    """One symbol for each range: non-weak, then global, with fewer underscores, and longer.

    The symbols are in order of their starts.
    """
    rows = np.flatnonzero(keep)
    repeats = np.diff(symbols.start[rows]) == 0
    tied = np.flatnonzero(np.append(repeats, False) | np.append(False, repeats))
    rivals = rows[tied]
    names, binding = symbols.names.take(rivals), symbols.binding[rivals]
    demerit = (
        (binding == c.STB_WEAK).astype(np.uint64) << 61
        | (binding == c.STB_LOCAL).astype(np.uint64) << 60
        | names.leading(b"_").astype(np.uint64) << 32
        | ~names.sizes
    )
    rows[tied] = rivals[np.lexsort((demerit, ~last[rivals], symbols.start[rivals]))]
    is_first = np.ones(len(rows), bool)
    is_first[1:] = ~repeats | (np.diff(last[rows]) != 0)
    return rows[is_first]


def _tables(file: ElfFile) -> list[tuple[Symbols, bool]]:
    """Each symbol table, and whether it lists local functions too."""
    if not file.sections:
        dynamic = symbols_by_dynamic_segment(file)
        return [(dynamic, False)] if dynamic else []
    tables = {s.type: s for s in file.sections if s.type in (c.SHT_SYMTAB, c.SHT_DYNSYM)}
    return [(symbols_of(file, table), kind == c.SHT_SYMTAB) for kind, table in tables.items()]


def _candidates(symbols: Symbols, is_complete: bool, shift: int) -> FunctionSymbols:
    file = symbols.file
    is_function = np.isin(symbols.type, (c.STT_FUNC, c.STT_GNU_IFUNC))
    in_code = (section_column(file, "flags", symbols.section) & c.SHF_EXECINSTR) != 0
    is_label = in_code & (symbols.type == c.STT_NOTYPE)
    rows = np.flatnonzero((is_function | is_label) & (symbols.section != c.SHN_UNDEF))
    start, size, names = symbols.value[rows], symbols.size[rows], symbols.names(rows)
    if file.machine in (c.EM_ARM, c.EM_MIPS):  # bit 0 marks Thumb and microMIPS code
        start &= ~is_function[rows].astype(np.uint64)
    section_start = section_column(file, "address", symbols.section[rows])
    section_size = section_column(file, "size", symbols.section[rows])
    # Linkers give markers such as `etext` a section that does not hold them.
    inside = start - section_start < section_size
    reach = np.where(is_complete & inside, section_start + section_size - _ONE, start)
    real, labels = inside | is_function[rows], np.flatnonzero(is_label[rows])
    real[labels] &= ~_is_assembler_mark(names.take(labels))
    if file.machine == c.EM_PPC64:
        start, reach = _through_descriptors(file, start, reach)
    kept, moved = np.flatnonzero(real), np.uint64(shift & LAST)
    binding = symbols.binding[rows][kept]
    return FunctionSymbols(
        start[kept] + moved, size[kept], reach[kept] + moved, binding, names.take(kept)
    )


def _is_assembler_mark(names: Strings) -> Mask:
    """Mapping symbols (`$a $t $d $x` on ARM and RISC-V) and local labels (`.L1`)."""
    heads = Strings(names.blob, names.starts, np.minimum(names.sizes, 2))
    marks = heads.leading(b"$") > 0
    marks[heads.equal_to(b".L")] = True
    return marks


def _through_descriptors(file: ElfFile, start: U64, reach: U64) -> tuple[U64, U64]:
    """In the first 64-bit PowerPC ABI a function's symbol points at a descriptor in `.opd`."""
    if (opd := file.section(".opd")) is None:
        return start, reach
    words = records(file.section_bytes(opd), file.order + "u8")
    slots = (start - np.uint64(opd.address)) // np.uint64(8)
    described = slots < len(words)
    start[described] = reach[described] = words[slots[described]]
    return start, reach


def _unwind_starts(file: ElfFile) -> U64 | None:
    """Where functions start by `.eh_frame_hdr`, which outlives `strip --discard-all`."""
    header = file.section(".eh_frame_hdr")
    data = file.section_bytes(header) if header else np.empty(0, np.uint8)
    if header is None or len(data) < 12 or data[:4].tobytes() != b"\x01\x1b\x03\x3b":
        return None
    (count,) = struct.unpack_from(file.order + "I", data.data, 8)
    relative = records(data[12:], f"(2,){file.order}i4")[:count, 0]
    starts: U64 = relative.astype(np.int64).view(np.uint64) + np.uint64(header.address)
    return starts
