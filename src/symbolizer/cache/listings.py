"""Keeps, between runs, what each package, image or folder holds. A fault here only costs speed."""

import json
import logging
from pathlib import Path
from typing import Any

import xxhash

from symbolizer.cache.folder import DiskCache, Subfolder, mark_used
from symbolizer.errors import FileError

VERSION = 1
"""Goes up whenever the same files would get another listing."""

_log = logging.getLogger(__name__)


class CachedListing:
    """A JSON value behind its checksum."""

    def __init__(self, cache: DiskCache, *subject: str) -> None:
        self.key = xxhash.xxh3_128_hexdigest(ascii((VERSION, subject)).encode())
        self._cache = cache
        self._file = f"{cache.folder}/{Subfolder.LISTINGS}/{self.key}.listing"

    @property
    def path(self) -> Path:
        return Path(self._file)

    def load(self) -> Any:
        """None unless it is there and whole."""
        try:
            with open(self._file, "rb", buffering=0) as file:  # noqa: PTH123 (a pool has thousands)
                checksum, _, text = file.read().partition(b"\n")
        except OSError:
            return None
        if checksum != self._checksum(text):
            return None
        mark_used(self._file)
        return json.loads(text.decode())

    def store(self, value: object) -> None:
        text = json.dumps(value, separators=(",", ":")).encode()
        try:
            with self._cache.writing(self.path) as stream:
                stream.writelines([self._checksum(text), b"\n", text])
        except (OSError, FileError) as error:
            _log.info("the listing is not kept: %s", error)

    def _checksum(self, text: bytes) -> bytes:
        return xxhash.xxh3_64_hexdigest(self.key.encode() + text).encode()
