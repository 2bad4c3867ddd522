"""`name@plt` for the stubs through which a file calls other files.

Linkers lay stubs out differently, so each stub's own instructions say which GOT slot it jumps
through, and that slot's relocation gives the name.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from symbolizer.columns.arrays import LAST, U8, U64, Indexes, records
from symbolizer.columns.strings import Strings
from symbolizer.errors import blame
from symbolizer.model.object_file import Binding, FunctionSymbols, Processor
from symbolizer.objects.elf import constants as c
from symbolizer.objects.elf.headers import ElfHeaders, SectionHeader
from symbolizer.objects.elf.relocations import relocations_of
from symbolizer.objects.elf.symbol_tables import symbols_of, tables_of

LARGEST_PLT = 1 << 25
_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt")
_ENDBR = b"\xf3\x0f\x1e"
_BTI_C = 0xD503245F


class _Jumps(NamedTuple):
    """Stubs, by their offset in the section, and the link-time address of each one's GOT slot."""

    offset: Indexes
    size: Indexes
    slot: U64


def plt_stubs(file: ElfHeaders) -> list[FunctionSymbols]:
    """The stubs of a run-time file, at link-time addresses."""
    decoder = _DECODERS.get(file.processor)
    sections = [s for s in map(file.section, _SECTIONS) if s and s.size <= LARGEST_PLT]
    if decoder is None or not sections:
        return []
    with blame(file.path):
        targets = _slot_names(file)
    stubs = {}
    for section in sections:
        jumps = decoder(file, section, file.content_of(section))
        for offset, size, slot in zip(*(column.tolist() for column in jumps), strict=True):
            if slot in targets:
                stubs[(offset + section.address) & LAST] = size, f"{targets[slot]}@plt"
    starts = np.fromiter(stubs, np.uint64)
    sizes = np.array([size for size, _ in stubs.values()], np.uint64)
    names = Strings.of(name for _, name in stubs.values())
    binding = np.full(len(starts), Binding.LOCAL, np.uint8)
    return [FunctionSymbols(starts, sizes, starts, binding, names)]


def _slot_names(file: ElfHeaders) -> dict[int, str]:
    """What each GOT slot is filled with, by its link-time address."""
    slots = [s for s in map(file.section, (".got", ".got.plt")) if s]
    names: dict[int, str] = {}
    for name in (".rela.dyn", ".rel.dyn", ".rela.plt", ".rel.plt", ".rela.iplt", ".rel.iplt"):
        if (table := file.section(name)) is None:
            continue
        entries = relocations_of(file, table)
        in_got = np.zeros(len(entries.offset), bool)
        for got in slots:
            in_got |= entries.offset - np.uint64(got.address) < got.size
        if 0 < table.link < len(file.sections):
            symbols = (linked := symbols_of(file, file.sections[table.link])).every()
            rows = in_got & (entries.symbol > 0) & (entries.symbol < len(symbols))
            found = linked.names(symbols.take(entries.symbol[rows])).decoded()
            names.update(zip(entries.offset[rows].tolist(), found, strict=True))
        rows = in_got & (entries.type == _IRELATIVE[file.processor])
        if entries.addend is not None and rows.any():
            ifuncs = _ifunc_names(file)
            pairs = zip(entries.offset[rows].tolist(), entries.addend[rows].tolist(), strict=True)
            names.update((slot, ifuncs.get(to, f"*ABS*+{to:#x}")) for slot, to in pairs)
    return {slot: name for slot, name in names.items() if name}


def _ifunc_names(file: ElfHeaders) -> dict[int, str]:
    """The plainest name of each indirect function, by the address of its resolver."""
    found: list[tuple[int, str]] = []
    for table in tables_of(file):
        symbols = table.every()
        ifuncs = symbols[symbols["type"] == c.STT_GNU_IFUNC]
        found += zip(ifuncs["value"].tolist(), table.names(ifuncs).decoded(), strict=True)
    return dict(sorted(found, key=lambda pair: (not pair[1].startswith("_"), len(pair[1]))))


def _x86_jumps(file: ElfHeaders, section: SectionHeader, code: U8) -> _Jumps:
    windows = sliding_window_view(np.append(code, np.zeros(6, np.uint8)), 6)
    at = np.flatnonzero((windows[:, 0] == 0xFF) & np.isin(windows[:, 1], (0x25, 0xA3)))
    operand = windows[at, 2:].copy().view("<i4").ravel().astype(np.int64).view(np.uint64)
    if file.processor is Processor.X86_64:
        slot = operand + at.astype(np.uint64) + np.uint64(6) + np.uint64(section.address)
    else:  # position-independent i386 code jumps relative to the GOT, which is in %ebx
        got = file.section(".got.plt") or file.section(".got") or section
        is_relative = windows[at, 1] == 0xA3
        slot = np.where(is_relative, operand + np.uint64(got.address), operand) & 0xFFFFFFFF
    # GNU ld packs `jmp *slot; nop` into 8 bytes where nothing is bound lazily.
    is_short = code[6:8].tobytes() in (b"\x66\x90", b"\x00\x90") and code[:3].tobytes() != _ENDBR
    size = 8 if is_short or section.entry_size == 8 else 16
    jumps = _Jumps(at - at % size, np.full(len(at), size), slot)
    lazy = _x86_lazy_entries(file, code)
    return _Jumps._make(map(np.concatenate, zip(jumps, lazy, strict=True)))


def _x86_lazy_entries(file: ElfHeaders, code: U8) -> _Jumps:
    """With IBT the jump is in `.plt.sec`, and `.plt` keeps `endbr; push relocation`."""
    entries = records(code, [("endbr", "S3"), ("", "u1"), ("op", "u1"), ("to", "<u4"), ("", "V7")])
    table = file.section(".rela.plt") or file.section(".rel.plt")
    slots = relocations_of(file, table).offset if table else np.empty(0, np.uint64)
    index = entries["to"] // (1 if file.processor is Processor.X86_64 else 8)
    rows = np.flatnonzero(
        (entries["endbr"] == _ENDBR) & (entries["op"] == 0x68) & (index < len(slots))
    )
    return _Jumps(rows * 16, np.full(len(rows), 16), slots[index[rows]])


def _instructions(code: U8) -> tuple[Indexes, Indexes, Indexes, Indexes]:
    """For each 4-byte instruction: the one before it, itself, and the next two."""
    words = np.pad(records(code, "<u4").astype(np.int64), (1, 2))
    return words[:-3], words[1:-2], words[2:-1], words[3:]


def _up_to_next(section: SectionHeader, offset: Indexes, slot_from_section: Indexes) -> _Jumps:
    slot = slot_from_section.astype(np.int64).view(np.uint64) + np.uint64(section.address)
    return _Jumps(offset, np.diff(offset, append=section.size), slot)


def _aarch64_jumps(file: ElfHeaders, section: SectionHeader, code: U8) -> _Jumps:
    before, adrp, ldr, _ = _instructions(code)  # adrp x16, page; ldr x17, [x16, offset]
    at = np.flatnonzero((adrp & 0x9F00001F == 0x90000010) & (ldr & 0xFFC003FF == 0xF9400211))
    pages = ((adrp[at] >> 3 & 0x1FFFFC | adrp[at] >> 29 & 3) ^ 0x100000) - 0x100000
    page = 4 * at - (4 * at + section.address % 4096) % 4096 + pages * 4096
    offset = 4 * np.where(before[at] == _BTI_C, at - 1, at)
    return _up_to_next(section, offset, page + (ldr[at] >> 10 & 0xFFF) * 8)


def _arm_jumps(file: ElfHeaders, section: SectionHeader, code: U8) -> _Jumps:
    _, high, middle, ldr = _instructions(code)  # add ip, pc, _; add ip, ip, _; ldr pc, [ip, _]!
    at = np.flatnonzero(
        (high >> 8 == 0xE28FC6) & (middle >> 8 == 0xE28CCA) & (ldr >> 12 == 0xE5BCF)
    )
    distance = (high[at] & 0xFF) << 20 | (middle[at] & 0xFF) << 12 | ldr[at] & 0xFFF
    return _up_to_next(section, 4 * at, 4 * at + 8 + distance)


def _riscv_jumps(file: ElfHeaders, section: SectionHeader, code: U8) -> _Jumps:
    _, auipc, load, _ = _instructions(code)  # auipc t3, _; ld t3, _(t3)
    at = np.flatnonzero((auipc & 0xFFF == 0xE17) & (load & 0xF8FFF == 0xE0E03))
    distance = (auipc[at] & 0xFFFFF000).astype(np.int32) + (load[at].astype(np.int32) >> 20)
    return _up_to_next(section, 4 * at, 4 * at + distance)


_DECODERS: dict[Processor, Callable[[ElfHeaders, SectionHeader, U8], _Jumps]] = {
    Processor.X86_64: _x86_jumps,
    Processor.X86: _x86_jumps,
    Processor.AARCH64: _aarch64_jumps,
    Processor.ARM: _arm_jumps,
    Processor.RISCV: _riscv_jumps,
}
_IRELATIVE = {
    Processor.X86_64: 37,
    Processor.X86: 42,
    Processor.AARCH64: 1032,
    Processor.ARM: 160,
    Processor.RISCV: 58,
}
