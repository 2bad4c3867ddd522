"""The module table: each Symbolizer has one, and every door gets its binaries from it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from symbolizer.errors import TransientErrors
from symbolizer.locks import ForkSafeLock
from symbolizer.model.changes import RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.objects.binary import Binary
from symbolizer.settings import Settings
from symbolizer.sources.debug_files import DebugFiles
from symbolizer.sources.recorded_names import mapped_by_hand
from symbolizer.sources.search_order import SearchOrder

if TYPE_CHECKING:  # One binary on its own needs none of these, and they are slow to import.
    from symbolizer.modules.evidence import Evidence
    from symbolizer.modules.modules import OpenModule
    from symbolizer.modules.policy import Verdict
    from symbolizer.modules.search import Search, Searches

MEMORY_LIMIT = 1 << 30
_BYTES_PER_ENTRY, _BYTES_PER_DECISION = 4 << 10, 8 << 10
"""Roughly what they take in Python's objects, beside a binary's own arrays."""

_T = TypeVar("_T")


@dataclass(eq=False, slots=True)
class _Entry:
    """One file's names. Whoever holds the lock loads them, and other threads wait for that."""

    lock: ForkSafeLock = field(default_factory=ForkSafeLock)
    binary: Binary | None = None
    last_use: int = 0
    decisions: set[Hashable] = field(default_factory=set)
    """The keys of the decisions that led here, which go when this goes."""

    @property
    def memory(self) -> int:
        own = _BYTES_PER_ENTRY + _BYTES_PER_DECISION * len(self.decisions)
        return own + (self.binary.memory if self.binary else 0)


@dataclass(eq=False, slots=True)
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
    """Keeps binaries, and the decisions that led to them, within a bound on memory.

    A failure is never kept, so a file that appears later is found. Any thread may call.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.sources = SearchOrder(settings)
        self._debug_files = DebugFiles(self.sources)
        self._entries: dict[Hashable, _Entry] = {}
        self._decisions: dict[Hashable, _Decision] = {}
        self._companions: dict[Callable[[], Any], Any] = {}
        self._clock = count()
        self._unweighed = 0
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
        search, verdict = self._decide(key, known, evidence, searches)
        is_as_before = known is not None and verdict == known.verdict
        if kept and is_as_before:
            return kept
        module = self.load(evidence.recorded, verdict, lines=lines)
        if transient.occurred or not _may_keep(search, module, evidence):
            self._decisions.pop(key, None)
        elif known and is_as_before:
            known.modules[lines] = module
        else:
            self._keep(key, search, verdict, {lines: module})
        return module

    def choose(self, evidence: "Evidence", searches: "Searches | None" = None) -> "Verdict":
        """As `open`, but it loads no names."""
        key = self._key(evidence)
        _, verdict = self._decide(key, self._current(key), evidence, searches)
        return verdict

    def load(self, recorded: RecordedFile, verdict: "Verdict", *, lines: bool) -> "OpenModule":
        from symbolizer.modules.modules import OpenModule

        return OpenModule.of_verdict(recorded, verdict, self.binary, lines=lines)

    def binary(self, file: ObjectFile, recorded_path: str) -> Binary:
        """A file's names. `recorded_path` is where its debug file is sought beside."""
        identity = file.identity
        if (entry := self._entries.get(identity)) is None:
            with self._lock:
                self._make_room(file.size)
                entry = self._entries.setdefault(identity, _Entry())
        entry.last_use = next(self._clock)
        with entry.lock:
            if entry.binary:
                return entry.binary
            binary = Binary(file, recorded_path, self._debug_files, self.settings)
            if not binary.is_provisional:
                entry.binary = binary
                self._unweighed += binary.debug_file.size if binary.debug_file else 0
            return binary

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
            for companion in self._companions.values():
                companion.close()
        self.sources.close()

    def _key(self, evidence: "Evidence") -> tuple[Any, ...]:
        """All that a search goes by. The file that `--map` gives is first."""
        recorded, system = evidence.recorded, evidence.system
        by_hand = mapped_by_hand(self.settings.maps, recorded, evidence.mappings)
        door = bool(evidence.mappings), evidence.is_path_given
        return by_hand, recorded, system.os, system.machine, system.release, door

    def _current(self, key: Hashable) -> _Decision | None:
        known = self._decisions.get(key)
        if known is None or not known.search.watch.is_unchanged():
            return None
        known.entry.last_use = next(self._clock)
        return known

    def _decide(
        self,
        key: tuple[Any, ...],
        known: _Decision | None,
        evidence: "Evidence",
        searches: "Searches | None",
    ) -> tuple["Search", "Verdict"]:
        transient = TransientErrors()
        search = known.search if known else self._search(key, evidence, searches)
        verdict = search.choose(evidence, searches)
        if transient.occurred:  # it may have passed over a better file
            search.watch.give_up()
        return search, verdict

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
        self, key: Hashable, search: "Search", verdict: "Verdict", modules: dict[bool, "OpenModule"]
    ) -> None:
        with self._lock:
            self._make_room(0)
            if verdict.file and (entry := self._entries.get(verdict.file.identity)):
                entry.decisions.add(key)
                self._decisions[key] = _Decision(search, verdict, entry, modules)

    def _make_room(self, file_size: int) -> None:
        """Binaries grow as their lines are loaded, so all are weighed now and then.

        The older of two random entries goes. If it were always the oldest, a repeated sweep over
        a little more than fits would load every binary again.
        """
        self._unweighed += file_size + _BYTES_PER_ENTRY
        if self._unweighed < MEMORY_LIMIT // 64:
            return
        self._unweighed = 0
        excess = sum(entry.memory for entry in self._entries.values()) - MEMORY_LIMIT
        if excess <= 0:
            return
        import random

        identities, chance = list(self._entries), random.Random(next(self._clock))
        while excess > 0 and identities:
            places = chance.choices(range(len(identities)), k=2)
            older = min(places, key=lambda place: self._entries[identities[place]].last_use)
            entry = self._entries.pop(identities.pop(older))
            excess -= entry.memory
            for key in entry.decisions:
                self._decisions.pop(key, None)


def _may_keep(search: "Search", module: "OpenModule", evidence: "Evidence") -> bool:
    if module.binary is None or not search.watch.is_reliable:
        return False
    # A store that gave only debug data may yet give the code, which mappings are placed by.
    return module.binary.file.has_code or not evidence.mappings
