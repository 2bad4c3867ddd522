"""An archive that `symbolizer archive` wrote, as a source of files."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from symbolizer.errors import FileError, FormatError, blame
from symbolizer.files import open_regular
from symbolizer.model.changes import RecordedFile
from symbolizer.model.provenance import Candidate, Origin
from symbolizer.sources.manifest import LARGEST_MANIFEST, ArchivedFile, Manifest
from symbolizer.sources.protocol import (
    MANIFEST_NAME,
    NO_CLUES,
    ArchivedVerdict,
    Artifact,
    Clues,
    Priority,
    Source,
)

_log = logging.getLogger(__name__)
_ROLES = {
    "executable": ("binary",),
    "debuginfo": ("debug", "binary"),
    "kallsyms": ("kallsyms",),
    "vdso": ("vdso",),
}


class Archive(Source):
    """It hands out only files that have the manifest's checksum."""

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
