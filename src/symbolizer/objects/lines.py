"""The source of a binary's lines: an index from the cache, or one that is built when needed."""

import logging
import mmap
import sys
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from threading import Thread

import xxhash

import symbolizer
from symbolizer.cache.folder import DiskCache, Subfolder, mark_used
from symbolizer.columns.arrays import LAST, NONE, U32, U64
from symbolizer.errors import FileError, FormatError, TransientErrors, blame, is_transient
from symbolizer.locks import ForkSafeLock, lazy_property
from symbolizer.model.names import NameTable, NameTree
from symbolizer.model.object_file import OnDisk
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.objects.binary import BinaryFiles, names_of
from symbolizer.objects.dwarf_source import BinarySymbols, prelink_shift
from symbolizer.objects.elf import ElfFile
from symbolizer.objects.index import VERSION, Index, read_index, write_index
from symbolizer.threads import cores, in_order, thread_pool

log = logging.getLogger(__name__)

DEMANGLED_FROM = 4096
"""An index that `lookup` asks for this many addresses keeps its names demangled too."""
_HASHED_WHOLE_BYTES = _HASHED_AT_ONCE = 4 << 20
_FEW_ADDRESSES = 16
"""For more, checking all of an index is about as quick as checking their answers."""
_LARGE_FILES = 1 << 24
_large_build = ForkSafeLock()
"""One such build keeps all cores busy, so several at once would only add up their memory."""


class IndexInputs:
    """All that goes into one binary's index, but for its split files."""

    def __init__(self, files: BinaryFiles, symbols: BinarySymbols) -> None:
        self.file, self.symbols, self.go = symbols.elf, symbols, symbols.go
        self.dwarf: ElfFile | None = None
        self.shift = 0
        """What to add to an address in `dwarf` to get that in `file`."""
        self.supplement: ElfFile | None = None
        self.used: list[UsedFile] = []
        if holder := files.dwarf_holder:
            self.dwarf, self.shift = ElfFile.of(holder.file), prelink_shift(self.file, holder.file)
            found, tried = files.finder.supplement(holder)
            if found:
                self.supplement, self.used = ElfFile.of(found.file), [found.used]
            elif tried:
                symbols.problems += tried
                log.warning(
                    "%s: its shared debug file %s is missing or from another build, "
                    "so some inlined frames have no names",
                    holder.file.path,
                    tried[0].place,
                )
        self.line_files = [f for f in (self.dwarf, self.supplement, self.go and self.file) if f]
        self.all_files = [f for f in (self.file, symbols.debug, self.supplement) if f]

    @lazy_property
    def key(self) -> str:
        """The build-id, and a hash that changes with any source of lines."""
        layouts = [
            (file.build_id, file.size, *map(tuple, file.sections)) for file in self.all_files
        ]
        facts = VERSION, symbolizer.__version__, sys.byteorder, self.shift, layouts
        digest = xxhash.xxh3_128(repr(facts).encode())
        for file in filter(_is_hashed_in_key, self.line_files):
            for chunk in file.chunks():
                digest.update(chunk.data)
        name = self.file.build_id.hex() if self.file.build_id else "content"
        return f"{name}-{digest.hexdigest()}"

    @property
    def stamps(self) -> str:
        """Changes when a file is rewritten, though its id and layout stay."""
        contents = [file.content for file in self.all_files]
        stamps = [(*one.stamp, one.changed_ns) for one in contents if isinstance(one, OnDisk)]
        return repr(stamps) if len(stamps) == len(contents) else ""

    def digest(self, *, may_hash_large: bool) -> str:
        """What a copy must have too, beyond the key, to use an index. Empty if none may.

        Different builds can share an id, so only their content tells them apart.
        """
        large = [file for file in self.line_files if not _is_hashed_in_key(file)]
        if large and not may_hash_large:
            return ""
        symbols, digest = self.symbols.functions(), xxhash.xxh3_128()
        tree, names = symbols.tree, names_of(symbols).raw_names
        for array in (tree.starts, tree.values, names.sizes, names.join()):
            digest.update(array.data)
        with thread_pool(cores()) as pool:
            pieces = ((file, at) for file in large for at in range(0, file.size, _HASHED_AT_ONCE))
            digest.update(b"".join(in_order(pool, _digest_of_piece, pieces, 4 * cores())))
        return digest.hexdigest()


def _digest_of_piece(file: ElfFile, offset: int) -> bytes:
    return xxhash.xxh3_128_digest(file.read(offset, min(_HASHED_AT_ONCE, file.size - offset)).data)


def _is_hashed_in_key(file: ElfFile) -> bool:
    return not file.build_id or file.size <= _HASHED_WHOLE_BYTES


class LineSource:
    """Indexes as much as the `Indexer` plans, and again whenever a batch needs more.

    Whatever goes wrong with the cache costs speed, and nothing else.
    """

    def __init__(self, files: BinaryFiles, symbols: BinarySymbols) -> None:
        self._inputs, self._files = IndexInputs(files, symbols), files
        self._cache = DiskCache.of(files.settings)
        self._lock = ForkSafeLock()
        self._has_answered = False
        self.index: Index | None = None
        self.used_files: Sequence[UsedFile] = self._inputs.used
        self.problems: Sequence[Attempt] = ()
        self.finished: NameTree | None = None
        """What serves in its place, once nothing is left to index or to check."""
        try:
            self._load()
        except FileError as error:
            self._give_up(error)

    def lookup(self, addresses: U64, bias: int) -> tuple[U32, NameTable]:
        if not len(addresses):
            return self._inputs.symbols.functions().lookup(addresses, bias)
        link_addresses = addresses - (bias & LAST)
        return self.cover(link_addresses, is_last=False).lookup(link_addresses, 0)

    def index_only(self, link_addresses: U64) -> None:
        """Make ready for these addresses, as no others will be asked for."""
        if self.index is None and len(link_addresses):
            self.cover(link_addresses, is_last=True)
        elif self._demangles_for(link_addresses):
            with self._lock:
                index = self.index if self._covering(link_addresses) else None
                if index and not index.table.is_demangled:  # as for few addresses, or a report
                    with ExitStack() as locks:
                        locks.enter_context(self._cache.making(self._path))
                        index.table.demangle_all()
                        self._store(index, locks)

    def _demangles_for(self, link_addresses: U64 | None) -> bool:
        are_many = link_addresses is not None and len(link_addresses) >= DEMANGLED_FROM
        return are_many and self._files.settings.demangles_ahead

    @property
    def is_mapped(self) -> bool:
        """Whether its index is a mapping of the cache's file, which keeps a descriptor open."""
        view = self.index.tree.starts.base if self.index else None
        return isinstance(view, memoryview) and isinstance(view.obj, mmap.mmap)

    def cover(self, link_addresses: U64 | None, *, is_last: bool) -> NameTree:
        """Names for at least these addresses or, with None, for all."""
        if known := self._covering(link_addresses):
            return known
        with self._lock:
            if known := self._covering(link_addresses):
                return known
            try:
                with blame(self._inputs.file.path), ExitStack() as locks:
                    locks.enter_context(self._cache.making(self._path))
                    self._load()  # another process may have built it by now
                    known = self._covering(link_addresses)
                    return known or self._build(link_addresses, locks, is_last=is_last)
            except FileError as error:
                return self._give_up(error)
            finally:
                self._files.grew()

    def _covering(self, link_addresses: U64 | None) -> NameTree | None:
        index = self.index
        if self.finished or index is None:
            return self.finished
        try:
            # A process that asks only once, and for little, need not read all of a large index.
            if self._has_answered or link_addresses is None or len(link_addresses) > _FEW_ADDRESSES:
                index.check_all()
            else:
                index.check_answers(link_addresses)
        except FormatError as error:
            log.debug("no usable index: %s: %s", self._path, error)
            self.index = None
            return None
        self._has_answered = True
        names = NameTree(index.tree, index.table)
        if not index.is_complete:
            lacks_some = link_addresses is None or NONE in index.tree.lookup(link_addresses)
            return None if lacks_some else names
        if not index.unchecked:
            self.finished = names
        return names

    @property
    def _path(self) -> Path:
        return self._cache.folder / Subfolder.INDEXES / f"{self._inputs.key}.index"

    def _load(self) -> None:
        inputs, path = self._inputs, self._path
        try:
            index = read_index(path, inputs.key)
        except FileError as error:
            log.debug("no usable index: %s", error)
            return
        if self._files.settings.reads_columns and not len(index.table.details):
            return
        origin = index.origin
        is_same_file = origin.stamps and origin.stamps == inputs.stamps
        # Another copy may have been mended, or have other symbols or lines under the same id.
        if is_same_file or (origin.digest and origin.digest == inputs.digest(may_hash_large=True)):
            mark_used(path)
            self._publish(index)

    def _build(self, link_addresses: U64 | None, locks: ExitStack, *, is_last: bool) -> NameTree:
        from symbolizer.objects.indexing import Indexer

        transient_errors = TransientErrors()
        indexer = Indexer(self._inputs, self._files, demangles=self._demangles_for(link_addresses))
        is_large = sum(file.size for file in self._inputs.line_files) > _LARGE_FILES
        with _large_build if is_large else nullcontext():
            index = indexer.build(link_addresses, earlier=self.index, is_last=is_last)
        if not transient_errors.occurred:  # or its lines may be incomplete
            if link_addresses is not None:  # All are asked for only to write a file in its place.
                self._store(index, locks)
            self._publish(index)
        return NameTree(index.tree, index.table)

    def _store(self, index: Index, locks: ExitStack) -> None:
        """Takes over the locks, and frees them once the index is written."""

        def write(held: ExitStack) -> None:
            try:
                with held, self._cache.writing(self._path) as stream:
                    write_index(index, self._inputs.key, stream)
            except (OSError, FileError) as error:
                log.info("the index is not kept: %s", error)

        if index.size > self._cache.limit:
            return
        if self._files.settings.stores_meanwhile:
            Thread(target=write, args=[locks.pop_all()]).start()
        else:
            write(locks.pop_all())

    def _publish(self, index: Index) -> None:
        """Unless a split file has appeared, changed or gone since it was built."""
        origin = index.origin
        used: list[UsedFile] | None = []
        if origin.split_states:
            from symbolizer.objects.split import SplitFiles

            used = SplitFiles(self._files).unchanged(origin.split_states)
        if used is None:
            return
        told = set(self.problems)
        if news := [problem for problem in origin.problems if problem not in told]:
            more = f" (and {len(news) - 1} more)" if len(news) > 1 else ""
            log.warning("%s%s", news[0], more)
        self.used_files = self._inputs.used + used
        self.problems, self.index = origin.problems, index
        if index.is_complete and not index.unchecked:
            self.finished = NameTree(index.tree, index.table)

    def _give_up(self, error: FileError) -> NameTree:
        symbols = self._inputs.symbols.functions()
        if not is_transient(error):
            self._inputs.symbols.note_damage(error, "; only function names are given")
            self.problems, self.index, self.finished = (), None, symbols
        return symbols
