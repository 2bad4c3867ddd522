"""Finds a batch's profiles, and gives each an output of its own."""

import os
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from symbolizer.cache.folder import Subfolder
from symbolizer.files import is_regular
from symbolizer.formats.folders import candidates, is_collection, may_be_recording
from symbolizer.formats.receipts import FOLDER, Receipt, digest, stamp
from symbolizer.settings import Settings
from symbolizer.sources.packed.formats import is_packed_folder
from symbolizer.sources.perf_cache import PerfCache

_LONGEST_STEM = 200


class Task(NamedTuple):
    path: Path
    source: Path
    """`path`, for a worker that has another working folder."""
    name: str
    """Of its output, within the output folder."""
    is_expected: bool
    """It was given, or is named like a recording, so it is a failure if it is none."""


def plan(
    paths: Sequence[Path], folder: Path | None, suffix: str, merged: Path | None
) -> list[Task]:
    """Outputs mirror the profiles' paths below the folder that holds them all."""
    bases = [_absolute(path if is_collection(path) else path.parent) for path in paths]
    common = os.path.commonpath(bases) if bases else ""
    own = {os.path.realpath(path) for path in (folder, merged) if path}
    found = candidates(paths, own)
    if folder is None:
        return [Task(path, _absolute(path), "", expected) for path, expected in found.values()]
    taken = {os.path.relpath(real, folder).casefold() for real in (*found, *own)}
    tasks = []
    for real, (path, is_expected) in found.items():
        relative = Path(os.path.relpath(_absolute(path), common))
        stem = relative.parent / os.fsdecode(os.fsencode(relative.name)[:_LONGEST_STEM])
        name = f"{stem}{suffix}"
        for attempt in count():
            earlier = Receipt.load(folder, name)
            is_anothers = name.casefold() in taken or (earlier and earlier.source != real)
            if not is_anothers and may_replace(folder, name):
                break
            name = f"{stem}-{digest(real)[:12]}{attempt or ''}{suffix}"
        taken.add(name.casefold())
        tasks.append(Task(path, _absolute(path), name, is_expected))
    return tasks


def may_replace(folder: Path, name: str) -> bool:
    """Whether nothing lies there but what a batch wrote, or what is left of that."""
    path = folder / name
    if not is_regular(path) or not path.stat().st_size or Receipt.of_file(folder, name):
        return True
    if not Receipt.exists(folder, name):
        return False
    # Either the receipt is damaged, or someone has changed the output.
    return not Receipt.load(folder, name) or not may_be_recording(path)


def own_cache(settings: Settings) -> tuple[str, ...]:
    """What the paths in our own cache start with. Its folder may hold a user's files too."""
    roots = settings.cache_folder.absolute(), os.path.realpath(settings.cache_folder)
    return tuple(f"{root}/{name}/" for root in roots for name in Subfolder)


def survey(settings: Settings, folder: Path, merged: Path | None) -> str:
    """A digest of the files that the settings lead to, and of the installed debug files."""
    roots = [*settings.search, settings.kallsyms, settings.vmlinux]
    roots += [path for _, path in (*settings.maps, *settings.jit_maps, *settings.translations)]
    roots += [path for path, _ in settings.origins]
    roots += [root / "usr/lib/debug" for root in (Path("/"), settings.sysroot) if root]
    if (sysroot := settings.sysroot) and (is_regular(sysroot) or is_packed_folder(sysroot)):
        roots.append(sysroot)
    roots.append(PerfCache.of_user().root / ".build-id")
    own = {os.path.realpath(path) for path in (folder, merged, *own_cache(settings)) if path}

    def files(root: Path) -> Iterator[str]:
        if not os.path.isdir(root):  # noqa: PTH112 (pathlib raises where it may not look)
            yield str(root)
        for parent, folders, names in os.walk(os.path.realpath(root)):
            folders[:] = sorted(f for f in folders if f != FOLDER and f"{parent}/{f}" not in own)
            yield from (path for name in sorted(names) if (path := f"{parent}/{name}") not in own)

    stamps = [stamp(files(root)) for root in roots if root]
    pairings = settings.maps, settings.jit_maps, settings.translations, settings.origins
    return digest(stamps, settings.sysroot, pairings, bool(settings.sources))


def _absolute(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name) if path.name != ".." else path.resolve()
