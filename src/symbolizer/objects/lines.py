"""The source of a binary's lines: an index from the cache, or one that is built when needed."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symbolizer.columns.arrays import LAST, NONE, U32, U64
from symbolizer.errors import FileError, TransientErrors, blame, is_transient
from symbolizer.locks import ForkSafeLock
from symbolizer.model.names import NameTable, NameTree
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.native.tree import EMPTY_TREE, IntervalTree
from symbolizer.objects.index import Index
from symbolizer.objects.index_cache import IndexCache
from symbolizer.objects.index_plan import Earlier
from symbolizer.objects.indexing import Indexer, IndexInputs
from symbolizer.objects.split import SplitFiles
from symbolizer.settings import Settings

log = logging.getLogger(__name__)


class KnownLines(NamedTuple):
    """What is known of a binary's lines at one time."""

    source: NameTree
    is_complete: bool = True
    discriminators: IntervalTree = EMPTY_TREE
    split_files: Sequence[UsedFile] = ()
    problems: Sequence[Attempt] = ()
    size: int = 0
    work: float = 0

    def cover(self, link_addresses: U64) -> bool:
        return self.is_complete or not (self.source.tree.lookup(link_addresses) == NONE).any()


class LineSource:
    """Indexes as much as `index_plan` says, and again whenever a batch needs more."""

    def __init__(
        self, inputs: IndexInputs, split_files: Callable[[], SplitFiles], settings: Settings
    ) -> None:
        self._inputs, self._split_files = inputs, split_files
        self._cache, self._progress = IndexCache.of(settings), settings.progress
        self._lock = ForkSafeLock()
        self.known: KnownLines | None = None
        try:
            self._load()
        except FileError as error:
            self._give_up(error)

    def lookup(self, addresses: U64, bias: int) -> tuple[U32, NameTable]:
        link_addresses = addresses - (bias & LAST)
        if not len(addresses):
            return self._inputs.symbols.lookup(addresses, bias)
        if (known := self._covering(link_addresses)) is None:
            with self._lock:
                known = self._covering(link_addresses) or self._extend(link_addresses)
        return known.source.lookup(link_addresses, 0)

    def _covering(self, link_addresses: U64) -> KnownLines | None:
        known = self.known
        return known if known and known.cover(link_addresses) else None

    def _extend(self, link_addresses: U64) -> KnownLines:
        """After a transient error, the lines may be incomplete, so they are not kept."""
        try:
            with blame(self._inputs.file.path), self._cache.building(self._inputs.key):
                self._load()  # another process may have built it by now
                return self._covering(link_addresses) or self._build(link_addresses)
        except FileError as error:
            return self._give_up(error)

    def _build(self, link_addresses: U64) -> KnownLines:
        split_files, transient_errors = self._split_files(), TransientErrors()
        indexer = Indexer(self._inputs, split_files, self._progress)
        earlier = Earlier(self.known.source.tree, self.known.work) if self.known else None
        index = indexer.build(link_addresses, earlier)
        if transient_errors.occurred:
            return KnownLines(NameTree(index.tree, index.table), index.is_complete)
        self._cache.store(self._inputs.key, index)
        return self._publish(index, split_files.unchanged(index.split_states) or ())

    def _load(self) -> None:
        index = self._cache.load(self._inputs.key)
        if index and index.damaged_stamp in (None, self._inputs.stamp):
            used = self._split_files().unchanged(index.split_states)
            if used is not None:
                self._publish(index, used)

    def _publish(self, index: Index, used: Sequence[UsedFile]) -> KnownLines:
        told = set(self.known.problems if self.known else ())
        if news := [problem for problem in index.problems if problem not in told]:
            more = f" (and {len(news) - 1} more)" if len(news) > 1 else ""
            log.warning("%s%s", news[0], more)
        source = NameTree(index.tree, index.table)
        self.known = KnownLines(
            source,
            index.is_complete,
            index.discriminators,
            used,
            index.problems,
            index.size,
            index.work,
        )
        return self.known

    def _give_up(self, error: FileError) -> KnownLines:
        if is_transient(error):
            return KnownLines(self._inputs.symbols)
        log.warning("%s; only function names are given", error)
        problem = Attempt(error.path, error.cause)
        self.known = KnownLines(self._inputs.symbols, problems=[problem])
        return self.known
