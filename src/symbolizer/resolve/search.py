"""Chooses the file for a recorded mapping, or says why there is none. See docs/trust.md."""

import filecmp
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U32, U64, Mask
from symbolizer.elf.file import ElfFile
from symbolizer.elf.relocatable import placed
from symbolizer.errors import FileError
from symbolizer.model.changes import Kind, Mapping, RecordedFile
from symbolizer.model.profile import System
from symbolizer.model.provenance import Attempt
from symbolizer.model.status import Status, Trust
from symbolizer.settings import Settings
from symbolizer.sources.recorded_names import by_name, live_path, mapped_by_hand
from symbolizer.sources.search_order import Artifact, Candidate, Origin, SearchOrder
from symbolizer.trust import policy as evidence
from symbolizer.trust.policy import FEWEST_HITS, FEWEST_MISSES, CallSites, Fit, PathHistory

MOST_ATTEMPTS = 16
"""How many refused, how many unreadable and how many empty places a module remembers."""
MOST_CANDIDATES = 20_000

_USUAL_ID_SIZES = (8, 16, 20)
_SPOT_CHECK = 24
_ARTIFACTS: tuple[Artifact, ...] = ("executable", "debuginfo")


@dataclass(frozen=True, eq=False)
class Wanted:
    """All that a recording knows of one file."""

    recorded: RecordedFile
    mappings: Sequence[Mapping] = ()
    """Those that hold sampled addresses. None are given where the file is needed to place it."""
    return_addresses: U64 = field(default_factory=lambda: np.empty(0, np.uint64))
    """Run-time addresses, as recorded, that callers in this file were to return to."""
    return_mappings: U32 = field(default_factory=lambda: np.empty(0, np.uint32))
    """Each one's place in `mappings`."""
    system: System = field(default_factory=System)
    is_firm: Callable[[], Mask] | None = None
    """Which return addresses `chains.reliable_callers` vouches for, asked only in doubt; None for all."""
    is_provisional: bool = False
    """The file is needed to find its return addresses, and will be asked for again with them."""


@dataclass(frozen=True)
class Located:
    status: Status
    """`OK`, or why no names may come from `file`, which `strict` can withhold."""
    file: ElfFile | None = None
    trust: Trust | None = None
    tried: Sequence[Attempt] = ()
    """The attempt that best explains the status or the trust comes first."""


class Locator:
    def __init__(self, settings: Settings, places: SearchOrder) -> None:
        self._settings, self._places = settings, places

    def locate(self, wanted: Wanted) -> Located:
        """Never raises for a file that is missing or bad."""
        return _Search(self._settings, self._places, wanted).run()


class _Accepted(NamedTuple):
    file: ElfFile
    origin: Origin
    sites: CallSites

    @property
    def is_proven(self) -> bool:
        return self.sites.fit is Fit.GOOD

    @property
    def rank(self) -> tuple[bool, bool, Origin]:
        return self.is_proven, self.file.has_code, self.origin


class _Refusal(Exception):
    """Why a readable file is not the one that ran."""


class _Search:
    def __init__(self, settings: Settings, places: SearchOrder, wanted: Wanted) -> None:
        self._places, self._wanted = places, wanted
        self._strict = settings.strict and not wanted.is_provisional
        self._recorded, self._system = wanted.recorded, wanted.system
        self._refused: list[Attempt] = []
        self._unreadable: list[Attempt] = []
        self._absent: list[Attempt] = []
        self._mapped = mapped_by_hand(settings.maps, wanted.recorded, wanted.mappings)
        archived = None if self._mapped else places.archived(wanted.recorded)
        self._verdict = archived[0] if archived else None
        self._archived = archived[1] if archived else None
        # An archive may hold another file of this name or id, which was refused for this module.
        self._may_use_archives = self._verdict is None
        self._ids = ids = wanted.recorded.possible_ids
        self._likely_ids = [i for i in ids if len(i) in _USUAL_ID_SIZES] or list(ids[-1:])

    def run(self) -> Located:
        if self._archived and self._verdict and self._verdict.trust is not Trust.BUILD_ID:
            chosen = self._best([Candidate(self._archived, Origin.CHOSEN)], needs_proof=False)
            if chosen:
                return self._taken(chosen)
        if not self._ids:
            return self._without_id(needs_proof=False)
        if (file := self._with_id()) is None:
            return self._failed()
        with self._trying(file.path):
            self._check_table_id(file)
            return Located(Status.OK, file, Trust.BUILD_ID, self._tried())
        return self._failed() if self._mapped else self._without_id(needs_proof=True)

    def _named(self) -> Iterator[Candidate]:
        if chosen := self._mapped or self._archived:
            yield Candidate(chosen, Origin.CHOSEN)
        if not self._mapped:
            archived = self._may_use_archives
            yield from by_name(self._places, self._recorded, self._system, archived=archived)

    def _with_id(self) -> ElfFile | None:
        """A file with the recorded id: one that has the code, or else only the debug data."""
        by_id = (
            path
            for artifact in _ARTIFACTS
            for build_id in (() if self._mapped else self._likely_ids)
            for path in self._places.by_build_id(
                build_id, artifact, archived=self._may_use_archives
            )
        )
        debug_only, seen = None, set()
        for path in chain((candidate.path for candidate in self._named()), by_id):
            if path in seen:
                continue
            seen.add(path)
            with self._trying(path):
                file = self._open(path)
                if file.build_id not in self._ids:
                    own = (
                        f"is build {file.build_id.hex()[:8]}"
                        if file.build_id
                        else "has no build-id"
                    )
                    raise _Refusal(f"it {own}, but {self._ids[0].hex()[:8]} was recorded")
                if file.has_code or path == self._archived:
                    return file
                debug_only = debug_only or file
        return debug_only

    def _check_table_id(self, file: ElfFile) -> None:
        """perf reads the ids of its table from each path as the recording ends.

        By then another file may lie there, and a container's path leads to the host's file.
        """
        if not evidence.is_from_kernel(self._recorded):
            return
        reason = "perf took its build-id by path when the recording ended, but"
        doubt = None if self._mapped or self._archived else self._stand_in(file)
        # Without a doubt, only a file that most sites contradict is refused, so a few can clear it.
        step = len(self._wanted.return_addresses) // _SPOT_CHECK + 1
        if not doubt and step > 1 and self._call_sites(file, step).fit is Fit.GOOD:
            return
        sites = self._call_sites(file)
        if sites.fit is Fit.NONE:
            raise _Refusal(f"{reason} only {sites}")
        if doubt and sites.fit is not Fit.GOOD:
            raise _Refusal(f"{reason} {doubt}")

    def _stand_in(self, file: ElfFile) -> str | None:
        """Why the recorded id may be that of this host's file, which is not the one that ran."""
        host = self._places.on_machine(live_path(self._recorded))
        past = self._past(host)
        with suppress(FileError):
            if past.is_stand_in and ElfFile.open(host.path).build_id == file.build_id:
                return past.change
        return None

    def _without_id(self, *, needs_proof: bool) -> Located:
        chosen = self._best(self._named(), needs_proof=needs_proof)
        may_be_proven = (
            self._wanted.is_provisional or len(self._wanted.return_addresses) >= FEWEST_HITS
        )
        if may_be_proven and not (chosen or self._mapped):
            chosen = self._best(self._strangers(), needs_proof=True, quiet=True)
        return self._taken(chosen) if chosen else self._failed()

    def _strangers(self) -> Iterator[Candidate]:
        """The binaries in the search paths that may fit, whatever they are called."""
        paths: Iterable[Path] = ()
        if evidence.is_from_kernel(self._recorded) or self._recorded.kind is Kind.ANONYMOUS:
            paths = self._places.binaries(set(map(evidence.extent_of, self._wanted.mappings)))
        elif not live_path(self._recorded):
            paths = self._places.binaries(None)
        return (Candidate(path, Origin.NAMESAKE) for path in paths)

    def _best(
        self, candidates: Iterable[Candidate], *, needs_proof: bool, quiet: bool = False
    ) -> _Accepted | None:
        """The likeliest candidate, unless another build is as likely. `quiet` notes no refusal."""
        origins: dict[Path, Origin] = {}
        for path, origin in islice(candidates, MOST_CANDIDATES):
            origins[path] = max(origin, origins.get(path, origin))
        accepted = []
        for path, origin in origins.items():
            with suppress(_Refusal, FileError) if quiet else self._trying(path):
                accepted.append(self._judge(Candidate(path, origin), needs_proof))
        if not accepted:
            return None
        best = max(accepted, key=lambda one: one.rank)
        for other in accepted:
            if other.rank == best.rank and not _is_same_build(best.file, other.file):
                outcome = f"refused: {other.file.path} is another build, and fits as well"
                self._refused.insert(0, Attempt(str(best.file.path), outcome))
                return None
        return best

    def _judge(self, candidate: Candidate, needs_proof: bool) -> _Accepted:
        file, mappings = self._open(candidate.path), self._wanted.mappings
        past = self._past(candidate)
        origin = Origin.ORIGINAL if past.is_original else candidate.origin
        if not evidence.is_for_machine(file, self._system):
            raise _Refusal(f"it is for another machine than {self._system.machine}")
        # A process may have split its mappings, so a file that is vouched for need only overlap.
        is_vouched_for = origin in (Origin.ORIGINAL, Origin.CHOSEN)
        is_exact = evidence.is_from_kernel(self._recorded) and not is_vouched_for
        if not evidence.shows_code(file, mappings) or (
            is_exact and not evidence.has_extent(file, mappings)
        ):
            raise _Refusal("its code segment has another place or size than the recorded mapping")
        sites = self._call_sites(file)
        if sites.fit is not Fit.GOOD:
            # Where an archive was made, this was not found; here it is likely another machine's.
            is_late_find = origin is Origin.HOST and self._verdict is not None
            self._check_unproven(file, sites, past, needs_proof or is_late_find)
        return _Accepted(file, origin, sites)

    def _check_unproven(
        self, file: ElfFile, sites: CallSites, past: PathHistory, needs_proof: bool
    ) -> None:
        was_assumed = bool(
            self._verdict and self._verdict.trust is Trust.ASSUMED and file.path == self._archived
        )
        is_insisted_on = bool(self._mapped) and sites.score.last_misses < FEWEST_MISSES
        is_vouched_for = past.is_original or was_assumed or is_insisted_on
        if sites.fit is Fit.NONE or (sites.fit is Fit.POOR and not is_vouched_for):
            raise _Refusal(f"only {sites}")
        # FreeBSD runs Linux programs from /compat. A bare address space does not say what it is.
        system = evidence.system_of(file) if self._system.recorded_at is not None else None
        if system not in (None, self._system.os) and not self._recorded.path.startswith("/compat/"):
            raise _Refusal(f"it is a {system} file, and the recording is from {self._system.os}")
        if self._wanted.is_provisional:
            return
        if past.change:
            raise _Refusal(f"{past.change}, and {sites}")
        if needs_proof:
            raise _Refusal(f"nothing shows that it is the file that ran, as {sites}")

    def _past(self, candidate: Candidate) -> PathHistory:
        """The times of a file that the user passed say nothing: it may be a fresh copy."""
        if candidate.origin is Origin.HOST:
            return PathHistory.of(candidate.path, self._recorded, self._system)
        if candidate.path == Path(self._recorded.path):
            return PathHistory(
                PathHistory.of(candidate.path, self._recorded, self._system).is_original
            )
        return PathHistory()

    def _open(self, path: Path) -> ElfFile:
        return placed(ElfFile.open(path), self._system.os)

    def _call_sites(self, file: ElfFile, step: int = 1) -> CallSites:
        wanted = self._wanted
        returns = wanted.return_addresses[::step], wanted.return_mappings[::step]
        return CallSites.of(file, wanted.mappings, *returns, wanted.is_firm if step == 1 else None)

    @contextmanager
    def _trying(self, path: Path) -> Iterator[None]:
        try:
            yield
        except _Refusal as refusal:
            self._refused.append(Attempt(str(path), f"refused: {refusal}"))
        except FileError as error:
            is_absent = isinstance(error.__cause__, FileNotFoundError | NotADirectoryError)
            (self._absent if is_absent else self._unreadable).append(
                Attempt(str(path), "no such file" if is_absent else error.cause)
            )

    def _tried(self, *others: Attempt) -> list[Attempt]:
        lists = self._refused, self._unreadable, [*self._absent, *others]
        return [attempt for one in lists for attempt in list(dict.fromkeys(one))[:MOST_ATTEMPTS]]

    def _taken(self, chosen: _Accepted) -> Located:
        if chosen.is_proven:
            trust, status, outcome = Trust.CALL_SITES, Status.OK, "accepted"
        elif self._strict:
            trust, status, outcome = Trust.ASSUMED, Status.WRONG_BUILD, "withheld as unverified"
        else:
            trust, status, outcome = Trust.ASSUMED, Status.OK, "assumed"
        attempt = Attempt(str(chosen.file.path), f"{outcome}: {chosen.sites}")
        return Located(status, chosen.file, trust, [attempt, *self._tried()])

    def _failed(self) -> Located:
        status = Status.WRONG_BUILD if self._refused else Status.MISSING_FILE
        status = Status.BAD_FILE if self._unreadable and not self._refused else status
        if self._verdict and self._verdict.missing in (
            Status.MISSING_FILE,
            Status.WRONG_BUILD,
            Status.BAD_FILE,
        ):
            status = Status(self._verdict.missing)
            outcome = f"it was {status} when the archive was made"
            self._refused.insert(0, Attempt(self._recorded.path, outcome))
        misses = [] if self._mapped else self._places.misses(self._likely_ids)
        return Located(status, tried=self._tried(*misses))


def _is_same_build(one: ElfFile, other: ElfFile) -> bool:
    if one.build_id or other.build_id:
        return one.build_id == other.build_id
    with suppress(OSError):
        return filecmp.cmp(one.path, other.path, shallow=False)
    return False
