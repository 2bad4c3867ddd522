"""The candidates that a recorded name leads to."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from symbolizer import compression
from symbolizer.errors import FileError, blame
from symbolizer.files import open_regular
from symbolizer.model.changes import DELETED, Kind, Mapping, RecordedFile
from symbolizer.model.provenance import Candidate, Origin
from symbolizer.sources.protocol import Clues
from symbolizer.sources.search_order import SearchOrder

if TYPE_CHECKING:  # One binary on its own needs neither, and they are slow to import.
    from symbolizer.model.profile import System
    from symbolizer.model.resolved import Region

_LARGEST_MODULE_LIST = 64 << 20
_MODULE_ENDS = (".ko", ".ko.gz", ".ko.xz", ".ko.zst")
_HEX = re.compile(r"(0x)?[0-9a-f]{1,16}", re.IGNORECASE)


def live_path(recorded: RecordedFile) -> str:
    """The recorded path without the kernel's `(deleted)`; empty for a nameless mapping."""
    path = recorded.path.removesuffix(DELETED)
    return "" if path.strip("/ ") in ("", DELETED.strip()) else path


def mapped_by_hand(
    maps: Sequence[tuple[str, Path]], recorded: RecordedFile, mappings: Sequence[Mapping]
) -> Path | None:
    """The file that `--map` gives. A start address beats a path, and that beats a base name."""
    if not maps:
        return None
    starts = {mapping.start for mapping in mappings}
    by_start = [path for key, path in maps if _HEX.fullmatch(key) and int(key, 16) in starts]
    paths = recorded.path, recorded.path.strip(), live_path(recorded)
    names = [*paths, *(PurePosixPath(path).name for path in paths)]
    by_name = [path for name in names for key, path in maps if key == name]
    return next(iter(by_start + by_name), None)


def unused_maps(maps: Sequence[tuple[str, Path]], regions: Sequence["Region"]) -> list[str]:
    """A warning for each `--map` that none of these sampled regions answers to."""
    return [
        f"--map {key} is not the path, name or start of any sampled mapping"
        for key, path in maps
        if not any(mapped_by_hand([(key, path)], r.mapping.file, [r.mapping]) for r in regions)
    ]


def by_name(
    sources: SearchOrder, recorded: RecordedFile, system: "System", *, archived: bool
) -> Iterator[Candidate]:
    path, clues = live_path(recorded), Clues(system.os, system.machine, recorded.possible_ids)
    if recorded.kind is Kind.KERNEL_MODULE:
        yield from _linux_module(sources, path, system, archived)
    elif system.os == "freebsd" and path and "/" not in path:
        for folder in ("/boot/kernel", "/boot/modules"):
            yield from sources.candidates(f"{folder}/{path}", archived=archived, clues=clues)
    elif path:
        yield from sources.candidates(path, archived=archived, clues=clues)


def _linux_module(
    sources: SearchOrder, path: str, system: "System", archived: bool
) -> Iterator[Candidate]:
    yield from sources.candidates(path, archived=archived)
    # The kernel writes `_` for each `-` in the name of a module's file.
    name = PurePosixPath(path.strip("[]")).name.partition(".ko")[0]
    for stem in dict.fromkeys([name, name.replace("_", "-")]):
        for end in _MODULE_ENDS:
            for one in sources.by_name(stem + end):
                is_passed = one in sources.search_paths
                yield Candidate(one, Origin.PASSED if is_passed else Origin.NAMESAKE)
    if system.release and path.startswith("["):
        folder, pattern = f"/lib/modules/{system.release}", re.sub("[-_]", "[-_]", name)
        if re.fullmatch(r"[\w-]+", name):
            listing = sources.root.at(f"{folder}/modules.dep").path
            with suppress(FileError), open_regular(listing) as stream, blame(listing):
                text = compression.read_whole(stream, _LARGEST_MODULE_LIST).decode(errors="replace")
                for found in re.findall(rf"^((?:[^:\n]*/)?{pattern}\.ko[.\w]*):", text, re.M):
                    yield sources.root.at(f"{folder}/{found}")
