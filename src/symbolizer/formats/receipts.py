"""What a batch notes of each output, so that a later run can tell whether it still holds."""

import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import xxhash

from symbolizer.errors import FileError, blame
from symbolizer.files import Readers, atomic_output, open_regular, version_of

FOLDER = ".symbolizer"
_VERSION = 1


def folders_with_receipts(real: Path) -> list[Path]:
    """Among this folder and those above it, the nearest first."""
    return [one for one in (real, *real.parents) if os.path.isdir(one / FOLDER)]  # noqa: PTH112


class NamedFrames(NamedTuple):
    subject: str
    """Such as `names in /bin/app`."""
    trust: str
    frames: int
    total: int
    """All the frames of that file."""


class Naming(NamedTuple):
    """How well one recording was named."""

    content: str
    """A digest of the recording."""
    named: list[NamedFrames]


@dataclass(frozen=True)
class Receipt:
    source: str
    """The profile's real path. A merge has none."""
    output_size: int | None = None
    """None while the output is being put in its place."""
    options: str = ""
    """A digest of those that shape the output."""
    recipe: str = ""
    """A digest of those too, of our version, and of the state of the profile's file."""
    samples: int = 0
    named_share: float = 0.0
    warnings: list[str] = field(default_factory=list)
    names: str = ""
    """A digest of every frame's name."""
    namings: dict[str, Naming] = field(default_factory=dict)
    """By each profile's real path. The first receipts lack it."""
    losses: list[str] = field(default_factory=list)
    """The names that the last run lacked, and for which it kept the output."""
    watched: list[str] = field(default_factory=list)
    """The places where symbols were found or sought."""
    surroundings: str = ""
    """A digest of what was in those places, and in the folders that were searched."""
    recorded_at: float | None = None
    """The profile's, which an output in text cannot hold."""

    @property
    def is_merge(self) -> bool:
        return not self.source

    @staticmethod
    def of_output(
        real: Path, folders_of: Callable[[Path], list[Path]] = folders_with_receipts
    ) -> "Receipt | None":
        """If a batch wrote the file at this real path, as it may have done beside its profile.

        A caller with many files passes a `folders_of` that remembers its answers.
        """
        folders = folders_of(real.parent)
        receipts = (Receipt.of_file(folder, str(real.relative_to(folder))) for folder in folders)
        return next(filter(None, receipts), None)

    @staticmethod
    def of_file(folder: Path, name: str) -> "Receipt | None":
        """As `load`, unless the output is gone or has changed its size."""
        if not (receipt := Receipt.load(folder, name)):
            return None
        try:
            size = (folder / name).stat().st_size
        except OSError:
            return None
        return receipt if receipt.output_size in (size, None) else None

    @staticmethod
    def exists(folder: Path, name: str) -> bool:
        return os.path.lexists(_place(folder, name))

    @staticmethod
    def load(folder: Path, name: str) -> "Receipt | None":
        """That of the output `name` in `folder`. One that cannot be read is as good as none."""
        try:
            with open_regular(_place(folder, name)) as stream:
                stored = json.load(stream)
            fields = {key: value for key, value in stored["receipt"].items() if key in _FIELDS}
            fields["namings"] = {
                path: Naming(content, list(map(NamedFrames._make, named)))
                for path, (content, named) in fields.get("namings", {}).items()
            }
            return Receipt(**fields) if stored["version"] == _VERSION else None
        except (FileError, ValueError, TypeError, KeyError, AttributeError):
            return None

    def save(self, folder: Path, name: str, readers: Readers) -> None:
        with blame(folder):
            (folder / FOLDER).mkdir(exist_ok=True)
        with atomic_output(_place(folder, name), readers) as stream:
            stream.write(json.dumps({"version": _VERSION, "receipt": vars(self)}).encode())

    @staticmethod
    def reserve(folder: Path, name: str, source: str, readers: Readers) -> None:
        """Before a new output appears, or a run that is killed would leave it as a stranger's."""
        if not Receipt.exists(folder, name):
            Receipt(source).save(folder, name, readers)


_FIELDS = Receipt.__annotations__.keys()


def digest(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(values).encode())


def stamp(paths: Iterable[str | Path]) -> str:
    """A digest that changes when any of these files appears, changes or goes."""
    state = xxhash.xxh3_128()
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path for each would double the time)
            state.update(os.fsencode(f"{path} {version_of(status)}"))
        except (OSError, ValueError):
            state.update(b"-")
    return state.hexdigest()


def _place(folder: Path, name: str) -> Path:
    # Some file systems take names that differ only in case for one.
    return folder / FOLDER / f"{digest(name.casefold())}.json"
