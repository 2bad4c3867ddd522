"""The source of a binary's lines: an index from the cache, or one that is built when needed."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symbolizer.errors import FileError
from symbolizer.locks import ForkSafeLock
from symbolizer.model.names import NameTable, TreeSource
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.native.arrays import LAST, NONE, U32, U64
from symbolizer.native.tree import EMPTY_TREE, IntervalTree
from symbolizer.settings import Settings
from symbolizer.symbols.cache import IndexCache
from symbolizer.symbols.index import Index
from symbolizer.symbols.indexing import Indexer, Ingredients
from symbolizer.symbols.split import SplitFiles

log = logging.getLogger(__name__)


class Answers(NamedTuple):
    """What is known of a binary's lines at one time."""

    source: TreeSource
    is_complete: bool = True
    discriminators: IntervalTree = EMPTY_TREE
    split_files: Sequence[UsedFile] = ()
    problems: Sequence[Attempt] = ()
    size: int = 0

    def cover(self, link_addresses: U64) -> bool:
        return self.is_complete or not (self.source.tree.lookup(link_addresses) == NONE).any()


class LineSource:
    """The first batch decodes only the units that it touches, and indexes only its functions. If
    another needs more, the sections must be read again, which costs as much as decoding them: so
    that one indexes all.
    """

    def __init__(
        self, ingredients: Ingredients, split_files: Callable[[], SplitFiles], settings: Settings
    ) -> None:
        self._ingredients, self._split_files = ingredients, split_files
        self._cache, self._progress = IndexCache.of(settings), settings.progress
        self._lock = ForkSafeLock()
        self.answers: Answers | None = None
        try:
            self._load()
        except FileError as error:
            self._give_up(error)

    def lookup(self, addresses: U64, bias: int) -> tuple[U32, NameTable]:
        link_addresses = addresses - (bias & LAST)
        if not len(addresses):
            return self._ingredients.symbols.lookup(addresses, bias)
        if (answers := self._covering(link_addresses)) is None:
            with self._lock:
                answers = self._covering(link_addresses) or self._extend(link_addresses)
        return answers.source.lookup(link_addresses, 0)

    def _covering(self, link_addresses: U64) -> Answers | None:
        answers = self.answers
        return answers if answers and answers.cover(link_addresses) else None

    def _extend(self, link_addresses: U64) -> Answers:
        key = self._ingredients.key
        with self._cache.turn_to_build(key):
            self._load()  # another process may have built it by now
            if answers := self._covering(link_addresses):
                return answers
            split_files = self._split_files()
            indexer = Indexer(self._ingredients, split_files, self._progress)
            try:
                index = indexer.build(None if self.answers else link_addresses)
            except FileError as error:
                return self._give_up(error)
            self._cache.store(key, index)
            return self._publish(index, split_files.unchanged(index.sightings) or ())

    def _load(self) -> None:
        index = self._cache.load(self._ingredients.key)
        if index and index.damaged_stamp in (None, self._ingredients.stamp):
            used = self._split_files().unchanged(index.sightings)
            if used is not None:
                self._publish(index, used)

    def _publish(self, index: Index, used: Sequence[UsedFile]) -> Answers:
        told = set(self.answers.problems if self.answers else ())
        if news := [problem for problem in index.problems if problem not in told]:
            more = f" (and {len(news) - 1} more)" if len(news) > 1 else ""
            log.warning("%s: %s%s", *news[0], more)
        source = TreeSource(index.tree, index.table)
        self.answers = Answers(
            source, index.is_complete, index.discriminators, used, index.problems, index.size
        )
        return self.answers

    def _give_up(self, error: FileError) -> Answers:
        log.warning("%s; only function names are given", error)
        problem = Attempt(error.path, error.cause)
        self.answers = Answers(self._ingredients.symbols, problems=[problem])
        return self.answers
