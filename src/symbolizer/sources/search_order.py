"""Every source of one Symbolizer, in the order in which they are asked."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from symbolizer.locks import ForkSafeLock, Once
from symbolizer.model.changes import RecordedFile
from symbolizer.model.provenance import Attempt, Candidate
from symbolizer.settings import Settings
from symbolizer.sources.machine import PerfCache, RootFolder
from symbolizer.sources.protocol import (
    NO_CLUES,
    ArchivedVerdict,
    Artifact,
    Clues,
    Extent,
    Priority,
    Request,
    Source,
    UserStore,
)

if TYPE_CHECKING:
    from symbolizer.cache.folder import Leases
    from symbolizer.sources.packed.package_formats import StoredMember


class SearchOrder:
    """Safe to share between threads. Each search path is opened and indexed at most once."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.search_paths = settings, settings.search
        self._standing: list[Source] = [PerfCache.of_user(), *map(UserStore, settings.sources)]
        if settings.debuginfod:
            from symbolizer.sources.debuginfod import Debuginfod

            self._standing.append(Debuginfod(settings.progress))
        self._leases: Leases | None = None
        self._lock = ForkSafeLock()
        self._root, self._sources = Once(self._open_root), Once(self._open)

    @property
    def root(self) -> RootFolder:
        return self._root()

    def candidates(
        self, recorded: str, *, archived: bool = True, clues: Clues = NO_CLUES
    ) -> Iterator[Candidate]:
        """For a path of the recording machine. Only archives have those that start with `[`."""
        for source in self._asked(archived):
            if source.priority is Priority.ARCHIVES or not recorded.startswith("["):
                yield from source.by_path(recorded, clues)

    def by_path(self, recorded: str) -> Iterator[Path]:
        """The distinct paths of `candidates`."""
        return iter(dict.fromkeys(candidate.path for candidate in self.candidates(recorded)))

    def by_name(self, name: str) -> Iterator[Path]:
        return chain.from_iterable(source.by_name(name) for source in self._sources())

    def by_build_id(
        self, build_id: bytes, artifact: Artifact, *, archived: bool = True, recorded: str = ""
    ) -> Iterator[Path]:
        """`recorded` is the binary's path where it ran, if that is known."""
        request = Request(build_id.hex(), recorded or None, artifact == "debuginfo")
        for source in self._asked(archived):
            yield from source.by_build_id(build_id, artifact)
            if artifact != "kallsyms":
                yield from source.by_request(request)

    def folders(self) -> list[Source]:
        """The sources that answer without unpacking or downloading anything."""
        return [source for source in self._sources() if source.priority is Priority.FOLDERS]

    def by_request(self, request: Request) -> Iterator[Path]:
        return chain.from_iterable(source.by_request(request) for source in self._sources())

    def by_extent(self, extents: Collection[Extent] | None) -> Iterator[Path]:
        return chain.from_iterable(source.by_extent(extents) for source in self._sources())

    def source_file(self, build_id: bytes, path: str) -> Path | None:
        """The source code that this build's debug data has under an absolute path."""
        files = (source.source_file(build_id, path) for source in self._standing)
        return next(filter(None, files), None)

    def zip_member(self, path: Path, offset: int) -> "StoredMember | None":
        """The binary that a zip file stores, uncompressed, at this file offset."""
        from symbolizer.sources.packed.package_formats import stored_member

        return stored_member(path, offset, self._cache_leases())

    def verdict_on(self, recorded: RecordedFile) -> ArchivedVerdict | None:
        verdicts = filter(None, (source.verdict_on(recorded) for source in self._sources()))
        return max(verdicts, key=lambda verdict: verdict.binary is not None, default=None)

    def misses(self, build_ids: Sequence[bytes]) -> list[Attempt]:
        return [attempt for source in self._sources() for attempt in source.misses(build_ids)]

    def forget(self, build_ids: Iterable[bytes]) -> None:
        """Have the stores asked for these again, and the search paths listed again."""
        self._sources = Once(self._open)
        for build_id in build_ids:
            for source in self._standing:
                source.forget(build_id)

    def close(self) -> None:
        """Let go of whatever was unpacked."""
        self._root, self._sources = Once(self._open_root), Once(self._open)
        if self._leases:
            self._leases.close()
        for source in self._standing:
            source.close()

    def _asked(self, archived: bool) -> Iterator[Source]:
        for source in self._sources():
            if archived or source.priority is not Priority.ARCHIVES:
                yield source

    def _cache_leases(self) -> "Leases":
        from symbolizer.cache.folder import Leases

        with self._lock:
            self._leases = self._leases or Leases(self._settings)
            return self._leases

    def _open_root(self) -> RootFolder:
        if (sysroot := self._settings.sysroot) is None:
            return RootFolder(None)
        from symbolizer.sources.packed.formats import is_packed_folder

        if os.path.isdir(sysroot) and not is_packed_folder(sysroot):  # noqa: PTH112 (never raises)
            return RootFolder(sysroot)
        from symbolizer.sources.packed.package import PackedRoot

        return PackedRoot(sysroot, self._cache_leases())

    def _open(self) -> list[Source]:
        sources: list[Source] = []
        for path in self._settings.search:
            from symbolizer.sources.search_path import SearchPath

            opened = SearchPath(path, self._cache_leases())
            sources += [opened, *opened.contents]
        return sorted([*sources, self.root, *self._standing], key=lambda source: source.priority)
