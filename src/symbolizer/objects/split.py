"""Split DWARF: finds the other half of each skeleton unit, in a `.dwp` or a `.dwo` file."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from symbolizer.columns.arrays import records
from symbolizer.errors import FileError
from symbolizer.files import version_of
from symbolizer.locks import lazy_property
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.native.dwarf import Dwarf, DwarfSections
from symbolizer.objects import open_object
from symbolizer.objects.binary import BinaryFiles
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.index import SplitFileState

# What the columns of a package's index stand for, in its GNU version 2 and in DWARF 5.
_COLUMNS = {2: {1: "info", 3: "abbrev", 6: "str_offsets"}}
_COLUMNS[5] = _COLUMNS[2] | {8: "rnglists"}


class SplitFiles:
    """The split files of one binary."""

    def __init__(self, files: BinaryFiles) -> None:
        self._finder, self._binary = files.finder, files.binary
        self.states: dict[tuple[str, str], SplitFileState] = {}
        self.problems: list[Attempt] = []

    def unchanged(self, states: Sequence[SplitFileState]) -> list[UsedFile] | None:
        """The files that went in, or None if any has since appeared, changed or gone."""
        files = []
        for then in states:
            sought_as, paths = self._seek(then.dwo_name, then.comp_dir)
            if self.states[then.dwo_name, then.comp_dir].stamps != then.stamps:
                return None
            files += [UsedFile("debug", paths[at], sought_as) for at in sorted(then.used)]
        return files

    def attach(self, dwarf: Dwarf, number: int) -> None:
        """Give a skeleton unit its other half, or note why not."""
        dwo_id, dwo_name, comp_dir = dwarf.skeleton(number)
        for place, package in self._packages:
            if (part := package.part(dwo_id)) and dwarf.attach(number, part):
                self._note_use("", "", place)
                return
        sought_as, paths = self._seek(dwo_name, comp_dir)
        problem = Attempt(sought_as, "not found, so inlined frames are missing")
        for place, path in enumerate(paths):
            try:
                if dwarf.attach(number, ElfFile.of(open_object(path)).dwarf_sections(split=True)):
                    self._note_use(dwo_name, comp_dir, place)
                    return
                problem = Attempt(str(path), "from another build, so inlined frames are missing")
            except FileError as error:
                problem = Attempt(error.path, error.cause)
        self.problems.append(problem)

    def _note_use(self, dwo_name: str, comp_dir: str, place: int) -> None:
        if place not in (used := self.states[dwo_name, comp_dir].used):
            used.append(place)

    def _seek(self, dwo_name: str, comp_dir: str) -> tuple[str, list[Path]]:
        """What a file is sought as, and the candidates that exist. Their first state is noted."""
        if dwo_name:
            sought_as, paths = self._finder.objects(self._binary, dwo_name, comp_dir)
        else:
            sought_as, paths = self._finder.packages(self._binary)
        stamps = {}
        for path in paths:
            with suppress(OSError):
                stamps[path] = version_of(path.stat())
        state = SplitFileState(dwo_name, comp_dir, list(stamps.values()), used=[])
        self.states.setdefault((dwo_name, comp_dir), state)
        return sought_as, list(stamps)

    @lazy_property
    def _packages(self) -> list[tuple[int, "DwarfPackage"]]:
        _, paths = self._seek("", "")
        packages = []
        for place, path in enumerate(paths):
            try:
                packages.append((place, DwarfPackage(ElfFile.of(open_object(path)))))
            except FileError as error:
                self.problems.append(Attempt(error.path, error.cause))
        return packages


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
        self._whole = file.dwarf_sections(split=True)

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
        return self._whole._replace(contents=contents)
