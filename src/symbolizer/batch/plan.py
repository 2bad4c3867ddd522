"""Finds a batch's profiles, and gives each an output of its own."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from symbolizer.batch.receipts import FOLDER, Receipt, digest, stamp
from symbolizer.files import is_regular
from symbolizer.settings import Settings
from symbolizer.sources.perf_cache import PerfCache

_LONGEST_STEM = 200
_SUFFIXES = frozenset((".data", ".perf", ".perf_data", ".pmc", ".pmclog", ".pprof", ".pb"))


class Task(NamedTuple):
    path: Path
    source: Path
    """`path`, for a worker that has another working folder."""
    name: str
    """Of its output, within the output folder."""
    is_expected: bool
    """It was given, or is named like a recording, so it is a failure if it is none."""


def plan(paths: Sequence[Path], folder: Path, suffix: str) -> list[Task]:
    """Outputs mirror the profiles' paths below the folder that holds them all."""
    bases = [_absolute(path if _is_collection(path) else path.parent) for path in paths]
    common = os.path.commonpath(bases) if bases else ""
    found: dict[str, tuple[Path, bool]] = {}
    for given in paths:
        for path in _profiles(given, folder) if _is_collection(given) else [given]:
            is_expected = path is given or not _SUFFIXES.isdisjoint(map(str.lower, path.suffixes))
            found.setdefault(os.path.realpath(path), (path, is_expected))
    taken = {os.path.relpath(real, folder).casefold() for real in found}
    tasks = []
    for real, (path, is_expected) in found.items():
        relative = Path(os.path.relpath(_absolute(path), common))
        stem = relative.parent / os.fsdecode(os.fsencode(relative.name)[:_LONGEST_STEM])
        name = f"{stem}{suffix}"
        earlier = Receipt.load(folder, name)
        if name.casefold() in taken or (earlier and earlier.source != real):
            name = f"{stem}-{digest(real)[:12]}{suffix}"
        taken.add(name.casefold())
        tasks.append(Task(path, _absolute(path), name, is_expected))
    return tasks


def survey(settings: Settings, folder: Path) -> str:
    """A digest of the files that the settings lead to, and of the installed debug files."""
    roots = [*settings.search, settings.kallsyms, settings.vmlinux]
    roots += [path for _, path in (*settings.maps, *settings.jit_maps, *settings.translations)]
    roots += [root / "usr/lib/debug" for root in (Path("/"), settings.sysroot) if root]
    roots.append(PerfCache.of_user().root / ".build-id")
    outputs = os.path.realpath(folder)

    def files(root: Path) -> Iterator[str]:
        if not os.path.isdir(root):  # noqa: PTH112 (pathlib raises where it may not look)
            yield str(root)
        for parent, folders, names in os.walk(os.path.realpath(root)):
            folders[:] = sorted(f for f in folders if f != FOLDER and f"{parent}/{f}" != outputs)
            yield from (f"{parent}/{name}" for name in sorted(names))

    stamps = [stamp(files(root)) for root in roots if root]
    return digest(stamps, settings.sysroot, settings.maps, settings.jit_maps, settings.translations)


def _absolute(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name) if path.name != ".." else path.resolve()


def _is_collection(path: Path) -> bool:
    """A folder, other than one that `perf record --threads` or `--kcore` makes."""
    is_recording = is_regular(path / "data") and (
        is_regular(path / "data.0") or (path / "kcore_dir").is_dir()
    )
    return os.path.isdir(path) and not is_recording  # noqa: PTH112


def _profiles(parent: Path, outputs: Path) -> Iterable[Path]:
    """What may be a recording below a folder: all but hidden files and outputs."""
    try:
        entries = sorted(parent.iterdir())
    except OSError:
        yield parent  # reading it fails, and says why
        return
    for path in entries:
        real = Path(os.path.realpath(path))
        if path.name.startswith(".") or real == outputs:
            continue
        if _is_collection(path):
            yield from () if path.is_symlink() else _profiles(path, outputs)
        elif (is_regular(path) or is_regular(path / "data")) and not _is_output(real):
            yield path


def _is_output(path: Path) -> bool:
    """Whether a batch wrote this file, as it may have done beside its profile."""
    folders = (folder for folder in path.parents if os.path.isdir(folder / FOLDER))  # noqa: PTH112
    return any(Receipt.load(folder, str(path.relative_to(folder))) for folder in folders)
