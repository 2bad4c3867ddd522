"""Writes an archive: all that another machine needs to name a recording."""

import hashlib
import io
import stat
import tarfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from symbolizer import compression
from symbolizer.errors import FileError, blame
from symbolizer.files import PRIVATE, Inputs, Readers, StrPath, open_regular
from symbolizer.model.changes import RecordedFile
from symbolizer.model.provenance import UsedFile
from symbolizer.model.resolved import ModuleRecord, Resolved
from symbolizer.model.status import Status
from symbolizer.objects import object_of_bytes, open_object
from symbolizer.settings import Progress, silent
from symbolizer.sources.manifest import ArchivedFile, ArchivedModule, Manifest
from symbolizer.sources.protocol import MANIFEST_NAME
from symbolizer.threads import cores

_CHUNK = 1 << 20


def write_archive(
    recordings: Iterable[Resolved], output: StrPath, progress: Progress = silent
) -> Manifest:
    """Pack the files that gave these recordings their names, whole or not at all."""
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
        tar.addfile(_tar_entry(MANIFEST_NAME, len(text)), io.BytesIO(text))
        for done, (used, file) in enumerate(packing.members.values()):
            progress("Packing files", done, len(packing.members))
            with _open(used) as content:
                digesting = _Digesting(used.path, content)
                tar.addfile(_tar_entry(file.member, file.size), cast(IO[bytes], digesting))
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
        if (key := (used.path, used.content)) not in self._measured:
            with _open(used) as content, blame(used.path):
                digest = hashlib.sha256()
                while chunk := content.read(_CHUNK):
                    digest.update(chunk)
                member = f"files/{digest.hexdigest()}/{used.path.name or used.role}"
                self._measured[key] = member, content.tell()
        member, size = self._measured[key]
        file = ArchivedFile(member, size, used.role, used.sought_as, _build_id(used, recorded))
        self.files[file] = None
        self.members.setdefault(member, (used, file))
        return file


def _readers(used: UsedFile) -> Readers:
    """A closed folder hides its files, as our cache does, and /proc differs for each user."""
    path = used.path.resolve()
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


def _tar_entry(name: str, size: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.size = size
    return entry


class _Digesting:
    def __init__(self, path: Path, stream: IO[bytes]) -> None:
        self._path, self._stream, self.digest = path, stream, hashlib.sha256()

    def read(self, size: int) -> bytes:
        with blame(self._path):
            # The digest will tell of a file that has shrunk.
            data = self._stream.read(size)
        self.digest.update(data)
        return data.ljust(size, b"\0")
