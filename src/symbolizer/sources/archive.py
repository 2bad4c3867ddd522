"""The archives of `symbolizer archive`: their manifest, and reading and writing them.

An archive has all that another machine needs to name a recording. See docs/archive.md.
"""

import hashlib
import io
import json
import logging
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any, Self, TypeVar, cast

from symbolizer import compression
from symbolizer.errors import FileError, FormatError, blame
from symbolizer.files import PRIVATE, Inputs, Readers, StrPath, open_regular
from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.model.provenance import Candidate, Origin, UsedFile
from symbolizer.model.resolved import ModuleRecord, Resolved
from symbolizer.model.status import Status, Trust
from symbolizer.objects import object_of_bytes, open_object
from symbolizer.settings import Progress, silent
from symbolizer.sources.protocol import (
    MANIFEST_NAME,
    NO_CLUES,
    ArchivedVerdict,
    Artifact,
    Clues,
    Priority,
    Source,
)
from symbolizer.threads import cores

FORMAT = "symbolizer-archive"
VERSION = 1
LARGEST_MANIFEST = 64 << 20

_MEMBER = re.compile(r"files/([0-9a-f]{64})/(?!\.\.?\Z)[^/\0]+")
_CHUNK = 1 << 20
_ROLES = {
    "executable": ("binary",),
    "debuginfo": ("debug", "binary"),
    "kallsyms": ("kallsyms",),
    "vdso": ("vdso",),
}
T = TypeVar("T")
_log = logging.getLogger(__name__)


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


class Archive(Source):
    """An archive as a source. It hands out only files that have the manifest's checksum."""

    priority = Priority.ARCHIVES

    def __init__(
        self, file_at: Callable[[str], Path | None], origin: Path, *, is_given: bool = True
    ) -> None:
        """`file_at` gives a member as a file, and `origin` is what the user called the archive.

        One that merely lies in a searched folder may well be another recording's.
        """
        self._file_at, self._origin, self._is_given = file_at, origin, is_given
        if (manifest_path := file_at(MANIFEST_NAME)) is None:
            raise FileError(origin, "its manifest cannot be unpacked")
        with open_regular(manifest_path) as stream, blame(origin):
            if len(text := stream.read(LARGEST_MANIFEST + 1)) > LARGEST_MANIFEST:
                raise FormatError(f"its manifest is larger than {LARGEST_MANIFEST >> 20} MiB")
            manifest = Manifest.from_json(text)
        found_last = sorted(manifest.modules, key=lambda module: module.member is not None)
        self._modules = {module.recorded: module for module in found_last}
        self._by_key: dict[str | bytes | None, list[ArchivedFile]] = defaultdict(list)
        self._by_member = {file.member: file for file in manifest.files}
        self._is_whole: dict[str, bool] = {}
        for file in manifest.files:
            self._by_key[file.sought_as].append(file)
            self._by_key[file.build_id].append(file)

    def by_path(self, sought_as: str, clues: Clues = NO_CLUES) -> Iterator[Candidate]:
        paths = self._whole(self._by_key.get(sought_as, ()))
        origin = Origin.ROOTED if self._is_given else Origin.NAMESAKE
        return (Candidate(path, origin) for path in paths)

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        files = self._by_key.get(build_id, ())
        return self._whole(f for role in _ROLES[artifact] for f in files if f.role == role)

    def verdict_on(self, recorded: RecordedFile) -> ArchivedVerdict | None:
        recorded = recorded._replace(first_module=None)
        older = recorded._replace(inode=recorded.inode[:3])  # the first archives lack a generation
        if (module := self._modules.get(recorded) or self._modules.get(older)) is None:
            return None
        file = self._by_member.get(module.member or "")
        if not self._is_given and not (file and any(recorded.inode)):
            return None
        binary = next(self._whole([file] if file else []), None)
        return ArchivedVerdict(binary, module.trust, module.missing)

    def _whole(self, files: Iterable[ArchivedFile]) -> Iterator[Path]:
        for member, file in {file.member: file for file in files}.items():
            path = self._file_at(member)
            if member not in self._is_whole:
                self._is_whole[member] = self._check(file, path)
            if path and self._is_whole[member]:
                yield path

    def _check(self, file: ArchivedFile, path: Path | None) -> bool:
        if path:
            with suppress(FileError, OSError), open_regular(path) as stream:
                if hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256:
                    return True
        _log.warning("%s: its copy of %s is missing or damaged", self._origin, file.sought_as)
        return False


def write_archive(
    recordings: Iterable[Resolved], output: StrPath, progress: Progress = silent
) -> Manifest:
    """Pack the files that gave these recordings their names, whole or not at all."""
    import tarfile  # an archive that was read before needs none

    def entry(name: str, size: int) -> tarfile.TarInfo:
        info = tarfile.TarInfo(name)
        info.size = size
        return info

    packing, inputs, names, modules = _Packing(), Inputs(), [], []
    for resolved in recordings:
        modules += [packing.add(record) for record in resolved.modules][1:]  # 0 is no module
        names.append(resolved.profile.path.name)
        inputs = inputs.joined(resolved.inputs)
    manifest = Manifest(", ".join(names), list(packing.files), list(dict.fromkeys(modules)))
    for used, _ in packing.members.values():
        inputs = inputs._replace(readers=inputs.readers.narrowed(_readers(used)))
    zstd = compression.zstd()
    options = {zstd.CompressionParameter.checksum_flag: 1}
    workers = zstd.CompressionParameter.nb_workers
    options[workers] = min(cores(), workers.bounds()[1])
    with (
        inputs.output(output) as stream,
        zstd.open(stream, "wb", options=options) as packed,
        tarfile.open(fileobj=packed, mode="w|", bufsize=_CHUNK, copybufsize=_CHUNK) as tar,  # type: ignore[call-overload]
    ):
        text = manifest.to_json().encode()
        tar.addfile(entry(MANIFEST_NAME, len(text)), io.BytesIO(text))
        for done, (used, file) in enumerate(packing.members.values()):
            progress("Packing files", done, len(packing.members))
            with _open(used) as content:
                digesting = _Digesting(Path(used.path), content)
                tar.addfile(entry(file.member, file.size), cast(IO[bytes], digesting))
            if digesting.digest.hexdigest() != file.sha256:
                raise FileError(used.path, "the file changed while it was in use")
        progress("Packing files", len(packing.members), len(packing.members))
    return manifest


class _Packing:
    def __init__(self) -> None:
        self.files: dict[ArchivedFile, None] = {}
        self.members: dict[str, tuple[UsedFile, ArchivedFile]] = {}
        self._measured: dict[tuple[Path, bytes | None], tuple[str, int]] = {}

    def add(self, record: ModuleRecord) -> ArchivedModule:
        files = [self._add_file(one, record.recorded) for one in record.used]
        binary = next((file.member for file in files if file.role == "binary"), None)
        is_found = files or (record.file and record.unnamed is not Status.UNVERIFIED)
        missing = None if is_found else record.unnamed
        return ArchivedModule(record.recorded, binary, record.trust, missing)

    def _add_file(self, used: UsedFile, recorded: RecordedFile) -> ArchivedFile:
        path = Path(used.path)
        if (key := (path, used.content)) not in self._measured:
            with _open(used) as content, blame(path):
                digest = hashlib.sha256()
                while chunk := content.read(_CHUNK):
                    digest.update(chunk)
                member = f"files/{digest.hexdigest()}/{path.name or used.role}"
                self._measured[key] = member, content.tell()
        member, size = self._measured[key]
        file = ArchivedFile(member, size, used.role, used.sought_as, _build_id(used, recorded))
        self.files[file] = None
        self.members.setdefault(member, (used, file))
        return file


def _readers(used: UsedFile) -> Readers:
    """A closed folder hides its files, as our cache does, and /proc differs for each user."""
    path = Path(used.path).resolve()
    with suppress(OSError):
        is_reachable = all(folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)
        if is_reachable and not path.is_relative_to("/proc"):
            return Readers.of(path.stat())
    return PRIVATE


def _open(used: UsedFile) -> IO[bytes]:
    return open_regular(used.path) if used.content is None else io.BytesIO(used.content)


def _build_id(used: UsedFile, recorded: RecordedFile) -> bytes | None:
    if used.role == "kallsyms":
        return recorded.build_id
    with suppress(FileError):
        if used.content is not None:
            return object_of_bytes(used.path, used.content).build_id
        return open_object(used.path).build_id
    return None


class _Digesting:
    def __init__(self, path: Path, stream: IO[bytes]) -> None:
        self._path, self._stream, self.digest = path, stream, hashlib.sha256()

    def read(self, size: int) -> bytes:
        with blame(self._path):
            # The digest will tell of a file that has shrunk.
            data = self._stream.read(size)
        self.digest.update(data)
        return data.ljust(size, b"\0")
