"""The recordings in folders."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from symbolizer.errors import FileError
from symbolizer.files import StrPath, is_regular
from symbolizer.formats import UnknownFormat, open_recording
from symbolizer.formats.receipts import FOLDER, Receipt

_SUFFIXES = frozenset((".data", ".perf", ".perf_data", ".pmc", ".pmclog", ".pprof", ".pb"))
_READABLE_OUTPUTS = ".parquet", ".pb.gz", ".otlp", ".txt", ".folded"
"""The one that keeps most comes first."""


class Found(NamedTuple):
    path: Path
    is_expected: bool
    """It was given, or is named like a recording, so it is a failure if it is none."""


def recordings_in(paths: Iterable[StrPath]) -> list[StrPath]:
    """These paths, with the recordings of each folder in its place. A batch's outputs count."""
    recordings: list[StrPath] = []
    for path in paths:
        if not is_collection(Path(path)):
            recordings.append(path)
            continue
        found = candidates([Path(path)], with_all_outputs=True).values()
        inside = [one.path for one in found if one.is_expected or _may_be_recording(one.path)]
        if not inside:
            raise FileError(path, "there is no recording in this folder")
        recordings += inside
    return recordings


def candidates(
    paths: Sequence[Path], own: Collection[str] = (), *, with_all_outputs: bool = False
) -> dict[str, Found]:
    """By its real path, each file that may be a recording. `own` has real paths to leave out.

    A batch's output stands for its profile if that is not found itself, and if the batch's folder
    was given or `with_all_outputs` is set.
    """
    found: dict[str, Found] = {}
    stand_ins: dict[str, list[Path]] = {}
    for given in paths:
        if not is_collection(given):
            found.setdefault(os.path.realpath(given), Found(given, is_expected=True))
            continue
        holds_outputs = os.path.isdir(given / FOLDER) and os.path.realpath(given) not in own  # noqa: PTH112
        for path in _files_below(given, own):
            if not (receipt := Receipt.of_output(path)):
                is_expected = path is given or _has_recording_suffix(path)
                found.setdefault(os.path.realpath(path), Found(path, is_expected))
            elif (holds_outputs or with_all_outputs) and path.name.endswith(_READABLE_OUTPUTS):
                stand_ins.setdefault(receipt.source, []).append(path)
    for source, outputs in stand_ins.items():
        if source not in found:
            best = next(p for end in _READABLE_OUTPUTS for p in outputs if p.name.endswith(end))
            found[os.path.realpath(best)] = Found(best, is_expected=True)
    return found


def is_collection(path: Path) -> bool:
    """A folder, other than one that `perf record --threads` or `--kcore` makes."""
    is_recording = is_regular(path / "data") and (
        is_regular(path / "data.0") or (path / "kcore_dir").is_dir()
    )
    return os.path.isdir(path) and not is_recording  # noqa: PTH112


def _has_recording_suffix(path: Path) -> bool:
    return not _SUFFIXES.isdisjoint(map(str.lower, path.suffixes))


def _may_be_recording(path: Path) -> bool:
    """A damaged one is left for its reader to complain of."""
    try:
        open_recording(path)
    except FileError as error:
        return not isinstance(error.__cause__, UnknownFormat)
    return True


def _files_below(parent: Path, own: Collection[str]) -> Iterator[Path]:
    """All but hidden files and `own`."""
    try:
        entries = sorted(parent.iterdir())
    except OSError:
        yield parent  # reading it fails, and says why
        return
    for path in entries:
        if path.name.startswith(".") or os.path.realpath(path) in own:
            continue
        if is_collection(path):
            if not path.is_symlink():
                yield from _files_below(path, own)
        elif is_regular(path) or is_regular(path / "data"):
            yield path
