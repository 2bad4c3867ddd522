"""The places where a file may be. Candidates are unchecked, and need not exist."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal, NamedTuple

from symbolizer.elf.file import ElfFile
from symbolizer.errors import FileError
from symbolizer.files import is_regular
from symbolizer.locks import Once
from symbolizer.model.changes import RecordedFile
from symbolizer.model.provenance import Attempt
from symbolizer.settings import Settings
from symbolizer.sources.folder import Folder, inside
from symbolizer.sources.scratch import Scratch
from symbolizer.sources.search_path import SearchPath, open_search_path

if TYPE_CHECKING:
    from symbolizer.sources.archive import Archive
    from symbolizer.sources.debuginfod import Debuginfod
    from symbolizer.sources.manifest import ArchivedModule

Artifact = Literal["executable", "debuginfo", "kallsyms", "vdso"]

_DWARF = (".debug_info", ".zdebug_info", ".debug_str", ".zdebug_str")
_PERF_NAMES = {"executable": "elf", "debuginfo": "debug", "kallsyms": "kallsyms", "vdso": "vdso"}


class Origin(IntEnum):
    """How a candidate came to be one. Of two that are equally likely, the higher is taken."""

    HOST = 0
    """It lies at the recorded path on this machine, and the user said nothing of it."""
    NAMESAKE = 1
    """It has the recorded name, somewhere in a search folder."""
    ROOTED = 2
    """It lies at the recorded path under a search folder or the sysroot."""
    ORIGINAL = 3
    """As `HOST`, but with the recorded inode, and unchanged."""
    PASSED = 4
    """It has the recorded name, and is itself a search path."""
    CHOSEN = 5
    """`--map`, or an archive of this recording, pairs it with the module."""


class Candidate(NamedTuple):
    path: Path
    origin: Origin


class SearchOrder:
    """Safe to share between threads. Each search path is opened and indexed at most once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        own_cache = os.path.expanduser("~/.debug")  # noqa: PTH111 (pathlib raises without a home)
        self._perf_cache = Path(os.environ.get("PERF_BUILDID_DIR") or own_cache)
        self._scratch = Scratch()
        self._search = self._unopened()
        self._debuginfod: Debuginfod | None = None
        if settings.debuginfod:
            from symbolizer.sources import debuginfod

            self._debuginfod = debuginfod.Debuginfod(settings.progress)

    def by_build_id(
        self, build_id: bytes, artifact: Artifact, *, archived: bool = True
    ) -> Iterator[Path]:
        """Candidates for a build, the cheapest first; stop asking once one is good."""
        for archive in self._archives() if archived else ():
            yield from archive.by_build_id(build_id, artifact)
        if artifact == "debuginfo":
            yield from self._debug_files(build_id)
            return
        yield from self._in_perf_caches(build_id, artifact)
        for folder in self._folders():
            is_text = artifact == "kallsyms"
            yield from folder.kallsyms(build_id) if is_text else folder.with_build_id(build_id)
        if artifact == "executable":
            yield from self._downloaded(build_id, artifact)

    def by_path(self, recorded: str) -> Iterator[Path]:
        """Candidates for a path of the recording machine: those that the user gave come first.

        Only our archives answer for a name that starts with `[`.
        """
        return iter(dict.fromkeys(candidate.path for candidate in self.candidates(recorded)))

    def candidates(self, recorded: str, *, archived: bool = True) -> Iterator[Candidate]:
        """As `by_path`, with how each was found."""
        for archive in self._archives() if archived else ():
            yield from (Candidate(path, Origin.ROOTED) for path in archive.by_path(recorded))
        if recorded.startswith("["):
            return
        name = PurePosixPath(recorded).name
        for folder in self._folders_for(name):
            if is_regular(rooted := inside(folder.root, recorded)):
                yield Candidate(rooted, Origin.ROOTED)
            for path in folder.named(name):
                yield Candidate(path, Origin.PASSED if path == folder.root else Origin.NAMESAKE)
        yield self.on_machine(recorded)

    def on_machine(self, recorded: str) -> Candidate:
        """A path of the recording machine, under the sysroot or else on this one."""
        if sysroot := self._settings.sysroot:
            return Candidate(inside(sysroot, recorded), Origin.ROOTED)
        return Candidate(Path(recorded), Origin.HOST)

    def namesakes(self, name: str) -> list[Path]:
        """The files of this base name in the search paths."""
        return [path for folder in self._folders_for(name) for path in folder.named(name)]

    def binaries(self, extents: Iterable[tuple[int, int]] | None) -> Iterator[Path]:
        """The binaries in the search paths; or only those whose code has one of these extents."""
        for folder in self._folders():
            if extents is None:
                yield from folder.binaries()
            for extent in extents or ():
                yield from folder.with_extent(extent)

    def archived(self, recorded: RecordedFile) -> "tuple[ArchivedModule, Path | None] | None":
        """What an archive says of this very module, and the binary that it holds for it."""
        found = [
            (module, archive.binary_of(module))
            for archive in self._archives()
            if (module := archive.modules.get(recorded))
        ]
        return max(found, key=lambda pair: pair[1] is not None, default=None)

    def misses(self, build_ids: Sequence[bytes]) -> list[Attempt]:
        """Where a file with one of these ids, or with none, was sought beyond its own path."""
        nothing = f"no fitting file of that {'build-id' if build_ids else 'name'}"
        attempts = [Attempt(str(s.path), s.problem or nothing) for s in self._search()]
        if build_ids:
            attempts.append(Attempt(str(self._perf_cache), "not in perf's build-id cache"))
            attempts += self._debuginfod.attempts(build_ids[0]) if self._debuginfod else []
        return attempts

    def close(self) -> None:
        """Let go of whatever was unpacked."""
        self._search = self._unopened()
        self._scratch.clear()

    def _unopened(self) -> Once[list[SearchPath]]:
        settings, scratch = self._settings, self._scratch
        return Once(
            lambda: [open_search_path(path, scratch, settings.progress) for path in settings.search]
        )

    def _folders(self) -> list[Folder]:
        return [source.folder for source in self._search() if source.folder]

    def _folders_for(self, name: str) -> Iterator[Folder]:
        """The folders, and then the packages in them that may have a file of this base name."""
        yield from self._folders()
        for source in self._search():
            yield from source.packages.holding(name) if source.packages else ()

    def _archives(self) -> "list[Archive]":
        return [source.archive for source in self._search() if source.archive]

    def _in_perf_caches(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        for cache in (*(folder.root for folder in self._folders()), self._perf_cache):
            entry = cache / _link_name(build_id)
            # Before perf 4.8, the entry was the file itself.
            yield from filter(is_regular, (entry / _PERF_NAMES[artifact], entry))

    def _debug_files(self, build_id: bytes) -> Iterator[Path]:
        """Files with DWARF come before those that only have a symbol table."""
        symbols_only = []
        for path in self._local_debug_files(build_id):
            with suppress(FileError):
                file = ElfFile.open(path)
                if not any(map(file.section, _DWARF)):
                    if file.section(".symtab") or not file.has_code:
                        symbols_only.append(path)
                    continue
            yield path
        yield from self._downloaded(build_id, "debuginfo")
        yield from symbols_only

    def _local_debug_files(self, build_id: bytes) -> Iterator[Path]:
        installed = f"/usr/lib/debug/{_link_name(build_id)}.debug"
        for folder in self._folders_for(PurePosixPath(installed).name):
            yield from folder.with_build_id(build_id)
        paths = dict.fromkeys([self.on_machine(installed).path, Path(installed)])
        yield from filter(is_regular, paths)
        yield from self._in_perf_caches(build_id, "debuginfo")
        yield from self._in_perf_caches(build_id, "executable")

    def _downloaded(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        if self._debuginfod and (path := self._debuginfod.fetch(build_id, artifact)):
            yield path


def _link_name(build_id: bytes) -> str:
    return f".build-id/{build_id[:1].hex()}/{build_id[1:].hex()}"
