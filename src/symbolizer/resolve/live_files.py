"""Opens the files of an address space that its owner describes, rather than a recording."""

import re
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from symbolizer.elf.content import OnDisk, Stamp
from symbolizer.elf.file import ElfFile
from symbolizer.errors import FileError
from symbolizer.formats.proc_maps import MapsLine
from symbolizer.model.changes import Kind, Mapping, RecordedFile
from symbolizer.model.provenance import Attempt
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust
from symbolizer.resolve.binary_cache import BinaryCache
from symbolizer.resolve.modules import OpenModule, open_located
from symbolizer.resolve.search import Located, Wanted
from symbolizer.sources import running_kernel


class LiveFiles:
    """Files are read at the first lookup that needs them, so each is noted when it is mapped."""

    def __init__(self, library: BinaryCache) -> None:
        self._library = library
        self._known: dict[RecordedFile, ElfFile] = {}

    def note(self, path: str, build_id: bytes | None) -> RecordedFile:
        recorded = RecordedFile.of_user_path(path)._replace(build_id=build_id)
        with suppress(OSError, ValueError):
            return recorded._replace(inode=astuple(Stamp.of(Path(path).stat())))
        return recorded

    def note_maps_line(self, maps_path: str, line: MapsLine) -> RecordedFile:
        """The files of a running process are reached through /proc, deleted or in a container."""
        if not (live := re.fullmatch(r"(/proc/[\w/-]+)/maps", maps_path)):
            return self.note(line.path, None)
        file = None
        if line.path == "[vdso]" and line.start >> 32 and (own := running_kernel.own_vdso()):
            file = own[0]
        for path in (
            f"{live[1]}/root{line.path}",
            f"{live[1]}/map_files/{line.start:x}-{line.end:x}",
        ):
            with suppress(OSError, FileError):
                if not file and line.inode and Path(path).stat().st_ino == line.inode:
                    file = ElfFile.open(path)
        with suppress(FileError):
            if file:
                return self.adopt(line.path, file, file.build_id)
        return self.note(line.path, None)

    def adopt(self, path: str, file: ElfFile, build_id: bytes | None = None) -> RecordedFile:
        """Note a file that is known to be the right one."""
        recorded = self.note(path, build_id)
        self._known[recorded] = file
        return recorded

    def open(self, mapping: Mapping, *, lines: bool) -> OpenModule:
        recorded = mapping.file
        known = self._known.get(recorded)
        if not (known or recorded.may_be_binary):
            return OpenModule(ModuleRecord(recorded, Status.NO_JIT_MAP))
        if known and not recorded.build_id:
            return open_located(self._library, recorded, Located(Status.OK, known), lines=lines)
        located = self._locate(mapping)
        if known and located.status is not Status.OK:
            located = Located(Status.OK, known, Trust.BUILD_ID)
        if recorded.kind is Kind.ANONYMOUS and located.status is not Status.OK:
            located = Located(Status.NO_JIT_MAP)
        return open_located(self._library, recorded, located, lines=lines)

    def _locate(self, mapping: Mapping) -> Located:
        recorded = mapping.file
        # With an inode the mapping would count as the kernel's own, whose extent must be exact.
        located = self._library.locator.locate(Wanted(recorded._replace(inode=()), [mapping]))
        content = located.file.content if located.file else None
        if (
            isinstance(content, OnDisk)
            and recorded.inode
            and not recorded.build_id
            and content.path == Path(recorded.path).absolute()
            and astuple(content.stamp) != recorded.inode
        ):
            return Located(
                Status.WRONG_BUILD, tried=[Attempt(recorded.path, "replaced after it was mapped")]
            )
        return located
