"""What a batch notes of each output, so that a later run can tell whether it still holds."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import xxhash

from symbolizer.errors import FileError
from symbolizer.files import atomic_output, open_regular

FOLDER = ".symbolizer"
_VERSION = 1


@dataclass(frozen=True)
class Receipt:
    source: str
    """The profile's real path."""
    recipe: str
    """A digest of the profile's size and time, and of the options that shape the output."""
    output_size: int
    samples: int
    named_share: float
    warnings: list[str]
    names: str
    """A digest of every frame's name."""
    files: list[str]
    """A digest for each file that names came from."""
    watched: list[str]
    """The places where symbols were found or sought."""
    surroundings: str
    """A digest of what was in those places, and in the folders that were searched."""
    recorded_at: float | None = None
    """The profile's, which an output in text cannot hold."""

    @staticmethod
    def of_output(path: Path) -> "Receipt | None":
        """If a batch wrote this file, as it may have done beside its profile."""
        path = Path(os.path.realpath(path))
        folders = (folder for folder in path.parents if os.path.isdir(folder / FOLDER))  # noqa: PTH112
        receipts = (Receipt.load(folder, str(path.relative_to(folder))) for folder in folders)
        return next(filter(None, receipts), None)

    @staticmethod
    def load(folder: Path, name: str) -> "Receipt | None":
        """That of the output `name` in `folder`. One that cannot be read is as good as none."""
        try:
            with open_regular(_place(folder, name)) as stream:
                fields = json.load(stream)
            return Receipt(**fields["receipt"]) if fields["version"] == _VERSION else None
        except (FileError, ValueError, TypeError, KeyError):
            return None

    def save(self, folder: Path, name: str) -> None:
        with atomic_output(_place(folder, name)) as stream:
            stream.write(json.dumps({"version": _VERSION, "receipt": asdict(self)}).encode())


def digest(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(values).encode())


def stamp(paths: Iterable[str | Path]) -> str:
    """A digest that changes when any of these files appears, changes or goes."""
    state = xxhash.xxh3_128()
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path for each would double the time)
            state.update(b"%b %d %d" % (os.fsencode(path), status.st_size, status.st_mtime_ns))
        except (OSError, ValueError):
            state.update(b"-")
    return state.hexdigest()


def _place(folder: Path, name: str) -> Path:
    # Some file systems take names that differ only in case for one.
    return folder / FOLDER / f"{digest(name.casefold())}.json"
