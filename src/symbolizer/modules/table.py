"""The module table: each Symbolizer has one, and every door gets its binaries from it."""

import resource
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from symbolizer.errors import TransientErrors
from symbolizer.locks import ForkSafeLock
from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.native.buffers import trim_heap
from symbolizer.objects import open_binary
from symbolizer.objects.binary import Binary, KnownFile
from symbolizer.settings import Settings
from symbolizer.sources.debug_files import DebugFiles
from symbolizer.sources.recorded_names import mapped_by_hand
from symbolizer.sources.search_order import SearchOrder
from symbolizer.threads import thread_pool

if TYPE_CHECKING:  # One binary on its own needs none of these, and they are slow to import.
    from symbolizer.modules.evidence import Evidence
    from symbolizer.modules.modules import OpenModule
    from symbolizer.modules.policy import Verdict
    from symbolizer.modules.search import Search, Searches

_SHARE_FOR_NAMES = 3 / 4
"""Of the limit. The rest goes to the gaps that the allocator leaves between them."""
_SIDE_BY_SIDE = 16
"""How many files are sought at once where stores or servers are asked."""
_WORTH_TRIMMING = 1 << 24
_BYTES_PER_ENTRY, _BYTES_PER_DECISION = 4 << 10, 8 << 10
"""Roughly what they take in Python's objects, beside a binary's own arrays."""

_T = TypeVar("_T")


@dataclass(eq=False, repr=False, slots=True)
class _Entry:
    """One file's names. Whoever holds the lock loads them, and other threads wait for that."""

    lock: ForkSafeLock = field(default_factory=ForkSafeLock)
    binary: Binary | None = None
    last_use: int = 0
    decisions: set[Hashable] = field(default_factory=set)
    """The keys of the decisions that led here, which go when this goes."""
    ids: set[bytes] = field(default_factory=set)
    """Its file's build-id, and those by which it was recorded."""
    memory: int = 0
    descriptors: int = 0
    """These two are as it was last weighed."""


@dataclass(eq=False, repr=False, slots=True)
class _Decision:
    """A search that found a file. It serves again until a place that it looked in changes."""

    search: "Search"
    verdict: "Verdict"
    entry: _Entry
    modules: dict[bool, "OpenModule"]
    """With lines, and without."""

    def module(self, lines: bool) -> "OpenModule | None":
        """None too if the index of lines has been finished since, and is now a quicker source."""
        module = self.modules.get(lines)
        if lines and module and module.binary:
            return module if module.source is module.binary.source(lines=True) else None
        return module


class ModuleTable:
    """Keeps binaries, and the decisions that led to them, within bounds on memory and descriptors.

    A failure is never kept, so a file that appears later is found. Any thread may call.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.sources = SearchOrder(settings)
        self._entries: dict[Hashable, _Entry] = {}
        self._decisions: dict[Hashable, _Decision] = {}
        self._companions: dict[Callable[[], Any], Any] = {}
        self._clock = count()
        self._memory = self._descriptors = self._untrimmed = 0
        self._lock = ForkSafeLock()

    def open(
        self, evidence: "Evidence", searches: "Searches | None" = None, *, lines: bool
    ) -> "OpenModule":
        """Seek, judge and load a recorded file. Never raises for one that is missing or bad."""
        key = self._key(evidence)
        known = self._current(key)
        kept = known.module(lines) if known else None
        if kept and not evidence.mappings:  # and so there is nothing new to judge it by
            return kept
        transient = TransientErrors()
        search = known.search if known else self._search(key, evidence, searches)
        verdict = search.choose(evidence, searches, transient)
        is_as_before = known is not None and verdict == known.verdict
        if kept and is_as_before:
            return kept
        module = self.load(evidence.recorded, verdict, lines=lines)
        # A store that gave only debug data may yet give the code.
        is_final = module.binary and (module.binary.file.has_code or not _needs_code(evidence))
        if transient.occurred or not (is_final and search.watch.is_reliable):
            self._decisions.pop(key, None)
        elif known and is_as_before:
            known.modules[lines] = module
        else:
            self._keep(key, search, verdict, module, lines)
        return module

    def open_each(
        self, open: Callable[["Evidence"], _T], evidences: Sequence["Evidence"]
    ) -> Iterator[_T]:
        """`open` each, in order. Those that may have to wait for a store do so side by side."""
        waiting = []
        if self.settings.sources or self.settings.debuginfod:
            files = (one for one in evidences if one.recorded.kind is Kind.FILE)
            waiting = [one for one in files if self._key(one) not in self._decisions]
        if len(waiting) < 2:
            yield from map(open, evidences)
            return
        pool = thread_pool(_SIDE_BY_SIDE)
        try:
            begun = {one: pool.submit(open, one) for one in waiting}
            for one in evidences:
                yield begun[one].result() if one in begun else open(one)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def choose(self, evidence: "Evidence", searches: "Searches | None" = None) -> "Verdict":
        """As `open`, but it loads no names."""
        key, transient = self._key(evidence), TransientErrors()
        known = self._current(key)
        search = known.search if known else self._search(key, evidence, searches)
        return search.choose(evidence, searches, transient)

    def load(self, recorded: RecordedFile, verdict: "Verdict", *, lines: bool) -> "OpenModule":
        from symbolizer.modules.modules import OpenModule

        ids = () if recorded.padded_id else recorded.possible_ids
        return OpenModule.of_verdict(recorded, verdict, partial(self.binary, ids=ids), lines=lines)

    def binary(self, file: ObjectFile, recorded_path: str, ids: Sequence[bytes] = ()) -> Binary:
        """A file's names. Its debug file is sought beside `recorded_path`, and by `ids` too."""
        identity = file.identity
        if (entry := self._entries.get(identity)) is None:
            with self._lock:
                entry = self._entries.setdefault(identity, _Entry())
        entry.last_use = next(self._clock)
        with entry.lock:
            entry.ids.update(ids)
            if entry.binary:
                return entry.binary
            grew = partial(_weigh, weakref.ref(self), identity)
            try:
                entry.ids.update(filter(None, [file.build_id]))
                finder = DebugFiles(self.sources, ids)
                binary = open_binary(KnownFile(file, recorded_path), finder, self.settings, grew)
                if not binary.is_provisional:
                    entry.binary = binary
                return binary
            finally:
                grew()

    def forget(self, build_id: bytes) -> None:
        """Drop this build's binaries, and all that the sources remember under any of its ids."""
        with self._lock:
            entries = self._entries.items()
            found = {identity: entry.ids for identity, entry in entries if build_id in entry.ids}
            self.sources.forget({build_id}.union(*found.values()))
            for identity in found:
                self._drop(identity)

    def companion(self, make: Callable[[], _T]) -> _T:
        """The one object that `make` makes for this table, such as the kernel's symbols."""
        with self._lock:
            if make not in self._companions:
                self._companions[make] = make()
            companion: _T = self._companions[make]
            return companion

    def close(self) -> None:
        with self._lock:
            self._entries, self._decisions = {}, {}
            self._memory = self._descriptors = 0
            for companion in self._companions.values():
                companion.close()
        self.sources.close()

    def _key(self, evidence: "Evidence") -> tuple[Any, ...]:
        """All that a search goes by. The file that `--map` gives is first."""
        recorded, system = evidence.recorded, evidence.system
        by_hand = mapped_by_hand(self.settings.maps, recorded, evidence.mappings)
        door = bool(evidence.mappings), _needs_code(evidence), evidence.is_path_given
        return by_hand, recorded, system.os, system.machine, system.release, door

    def _current(self, key: Hashable) -> _Decision | None:
        known = self._decisions.get(key)
        if known is None or not known.search.watch.is_unchanged():
            return None
        known.entry.last_use = next(self._clock)
        return known

    def _search(
        self, key: tuple[Any, ...], evidence: "Evidence", searches: "Searches | None"
    ) -> "Search":
        from symbolizer.modules.search import Search

        begun, (by_hand, recorded) = searches.begun if searches else {}, key[:2]
        if (by_hand, recorded) not in begun:
            search = Search(self.settings, self.sources, recorded, by_hand, evidence.system)
            begun[by_hand, recorded] = search
        return begun[by_hand, recorded]

    def _keep(
        self, key: Hashable, search: "Search", verdict: "Verdict", module: "OpenModule", lines: bool
    ) -> None:
        assert verdict.file
        with self._lock:
            entry = self._entries.get(verdict.file.identity)
            if entry and module.binary is entry.binary:
                entry.decisions.add(key)
                self._decisions[key] = _Decision(search, verdict, entry, {lines: module})
        self.weigh(verdict.file.identity)

    def weigh(self, identity: Hashable) -> None:
        """Take note of what an entry holds now, and make room for that."""
        with self._lock:
            if (entry := self._entries.get(identity)) is None:
                return
            memory, descriptors = _BYTES_PER_ENTRY + _BYTES_PER_DECISION * len(entry.decisions), 0
            if entry.binary:
                memory, descriptors = memory + entry.binary.memory, entry.binary.descriptors
            self._untrimmed += abs(memory - entry.memory)
            self._memory += memory - entry.memory
            self._descriptors += descriptors - entry.descriptors
            entry.memory, entry.descriptors = memory, descriptors
            self._make_room()
            if should_trim := self._untrimmed > _WORTH_TRIMMING:
                self._untrimmed = 0
        if should_trim:
            trim_heap(from_now_on=self._memory > self.settings.memory_limit // 4)

    def _make_room(self) -> None:
        most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
        while self._entries and self._memory > _SHARE_FOR_NAMES * self.settings.memory_limit:
            self._drop_one_of(list(self._entries))
        while 0 <= most_descriptors < self._descriptors:
            self._drop_one_of([key for key, entry in self._entries.items() if entry.descriptors])

    def _drop_one_of(self, identities: Sequence[Hashable]) -> None:
        """The older of two random ones goes. If it were always the oldest, a repeated sweep over
        a little more than fits would load every binary again.
        """
        import random

        pair = random.Random(next(self._clock)).choices(identities, k=2)
        self._drop(min(pair, key=lambda identity: self._entries[identity].last_use))

    def _drop(self, identity: Hashable) -> None:
        entry = self._entries.pop(identity)
        self._memory -= entry.memory
        self._descriptors -= entry.descriptors
        for key in entry.decisions:
            self._decisions.pop(key, None)


def _weigh(table: "weakref.ref[ModuleTable]", identity: Hashable) -> None:
    """A binary must not keep its table alive."""
    if living := table():
        living.weigh(identity)


def _needs_code(evidence: "Evidence") -> bool:
    """A mapping is placed by its file's code, unless its bias is known."""
    return any(mapping.bias is None for mapping in evidence.mappings)
