"""The files that describe and make up an image, in a folder or in a tarball."""

import json
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from symbolizer import compression
from symbolizer.errors import FormatError
from symbolizer.files import is_regular, open_regular
from symbolizer.objects.elf import MAGIC
from symbolizer.sources.machine import resolved
from symbolizer.sources.packed.reader import MemberKind, Reader
from symbolizer.sources.packed.streams import decompressed
from symbolizer.sources.packed.tarball import TarStream

_LARGEST_DOCUMENT, _ALL_DOCUMENTS = 4 << 20, 64 << 20
_DEEPEST_FILE = 4
"""As in `image/blobs/sha256/DIGEST`."""
_INDEXES = ("index.json", "manifest.json")


class FilesInFolder:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def document(self, name: str) -> Any:
        """None if there is no such JSON file."""
        if self.place(name) is None:
            return None
        with open_regular(self._path(name)) as file:
            return _parsed(file.read(_LARGEST_DOCUMENT))

    def place(self, name: str) -> int | None:
        """Files are quickest to read in this order. None if there is no such file."""
        return 0 if is_regular(self._path(name)) else None

    @contextmanager
    def opened(self, name: str) -> Iterator[tuple[IO[bytes], int]]:
        """A stream that is at the file's start, and its size."""
        with self._reader.open(path := self._path(name)) as file:
            yield file, path.stat().st_size

    def _path(self, name: str) -> Path:
        """No name leads out of the folder. Its links may, as Bazel's layouts consist of them."""
        return self._reader.path.joinpath(*resolved(name, lambda parts: None))


class FilesInTarball:
    """As `FilesInFolder`. All of it is read first, as `docker save` writes its manifest last.

    It is empty for a tarball that is plainly no image.
    """

    def __init__(self, reader: Reader) -> None:
        self._spans: dict[str, tuple[int, int]] = {}
        self._links: dict[str, str] = {}
        self._documents: dict[str, bytes] = {}
        try:
            with compression.codec_errors():
                self._list(TarStream(decompressed(reader.open()), reader.count_unpacked))
        except FormatError as error:
            if any("blobs/sha256/" in name or name.endswith("/layer.tar") for name in self._spans):
                is_cut = isinstance(error.__cause__, EOFError)
                raise FormatError("the image is cut short") if is_cut else error from None
            self._documents.clear()
        indexes = [name for name in self._documents if posixpath.basename(name) in _INDEXES]
        self._top = posixpath.dirname(min(indexes, key=len, default=""))
        self._stream = decompressed(reader.open())

    def document(self, name: str) -> Any:
        return _parsed(self._documents.get(self._resolved(name), b""))

    def place(self, name: str) -> int | None:
        span = self._spans.get(self._resolved(name))
        return span and span[0]

    @contextmanager
    def opened(self, name: str) -> Iterator[tuple[IO[bytes], int]]:
        offset, size = self._spans[self._resolved(name)]
        self._stream.seek(offset)
        yield self._stream, size

    def _list(self, stream: TarStream) -> None:
        room = _ALL_DOCUMENTS
        for member in stream.members():
            name = posixpath.normpath(member.name).lstrip("/")
            if member.kind is MemberKind.FILE:
                self._spans[name] = stream.tell(), member.size
                head = member.read(min(member.size, len(MAGIC)))
                is_blob = "blobs/sha" in name  # an attached artifact may be a binary
                if (head == MAGIC and not is_blob) or name.count("/") >= _DEEPEST_FILE:
                    self._documents.clear()
                    return
                is_json = name.endswith(".json") or head.lstrip().startswith((b"{", b"["))
                if is_json and member.size <= min(_LARGEST_DOCUMENT, room):
                    self._documents[name] = head + member.read(member.size - len(head))
                    room -= member.size
            elif member.target:  # docker writes a layer that it has written before as a link
                is_hard = member.kind is MemberKind.HARD_LINK
                self._links[name] = f"/{member.target}" if is_hard else member.target

    def _resolved(self, name: str) -> str:
        parts = resolved(f"{self._top}/{name}", lambda parts: self._links.get("/".join(parts)))
        return "/".join(parts)


def _parsed(text: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
