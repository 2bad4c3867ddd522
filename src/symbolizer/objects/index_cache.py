"""The indexes in the cache. Whatever goes wrong with it costs speed, and nothing else."""

import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from symbolizer.cache.folder import DiskCache, Subfolder, mark_used
from symbolizer.errors import FileError
from symbolizer.objects.index import Index, read_index, write_index
from symbolizer.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class IndexCache:
    _cache: DiskCache

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(DiskCache.of(settings))

    def load(self, key: str) -> Index | None:
        try:
            index = read_index(path := self._path(key), key)
        except FileError as error:
            log.debug("no usable index: %s", error)
            return None
        mark_used(path)
        return index

    def store(self, key: str, index: Index) -> None:
        if index.size > self._cache.limit:
            return
        try:
            with self._cache.writing(self._path(key)) as stream:
                write_index(index, key, stream)
        except (OSError, FileError) as error:
            log.info("the index is not kept: %s", error)

    def building(self, key: str) -> AbstractContextManager[None]:
        return self._cache.making(self._path(key))

    def _path(self, key: str) -> Path:
        return self._cache.folder / Subfolder.INDEXES / f"{key}.index"
