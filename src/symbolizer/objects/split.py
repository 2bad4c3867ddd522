"""Split DWARF: finds the other half of each skeleton unit, in a `.dwp` or a `.dwo` file."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from symbolizer.columns.arrays import records
from symbolizer.errors import FileError
from symbolizer.locks import lazy_property
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.native.dwarf import Dwarf, DwarfSections
from symbolizer.objects import open_object
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.index import SplitFileState
from symbolizer.objects.interface import DebugFinder, KnownFile, PossiblePaths

# What the columns of a package's index stand for, in its GNU version 2 and in DWARF 5.
_COLUMNS = {2: {1: "info", 3: "abbrev", 6: "str_offsets"}}
_COLUMNS[5] = _COLUMNS[2] | {8: "rnglists"}


class SplitFiles:
    """The split files of one binary."""

    def __init__(self, finder: DebugFinder, binary: KnownFile) -> None:
        self._finder, self._binary = finder, binary
        self._seen: dict[tuple[str, str], tuple[dict[Path, str], set[int]]] = {}
        self.problems: list[Attempt] = []

    @property
    def split_states(self) -> list[SplitFileState]:
        return [
            SplitFileState(*wanted, list(stamps.values()), sorted(used))
            for wanted, (stamps, used) in self._seen.items()
        ]

    def unchanged(self, split_states: Sequence[SplitFileState]) -> list[UsedFile] | None:
        """The files that went in, or None if any has since appeared, changed or gone."""
        files = []
        for dwo_name, comp_dir, stamps, used in split_states:
            candidates = self._candidates(dwo_name, comp_dir)
            if list((now := _existing(candidates)).values()) != list(stamps):
                return None
            files += [UsedFile("debug", list(now)[place], candidates.sought_as) for place in used]
        return files

    def attach(self, dwarf: Dwarf, number: int) -> None:
        """Give a skeleton unit its other half, or note why not."""
        dwo_id, dwo_name, comp_dir = dwarf.skeleton(number)
        for place, package in self._packages:
            if (part := package.part(dwo_id)) and dwarf.attach(number, part):
                self._seen["", ""][1].add(place)
                return
        candidates = self._candidates(dwo_name, comp_dir)
        stamps, used = self._seen.setdefault((dwo_name, comp_dir), (_existing(candidates), set()))
        problem = Attempt(candidates.sought_as, "not found, so inlined frames are missing")
        for place, path in enumerate(stamps):
            try:
                if dwarf.attach(number, _split_sections(ElfFile.of(open_object(path)))):
                    used.add(place)
                    return
                problem = Attempt(str(path), "from another build, so inlined frames are missing")
            except FileError as error:
                problem = Attempt(error.path, error.cause)
        self.problems.append(problem)

    def _candidates(self, dwo_name: str, comp_dir: str) -> PossiblePaths:
        if not dwo_name:
            return self._finder.packages(self._binary)
        return self._finder.objects(self._binary, dwo_name, comp_dir)

    @lazy_property
    def _packages(self) -> list[tuple[int, "DwarfPackage"]]:
        stamps = _existing(self._candidates("", ""))
        self._seen["", ""] = stamps, set()
        packages = []
        for place, path in enumerate(stamps):
            try:
                packages.append((place, DwarfPackage(ElfFile.of(open_object(path)))))
            except FileError as error:
                self.problems.append(Attempt(error.path, error.cause))
        return packages


def _existing(candidates: PossiblePaths) -> dict[Path, str]:
    stamps = {}
    for path in candidates.paths:
        try:
            status = path.stat()
        except OSError:
            continue
        stamps[path] = f"{status.st_size} {status.st_mtime_ns} {status.st_mode}"
    return stamps


class DwarfPackage:
    """A `.dwp` file, whose index gives each unit's slice of each section."""

    def __init__(self, file: ElfFile) -> None:
        index = file.section_bytes(".debug_cu_index")
        if len(index) < 16:
            raise FileError(file.path, "not a DWARF package")
        version, columns, units, slots = struct.unpack_from(f"{file.order}4I", index.data)
        known = _COLUMNS.get(version & 0xFFFF or version >> 16)  # DWARF 5 pads a 16-bit number
        words = records(index[16 + 8 * slots :], f"{file.order}u4")
        if not known or not 0 < columns <= 16 or len(words) < slots + columns * (1 + 2 * units):
            raise FileError(file.path, "the package's index is damaged")
        ids, rows = records(index[16:], f"{file.order}u8")[:slots], words[:slots]
        table = words[slots : slots + columns * (1 + 2 * units)].reshape(-1, columns)
        filled = (rows > 0) & (rows <= units)
        self._rows = dict(zip(ids[filled].tolist(), (rows[filled] - 1).tolist(), strict=True))
        self._names = [known.get(kind) for kind in table[0].tolist()]
        self._offsets, self._sizes = table[1 : 1 + units], table[1 + units :]
        self._whole = _split_sections(file)

    def part(self, dwo_id: int) -> DwarfSections | None:
        if (row := self._rows.get(dwo_id)) is None:
            return None
        contents = dict(self._whole.contents)
        slices = zip(
            self._names, self._offsets[row].tolist(), self._sizes[row].tolist(), strict=True
        )
        for name, offset, size in slices:
            if name in contents:
                contents[name] = contents[name][offset : offset + size]
        return replace(self._whole, contents=contents)


def _split_sections(file: ElfFile) -> DwarfSections:
    return DwarfSections(file.dwarf_sections(split=True), file.order == ">")
