"""Finds the separate debug files of a binary, in gdb's order, and checks each by id or CRC."""

import logging
import os
import posixpath
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from symbolizer.errors import FileError
from symbolizer.model.object_file import FileLink, Linking, ObjectFile, Processor
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.objects import open_object
from symbolizer.objects.binary import DebugSearch, KnownFile, PossiblePaths
from symbolizer.objects.file_ids import go_id
from symbolizer.sources.machine import installed_debug_path
from symbolizer.sources.protocol import Request
from symbolizer.sources.search_order import SearchOrder

log = logging.getLogger(__name__)

_DEBUG_ROOT = "/usr/lib/debug"


class DebugFiles:
    """A `DebugFinder` over the places that the settings give."""

    def __init__(self, sources: SearchOrder, recorded_ids: Sequence[bytes] = ()) -> None:
        """A store may keep a debug file under any id by which its binary was recorded."""
        self._sources, self._recorded_ids = sources, recorded_ids

    def separate(self, file: ObjectFile, recorded_path: str) -> DebugSearch:
        """The debug file of `file`, which the recording machine had at `recorded_path`."""
        link = file.debug_links.debug_file
        if file.has_lines and file.has_symbol_table and not link:
            return DebugSearch()
        ids = list(dict.fromkeys(filter(None, [file.build_id, *self._recorded_ids])))
        paths = chain.from_iterable(self._by_id(one, recorded_path) for one in ids)
        sought_as = installed_debug_path(ids[0]) if ids else ""
        if link:
            folder = posixpath.dirname(recorded_path)
            linked: tuple[Iterator[Path], ...] = (
                self._beside(KnownFile(file, recorded_path), link.path),
                self._beside(KnownFile(file, recorded_path), f".debug/{link.path}"),
                self._sources.by_path(_joined(f"{_DEBUG_ROOT}/{folder}", link.path)),
            )
            if not file.build_id:
                linked += (self._sources.by_request(Request(None, recorded_path, True)),)
            paths, sought_as = chain(paths, *linked), sought_as or _joined(folder, link.path)
        others = (path for path in paths if os.path.realpath(path) != os.path.realpath(file.path))
        return _search(others, sought_as, lambda debug: _mismatch(debug, file, link))

    def supplement(self, holder: KnownFile) -> DebugSearch:
        if (link := holder.file.debug_links.supplement) is None:
            return DebugSearch()
        paths = self._beside(holder, link.path)
        sought_as = _joined(posixpath.dirname(holder.sought_as), link.path)
        if link.check:
            paths = chain(paths, self._by_id(link.check))
            sought_as = installed_debug_path(link.check)

        def mismatch(shared: ObjectFile) -> str | None:
            ids = shared.build_id, shared.debug_links.own_checksum
            return None if link.check in ids else "the shared debug file of another build"

        return _search(paths, sought_as, mismatch, is_enough=lambda shared: True)

    def packages(self, binary: KnownFile) -> PossiblePaths:
        sought_as = f"{binary.sought_as}.dwp"
        paths = chain(
            self._beside(binary, posixpath.basename(sought_as)),
            [Path(f"{binary.file.path}.dwp")],
            self._sources.by_name(f"{binary.file.path.name}.dwp"),
            self._sources.by_path(posixpath.normpath(f"{_DEBUG_ROOT}/{sought_as}")),
        )
        return PossiblePaths(sought_as, list(dict.fromkeys(paths)))

    def objects(self, binary: KnownFile, dwo_name: str, comp_dir: str) -> PossiblePaths:
        compiled = posixpath.join(comp_dir, dwo_name)
        names = dict.fromkeys([compiled, dwo_name, posixpath.basename(dwo_name)])
        paths = [path for name in names for path in self._beside(binary, name)]
        # Bazel compiles in /proc/self/cwd, and its outputs lie behind links out of the workspace.
        folders = list(self._sources.search_paths)
        if comp_dir == "/proc/self/cwd" or not posixpath.isabs(comp_dir):
            folders += binary.file.path.absolute().parents
            folders += Path(os.path.realpath(binary.file.path)).parents
        paths += (folder / dwo_name for folder in folders)
        sought_as = _joined(posixpath.dirname(binary.sought_as), compiled)
        return PossiblePaths(sought_as, list(dict.fromkeys(paths)))

    def _by_id(self, build_id: bytes, recorded_path: str = "") -> Iterator[Path]:
        yield from self._sources.by_path(installed_debug_path(build_id))
        yield from self._sources.by_build_id(build_id, "debuginfo", recorded=recorded_path)

    def _beside(self, known: KnownFile, name: str) -> Iterator[Path]:
        """A path from the folder where a file was recorded, and from that where it is now."""
        yield from self._sources.by_path(_joined(posixpath.dirname(known.sought_as), name))
        if not posixpath.isabs(name):
            yield known.file.path.absolute().parent / name
            yield Path(os.path.realpath(known.file.path)).parent / name


def _search(
    paths: Iterable[Path],
    sought_as: str,
    mismatch: Callable[[ObjectFile], str | None],
    is_enough: Callable[[ObjectFile], bool] = lambda file: file.has_lines,
) -> DebugSearch:
    """The first right file that is enough, or else the first right one with a symbol table."""
    tried: dict[Path, Attempt] = {}
    best = None
    for path in paths:
        if path in tried:
            continue
        try:
            file = open_object(path)
            if cause := mismatch(file):
                raise FileError(path, cause)
            if is_enough(file):
                best = file
                break
            best = best or (file if file.has_symbol_table else None)
            if file.has_symbol_table or not file.has_code:  # and so no mere copy of the binary
                tried[path] = Attempt(str(path), "no DWARF in it", Reason.NOT_THERE)
        except FileError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                tried[path] = Attempt(str(path), reason=Reason.NO_SUCH_FILE)
            else:
                tried[path] = Attempt(str(path), error.cause, Reason.FAILED)
                log.info("debug file %s is not used: %s", path, error.cause)
    return DebugSearch(KnownFile(best, sought_as) if best else None, list(tried.values()))


def _mismatch(debug: ObjectFile, file: ObjectFile, link: FileLink | None) -> str | None:
    # Ids come first, since dwz and compression change a debug file's CRC after it was linked.
    if file.build_id and debug.build_id:
        if debug.build_id != file.build_id:
            return f"the debug file of another build, {debug.build_id.hex()}"
    elif go_id(file) and go_id(debug):
        if go_id(debug) != go_id(file):
            return "the debug file of another build, by Go's id"
    elif link is None or struct.pack(f"{file.order}I", _crc32(debug)) != link.check:
        return "the debug file of another build, by its CRC"
    if file.linking is Linking.UNLINKED and debug.linking is not Linking.UNLINKED:
        return "it does not say in which sections its functions lie"
    is_unstated = debug.processor is Processor.OTHER  # as in LLVM's GSYM
    is_same = is_unstated or debug.processor is file.processor
    return None if is_same else "a debug file for another processor"


def _crc32(file: ObjectFile) -> int:
    import deflate

    crc = 0
    for chunk in file.chunks():
        crc = deflate.crc32(chunk.data, crc)
    return crc


def _joined(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))
