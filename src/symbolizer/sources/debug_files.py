"""Finds the separate debug files of a binary, in gdb's order, and checks each by id or CRC."""

import logging
import os
import posixpath
import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from symbolizer.elf import constants as c
from symbolizer.elf.debug_sections import has_dwarf
from symbolizer.elf.file import ElfFile
from symbolizer.errors import FileError
from symbolizer.model.provenance import Attempt
from symbolizer.sources.search_order import SearchOrder
from symbolizer.symbols.finder import DebugSearch, KnownFile, PossiblePaths

log = logging.getLogger(__name__)

_DEBUG_ROOT = "/usr/lib/debug"
_LARGEST_LINK = 1 << 13


class _Link(NamedTuple):
    """A file that another one names, with its CRC or id."""

    path: str
    check: bytes


class DebugFiles:
    """A `DebugFinder` over the places that the settings give."""

    def __init__(self, places: SearchOrder) -> None:
        self._places = places

    def separate(self, file: ElfFile, recorded_path: str) -> DebugSearch:
        """The debug file of `file`, which the recording machine had at `recorded_path`."""
        link = _debuglink(file)
        if has_dwarf(file) and _has_symtab(file) and not link:
            return DebugSearch()
        paths = self._by_id(file.build_id) if file.build_id else iter(())
        sought_as = _id_path(file.build_id) if file.build_id else ""
        if link:
            folder = posixpath.dirname(recorded_path)
            linked = (
                self._beside(KnownFile(file, recorded_path), link.path),
                self._beside(KnownFile(file, recorded_path), f".debug/{link.path}"),
                self._places.by_path(_joined(f"{_DEBUG_ROOT}/{folder}", link.path)),
            )
            paths, sought_as = chain(paths, *linked), sought_as or _joined(folder, link.path)
        others = (path for path in paths if os.path.realpath(path) != os.path.realpath(file.path))
        return _search(others, sought_as, lambda debug: _mismatch(debug, file, link))

    def supplement(self, holder: KnownFile) -> DebugSearch:
        if (link := _supplement_link(holder.file)) is None:
            return DebugSearch()
        paths = self._beside(holder, link.path)
        sought_as = _joined(posixpath.dirname(holder.sought_as), link.path)
        if link.check:
            paths, sought_as = chain(paths, self._by_id(link.check)), _id_path(link.check)

        def mismatch(shared: ElfFile) -> str | None:
            own = _debug_sup(shared, is_supplement=True)
            ids = shared.build_id, own.check if own else None
            return None if link.check in ids else "the shared debug file of another build"

        return _search(paths, sought_as, mismatch, is_enough=lambda shared: True)

    def packages(self, binary: KnownFile) -> PossiblePaths:
        sought_as = f"{binary.sought_as}.dwp"
        paths = chain(
            self._beside(binary, posixpath.basename(sought_as)),
            [Path(f"{binary.file.path}.dwp")],
            self._places.by_path(posixpath.normpath(f"{_DEBUG_ROOT}/{sought_as}")),
        )
        return PossiblePaths(sought_as, list(dict.fromkeys(paths)))

    def objects(self, binary: KnownFile, dwo_name: str, comp_dir: str) -> PossiblePaths:
        compiled = posixpath.join(comp_dir, dwo_name)
        names = dict.fromkeys([compiled, dwo_name, posixpath.basename(dwo_name)])
        paths = chain.from_iterable(self._beside(binary, name) for name in names)
        sought_as = _joined(posixpath.dirname(binary.sought_as), compiled)
        return PossiblePaths(sought_as, list(dict.fromkeys(paths)))

    def _by_id(self, build_id: bytes) -> Iterator[Path]:
        yield from self._places.by_path(_id_path(build_id))
        yield from self._places.by_build_id(build_id, "debuginfo")

    def _beside(self, known: KnownFile, name: str) -> Iterator[Path]:
        """A path from the folder where a file was recorded, and from that where it is now."""
        yield from self._places.by_path(_joined(posixpath.dirname(known.sought_as), name))
        if not posixpath.isabs(name):
            yield known.file.path.absolute().parent / name
            yield Path(os.path.realpath(known.file.path)).parent / name


def _search(
    paths: Iterable[Path],
    sought_as: str,
    mismatch: Callable[[ElfFile], str | None],
    is_enough: Callable[[ElfFile], bool] = has_dwarf,
) -> DebugSearch:
    """The first right file that is enough, or else the first right one with a symbol table."""
    tried: dict[Path, str] = {}
    best = None
    for path in paths:
        if path in tried:
            continue
        try:
            file = ElfFile.open(path)
            if cause := mismatch(file):
                raise FileError(path, cause)
            if is_enough(file):
                best = file
                break
            best = best or (file if _has_symtab(file) else None)
            tried[path] = "no DWARF in it"
        except FileError as error:
            tried[path] = error.cause
            if os.path.lexists(path):
                log.info("debug file %s is not used: %s", path, error.cause)
    attempts = [Attempt(str(path), outcome) for path, outcome in tried.items()]
    return DebugSearch(KnownFile(best, sought_as) if best else None, attempts)


def _mismatch(debug: ElfFile, file: ElfFile, link: _Link | None) -> str | None:
    # Ids come first, since dwz and compression change a debug file's CRC after it was linked.
    if file.build_id and debug.build_id:
        if debug.build_id != file.build_id:
            return f"the debug file of another build, {debug.build_id.hex()}"
    elif link is None or struct.pack(f"{file.order}I", _crc32(debug)) != link.check:
        return "the debug file of another build, by its CRC"
    return None if debug.machine == file.machine else "a debug file for another processor"


def _crc32(file: ElfFile) -> int:
    import deflate

    crc = 0
    for chunk in file.chunks():
        crc = deflate.crc32(chunk.data, crc)
    return crc


def _has_symtab(file: ElfFile) -> bool:
    return any(section.type == c.SHT_SYMTAB for section in file.sections)


def _id_path(build_id: bytes) -> str:
    return f"{_DEBUG_ROOT}/.build-id/{build_id.hex()[:2]}/{build_id.hex()[2:]}.debug"


def _joined(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))


def _link_bytes(file: ElfFile, name: str) -> bytes:
    """A link that cannot be read is as good as none."""
    section = file.section(name)
    try:
        fits = section and file.expanded_size(section) <= _LARGEST_LINK
        return file.section_bytes(section).tobytes() if section and fits else b""
    except FileError as error:
        log.warning("%s", error)
        return b""


def _debuglink(file: ElfFile) -> _Link | None:
    name, _, rest = _link_bytes(file, ".gnu_debuglink").partition(b"\0")
    padding = -(len(name) + 1) % 4
    base_name = posixpath.basename(os.fsdecode(name))
    return _Link(base_name, rest[padding : padding + 4]) if base_name else None


def _supplement_link(file: ElfFile) -> _Link | None:
    name, _, build_id = _link_bytes(file, ".gnu_debugaltlink").partition(b"\0")
    if build_id:
        return _Link(os.fsdecode(name), build_id[:64])
    return _debug_sup(file, is_supplement=False)


def _debug_sup(file: ElfFile, *, is_supplement: bool) -> _Link | None:
    """A version, a flag for which side this is, a path, and a checksum after its size."""
    data = _link_bytes(file, ".debug_sup")
    name, _, checksum = data[3:].partition(b"\0")
    if not checksum or data[2] != is_supplement:
        return None
    return _Link(os.fsdecode(name), checksum[1 : 1 + min(checksum[0], 64)])
