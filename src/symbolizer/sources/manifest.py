"""The manifest of an archive: what is in it, and what could not be found. See docs/archive.md."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self, TypeVar

from symbolizer.errors import FormatError
from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.model.status import Status, Trust

FORMAT = "symbolizer-archive"
VERSION = 1
LARGEST_MANIFEST = 64 << 20

_MEMBER = re.compile(r"files/([0-9a-f]{64})/(?!\.\.?\Z)[^/\0]+")
T = TypeVar("T")


@dataclass(frozen=True)
class ArchivedFile:
    """A file in an archive, and one way in which it is asked for."""

    member: str
    """`files/SHA256/NAME`."""
    size: int
    role: str
    sought_as: str
    build_id: bytes | None

    @property
    def sha256(self) -> str:
        return self.member.split("/")[1]


@dataclass(frozen=True)
class ArchivedModule:
    """What became of a recorded file when the archive was made."""

    recorded: RecordedFile
    member: str | None
    """The binary that was chosen for it, if one was."""
    trust: Trust | None
    missing: Status | None
    """Why the archive has nothing for it; None if it has."""


@dataclass(frozen=True, repr=False)
class Manifest:
    """What `Symbolizer.archive` returns."""

    recording: str
    files: Sequence[ArchivedFile]
    modules: Sequence[ArchivedModule]

    @property
    def missing(self) -> list[ArchivedModule]:
        """The modules for which no file could be found."""
        return [module for module in self.modules if module.missing]

    def __repr__(self) -> str:
        files = len({file.member for file in self.files})
        return f"<Manifest of {self.recording}: {files} files, {len(self.missing)} missing>"

    def to_json(self) -> str:
        files = [{**asdict(file), "build_id": _hex(file.build_id)} for file in self.files]
        modules = [
            {
                "path": module.recorded.path,
                "kind": module.recorded.kind,
                "build_id": _hex(module.recorded.build_id),
                "padded_id": module.recorded.padded_id,
                "inode": module.recorded.inode,
                "member": module.member,
                "trust": module.trust,
                "missing": module.missing,
            }
            for module in self.modules
        ]
        head = {"format": FORMAT, "version": VERSION, "recording": self.recording}
        return json.dumps({**head, "files": files, "modules": modules}, indent=1)

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        try:
            root = json.loads(text)
            if root["format"] != FORMAT:
                raise ValueError("it is of another format")
            if root["version"] != VERSION:
                raise FormatError(
                    f"it is an archive of version {_of(int, root['version'])}, "
                    f"and this symbolizer reads version {VERSION}; upgrade symbolizer"
                )
            files = [_file(entry) for entry in root["files"]]
            return cls(_of(str, root["recording"]), files, list(map(_module, root["modules"])))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise FormatError(f"its manifest is damaged ({error})") from error


def _file(entry: Any) -> ArchivedFile:
    if not _MEMBER.fullmatch(entry["member"]):
        raise ValueError("a member has an impossible name")
    return ArchivedFile(
        entry["member"],
        _of(int, entry["size"]),
        _of(str, entry["role"]),
        _of(str, entry["sought_as"]),
        _bytes(entry["build_id"]),
    )


def _module(entry: Any) -> ArchivedModule:
    recorded = RecordedFile(
        _of(str, entry["path"]),
        Kind(entry["kind"]),
        _bytes(entry["build_id"]),
        _of(bool, entry["padded_id"]),
        tuple(_of(int, number) for number in entry["inode"]),
    )
    member, trust, missing = entry["member"], entry["trust"], entry["missing"]
    if missing == Status.OK:
        raise ValueError("a module is missing for no reason")
    return ArchivedModule(
        recorded,
        None if member is None else _of(str, member),
        None if trust is None else Trust(trust),
        None if missing is None else Status(missing),
    )


def _of(kind: type[T], value: object) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"a {type(value).__name__} stands where a {kind.__name__} should")
    return value


def _hex(build_id: bytes | None) -> str | None:
    return build_id.hex() if build_id else None


def _bytes(build_id: str | None) -> bytes | None:
    return None if build_id is None else bytes.fromhex(build_id)
