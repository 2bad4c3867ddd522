"""What a package or image holds: enough to answer for it without opening it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import xxhash

from symbolizer.locks import lazy_property
from symbolizer.model.build_ids import LONGEST_IN_PERF
from symbolizer.sources.folder import grouped
from symbolizer.sources.machine import resolved
from symbolizer.sources.protocol import NO_CLUES, Clues

_ARCHITECTURES = {
    "x86_64": "amd64",
    "i386": "386",
    "i486": "386",
    "i586": "386",
    "i686": "386",
    "aarch64": "arm64",
    "armv6l": "arm",
    "armv7l": "arm",
    "armv8l": "arm",
    "loongarch64": "loong64",
}
"""Images use Go's names, which for other machines are `uname`'s."""


def member_key(part: str, number: int) -> str:
    """Tells a member from all others in its package, by its place in its part. It is in hex."""
    return f"{xxhash.xxh3_64_hexdigest(ascii(part).encode())}{number:x}"


class ListedFile(NamedTuple):
    path: str
    """As it is stored."""
    part: str
    key: str
    """Its `member_key`."""
    size: int
    build_id: str | None
    """In hex: empty for a binary that has none, and None for any other file."""
    extents: Sequence[str]
    """Its `extent_keys`."""


@dataclass(frozen=True, eq=False)
class FileSystem:
    """Its paths have no leading slash."""

    platform: str | None
    files: Mapping[str, ListedFile]
    links: Mapping[str, str]
    """Those that lead to folders."""

    def at(self, path: str) -> ListedFile | None:
        parts = resolved(path, lambda parts: self.links.get("/".join(parts)))
        return self.files.get("/".join(parts))

    @lazy_property
    def paths_by_name(self) -> Mapping[str, list[str]]:
        return grouped((path.rpartition("/")[2], path) for path in self.files)


@dataclass(frozen=True, eq=False)
class Listing:
    file_systems: Sequence[FileSystem] = ()
    problem: str | None = None
    inner_package: str | None = None
    """The first member that is itself packed."""

    @lazy_property
    def files(self) -> list[ListedFile]:
        files = (file for system in self.file_systems for file in system.files.values())
        return list({file.key: file for file in files}.values())

    @lazy_property
    def by_build_id(self) -> Mapping[str, list[ListedFile]]:
        return grouped(
            (key, file)
            for file in self.files
            if file.build_id
            for key in {file.build_id, file.build_id[: 2 * LONGEST_IN_PERF]}
        )

    @property
    def outline(self) -> "Outline":
        names = {name for system in self.file_systems for name in system.paths_by_name}
        return Outline(list(names), hides_debug_files=True)

    def at(self, path: str, clues: Clues = NO_CLUES) -> list[ListedFile]:
        return list(filter(None, (system.at(path) for system in self._for_platform(clues))))

    def named(self, name: str, clues: Clues = NO_CLUES) -> list[tuple[str, ListedFile]]:
        """Each with its path."""
        return [
            (path, system.files[path])
            for system in self._for_platform(clues)
            for path in system.paths_by_name.get(name, ())
        ]

    def _for_platform(self, clues: Clues) -> Sequence[FileSystem]:
        """All, if none is for the recording's own: a machine may run those of others."""
        platform = f"{clues.os}/{_ARCHITECTURES.get(clues.machine or '', clues.machine)}"
        return [one for one in self.file_systems if one.platform == platform] or self.file_systems

    def to_json(self) -> dict[str, Any]:
        places = {file.key: place for place, file in enumerate(self.files)}
        systems = [
            (one.platform, {p: places[f.key] for p, f in one.files.items()}, one.links)
            for one in self.file_systems
        ]
        notes = {"problem": self.problem, "inner_package": self.inner_package}
        return {"files": self.files, "file_systems": systems, **notes}

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        files = list(map(ListedFile._make, value["files"]))
        systems = [
            FileSystem(platform, {path: files[place] for path, place in places.items()}, links)
            for platform, places, links in value["file_systems"]
        ]
        return cls(systems, value["problem"], value["inner_package"])


class Outline(NamedTuple):
    """What a package's own list of paths tells, which is much quicker to read than its files."""

    names: Sequence[str]
    hides_debug_files: bool
    """It may have debug files that are not named by their build-ids."""

    @classmethod
    def of_paths(cls, paths: Sequence[str]) -> "Outline":
        debug = [path for path in paths if "debug" in path]
        names = sorted({path.rpartition("/")[2] for path in paths})
        return cls(names, bool(debug) and not any("/.build-id/" in path for path in debug))
