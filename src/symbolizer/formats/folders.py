"""The recordings in folders."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from symbolizer.errors import FileError
from symbolizer.files import StrPath, is_regular
from symbolizer.formats import UnknownFormat, open_recording
from symbolizer.formats.receipts import FOLDER, Receipt, folders_with_receipts

_SUFFIXES = frozenset((".data", ".perf", ".perf_data", ".pmc", ".pmclog", ".pprof", ".pb"))
_READABLE_OUTPUTS = ".parquet", ".pb.gz", ".otlp", ".txt", ".folded"
"""The one that keeps most comes first."""
_log = logging.getLogger(__name__)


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
        inside = [one.path for one in found if one.is_expected or may_be_recording(one.path)]
        if not inside:
            raise FileError(path, "there is no recording in this folder")
        recordings += inside
    return recordings


def candidates(
    paths: Sequence[Path], own: Collection[str] = (), *, with_all_outputs: bool = False
) -> dict[str, Found]:
    """By its real path, each file that may be a recording. `own` has real paths to leave out.

    A batch's output stands for its profile if that is not found itself, and if the batch's folder
    was given or `with_all_outputs` is set. A batch's merge counts only if it is given by name, and
    none of its profiles is there too.
    """
    found: dict[str, Found] = {}
    outputs: list[tuple[Path, Receipt]] = []
    folders_of = cache(folders_with_receipts)
    for given in paths:
        if not is_collection(given):
            real = os.path.realpath(given)
            receipt = Receipt.of_output(Path(real), folders_of)
            if receipt and (receipt.is_merge or given.name.endswith(_READABLE_OUTPUTS)):
                outputs.append((given, receipt))
            else:
                found.setdefault(real, Found(given, is_expected=True))
            continue
        holds_outputs = os.path.isdir(given / FOLDER) and os.path.realpath(given) not in own  # noqa: PTH112
        takes_outputs = holds_outputs or with_all_outputs
        for path in _files_below(given, own):
            real = os.path.realpath(path)
            if not (receipt := Receipt.of_output(Path(real), folders_of)):
                is_expected = path is given or _has_recording_suffix(path)
                found.setdefault(real, Found(path, is_expected))
            elif takes_outputs and not receipt.is_merge and path.name.endswith(_READABLE_OUTPUTS):
                outputs.append((path, receipt))
    covered = {*found, *(os.path.realpath(path) for path, _ in outputs)}
    for path, receipt in sorted(outputs, key=lambda output: _rank(*output)):
        if covered.isdisjoint(sources := receipt.namings.keys() or [receipt.source]):
            covered.update(sources)
            found[os.path.realpath(path)] = Found(path, is_expected=True)
        elif path in paths:
            _log.warning("%s: left out, as a batch made it from profiles that are read too", path)
    return found


def _rank(output: Path, receipt: Receipt) -> int:
    if receipt.is_merge:
        return len(_READABLE_OUTPUTS)
    return next(rank for rank, end in enumerate(_READABLE_OUTPUTS) if output.name.endswith(end))


def is_collection(path: Path) -> bool:
    """A folder, other than one that `perf record --threads` or `--kcore` makes."""
    if not os.path.isdir(path):  # noqa: PTH112
        return False
    has_parts = is_regular(path / "data.0") or os.path.isdir(path / "kcore_dir")  # noqa: PTH112
    return not (has_parts and is_regular(path / "data"))


def _has_recording_suffix(path: Path) -> bool:
    return not _SUFFIXES.isdisjoint(map(str.lower, path.suffixes))


def may_be_recording(path: Path) -> bool:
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
        if path.name.startswith(".") or (own and os.path.realpath(path) in own):
            continue
        if is_collection(path):
            if not path.is_symlink():
                yield from _files_below(path, own)
        elif is_regular(path) or is_regular(path / "data"):
            yield path
