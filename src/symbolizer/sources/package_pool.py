"""The packages in a search folder. One is unpacked only once a file that it lists is sought."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from symbolizer.locks import Once
from symbolizer.model.provenance import Candidate
from symbolizer.sources.folder import Folder
from symbolizer.sources.protocol import Artifact, Source, Turn, installed_debug_path


class PackagePool(Source):
    turn = Turn.PACKAGES

    def __init__(self, folder: Folder, unpack: Callable[[Path], Sequence[Source]]) -> None:
        self._folder, self._unpack = folder, unpack
        self._index = Once(self._list)

    def by_path(self, recorded: str) -> Iterator[Candidate]:
        for source in self._holding(PurePosixPath(recorded).name):
            yield from source.by_path(recorded)

    def by_name(self, name: str) -> Iterator[Path]:
        for source in self._holding(name):
            yield from source.by_name(name)

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        if artifact == "debuginfo":
            for source in self._holding(PurePosixPath(installed_debug_path(build_id)).name):
                yield from source.by_build_id(build_id, artifact)

    def _holding(self, name: str) -> Iterator[Source]:
        """The contents of those that may have a file of this base name."""
        index = self._index()
        for package in (*index.get(name, ()), *index.get(None, ())):
            yield from package()

    def _list(self) -> dict[str | None, list[Once[Sequence[Source]]]]:
        """By the names that they list, or under None if they have no list."""
        index = defaultdict(list)
        for path in self._folder.packages():
            from symbolizer.sources.debian import listed_names

            package, names = Once(partial(self._unpack, path)), listed_names(path)
            for name in [None] if names is None else names:
                index[name].append(package)
        return index
