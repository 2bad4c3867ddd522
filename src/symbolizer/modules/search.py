"""Chooses the file for a recorded one, or says why there is none. See docs/trust.md."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from symbolizer.errors import FileError
from symbolizer.locks import lazy_property
from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.profile import System
from symbolizer.model.provenance import Attempt, Candidate, Origin, Reason, Zipped
from symbolizer.model.status import Status, Trust
from symbolizer.modules import policy
from symbolizer.modules.geometry import extent_of
from symbolizer.modules.policy import Evidence, Refusal, Verdict
from symbolizer.modules.replay import Replay
from symbolizer.objects.elf import open_object
from symbolizer.settings import Settings
from symbolizer.sources.protocol import Artifact, Extent, Request
from symbolizer.sources.recorded_names import by_name, live_path, mapped_by_hand
from symbolizer.sources.search_order import SearchOrder

if TYPE_CHECKING:
    from symbolizer.modules.sieve import Sieve

MOST_ATTEMPTS = 16
"""How many refused, how many unreadable and how many empty places a module remembers."""
MOST_CANDIDATES = 20_000

_FEW = 16
_USUAL_ID_SIZES = (8, 16, 20)
_ARTIFACTS: tuple[Artifact, ...] = ("executable", "debuginfo")
_NO_FILE = (Status.MISSING_FILE, Status.WRONG_BUILD, Status.BAD_FILE)


@dataclass(frozen=True, slots=True)
class Choice:
    status: Status
    """`OK`, or why no names may come from `file`, which `strict` can withhold."""
    file: ObjectFile | None = None
    trust: Trust | None = None
    tried: Sequence[Attempt] = ()
    """The attempt that best explains the status or the trust comes first."""
    moved_by: int = 0
    """How much further into the file that ran the code lay."""
    zip_path: Path | None = None
    """Set if `file` is a copy of a library in a zip file."""


class Searches:
    """Those of one run, so that each recorded file is sought once, however often it is needed."""

    def __init__(self, settings: Settings, sources: SearchOrder) -> None:
        self._settings, self._sources = settings, sources
        self._begun: dict[tuple[RecordedFile, Path | None], _Search] = {}
        self._by_extent: dict[Extent, list[Path] | Sieve] = {}

    def choose(self, evidence: Evidence) -> Choice:
        """Never raises for a file that is missing or bad."""
        recorded = evidence.recorded
        key = recorded, mapped_by_hand(self._settings.maps, recorded, evidence.mappings)
        if key not in self._begun:
            self._begun[key] = _Search(self._sources, self._sieved, *key, evidence.system)
        choice = self._begun[key].choose(evidence)
        if choice.trust is Trust.ASSUMED and self._settings.strict and not evidence.is_provisional:
            assumed, *rest = choice.tried
            withheld = assumed._replace(reason=Reason.WITHHELD)
            return replace(choice, status=Status.WRONG_BUILD, tried=[withheld, *rest])
        return choice

    def _sieved(self, evidence: Evidence) -> Iterator[Path]:
        """The searched binaries that have the extent of a mapping, and that could be proven."""
        for extent in dict.fromkeys(map(extent_of, evidence.mappings)):
            if extent not in self._by_extent:
                paths = list(islice(self._sources.by_extent([extent]), MOST_CANDIDATES))
                self._by_extent[extent] = paths if len(paths) <= _FEW else _sieve(paths, extent)
            if isinstance(found := self._by_extent[extent], list):
                yield from found
            else:
                yield from found.passing(*evidence.file_offsets())


def _sieve(paths: list[Path], extent: Extent) -> "Sieve":
    from symbolizer.modules.sieve import Sieve

    return Sieve(paths, extent)


@dataclass
class _Attempts:
    """What came of the candidates that were not taken."""

    refused: list[Attempt] = field(default_factory=list)
    unreadable: list[Attempt] = field(default_factory=list)
    absent: list[Attempt] = field(default_factory=list)

    @contextmanager
    def trying(self, path: Path) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.refused.append(refusal.attempt_at(path))
        except FileError as error:
            if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
                self.absent.append(Attempt(str(path), reason=Reason.NO_SUCH_FILE))
            else:
                self.unreadable.append(Attempt(str(path), error.cause))

    def copy(self) -> "_Attempts":
        return _Attempts(self.refused.copy(), self.unreadable.copy(), self.absent.copy())

    @property
    def status(self) -> Status:
        if self.refused:
            return Status.WRONG_BUILD
        return Status.BAD_FILE if self.unreadable else Status.MISSING_FILE

    def listed(self) -> list[Attempt]:
        lists = self.refused, self.unreadable, self.absent
        return [attempt for one in lists for attempt in list(dict.fromkeys(one))[:MOST_ATTEMPTS]]


class _Search:
    """The order of search for one recorded file. Each candidate is sought and opened once."""

    def __init__(
        self,
        sources: SearchOrder,
        by_extent: Callable[[Evidence], Iterable[Path]],
        recorded: RecordedFile,
        by_hand: Path | None,
        system: System,
    ) -> None:
        self._sources, self._recorded, self._system = sources, recorded, system
        self._by_extent, self._by_hand = by_extent, by_hand
        self._replay = Replay(None if by_hand else sources.verdict_on(recorded))
        self._opened: dict[Path, ObjectFile | FileError] = {}
        ids = recorded.possible_ids
        self._likely_ids = [i for i in ids if len(i) in _USUAL_ID_SIZES] or list(ids[-1:])

    def choose(self, evidence: Evidence) -> Choice:
        attempts = _Attempts()
        if verdict := self._best(self._replay.chosen_without_id(), evidence, attempts):
            return _accepted(verdict, attempts)
        if not self._likely_ids:
            return self._without_id(self._all_named, evidence, attempts)
        file, earlier = self._with_id
        attempts = earlier.copy()
        if file is None:
            return self._failed(attempts)
        with attempts.trying(file.path):
            moved_by, as_here = policy.check_layout(file, evidence)
            is_vouched_for = self._by_hand or self._replay.binary
            at_path = None if is_vouched_for else self._sources.root.at(live_path(self._recorded))
            policy.check_late_build_id(
                file, as_here, at_path, partial(self._is_sole_namesake, file)
            )
            return Choice(Status.OK, file, Trust.BUILD_ID, attempts.listed(), moved_by)
        if self._by_hand:
            return self._failed(attempts)
        doubted = [candidate._replace(needs_proof=True) for candidate in self._all_named]
        return self._without_id(doubted, evidence, attempts)

    def _is_sole_namesake(self, file: ObjectFile) -> bool:
        """Whether the user passed it under the recorded name, and no other build beside it."""
        passed = [one.path for one in self._all_named if one.origin is not Origin.HOST]
        if file.path not in passed or file.path == Path(live_path(self._recorded)):
            return False
        for path in passed:
            with suppress(FileError):
                if self._open(path).build_id != file.build_id:
                    return False
        return True

    def _named(self) -> Iterator[Candidate]:
        if self._by_hand:
            yield Candidate(self._by_hand, Origin.BY_HAND)
        else:
            archived = self._replay.allows_archives
            found = by_name(self._sources, self._recorded, self._system, archived=archived)
            yield from self._replay.with_its_binary(found)

    @lazy_property
    def _all_named(self) -> list[Candidate]:
        """Each path once, by the most exact way in which it was named."""
        best: dict[Path, Candidate] = {}
        for candidate in islice(self._named(), MOST_CANDIDATES):
            if candidate.origin >= best.get(candidate.path, candidate).origin:
                best[candidate.path] = candidate
        return list(best.values())

    @lazy_property
    def _with_id(self) -> tuple[ObjectFile | None, _Attempts]:
        """A file with the recorded id: one that has the code, or else only the debug data."""
        archived, recorded = self._replay.allows_archives, live_path(self._recorded)
        by_id = (
            path
            for artifact in _ARTIFACTS
            for build_id in (() if self._by_hand else self._likely_ids)
            for path in self._sources.by_build_id(
                build_id, artifact, archived=archived, recorded=recorded
            )
        )
        attempts, debug_only = _Attempts(), None
        for path in chain((candidate.path for candidate in self._named()), by_id):
            with attempts.trying(path):
                policy.check_build_id(file := self._open(path), self._recorded)
                if file.has_code or path == self._replay.binary:
                    return file, attempts
                debug_only = debug_only or file
        return debug_only, attempts

    def _without_id(
        self, named: Sequence[Candidate], evidence: Evidence, attempts: _Attempts
    ) -> Choice:
        verdict = self._best(named, evidence, attempts)
        if not (verdict or self._by_hand):
            verdict = self._best(self._from_stores, evidence, attempts)
        if not verdict and evidence.may_prove and not self._by_hand:
            verdict = self._best(self._renamed(evidence), evidence, attempts, is_quiet=True)
        return _accepted(verdict, attempts) if verdict else self._failed(attempts)

    @lazy_property
    def _from_stores(self) -> list[Candidate]:
        if self._likely_ids or not (path := live_path(self._recorded)):
            return []
        found = self._sources.by_request(Request(None, path, wants_debug=False))
        return [Candidate(one, Origin.PASSED) for one in found]

    def _renamed(self, evidence: Evidence) -> list[Candidate]:
        """The binaries in the search paths that may fit, whatever they are called."""
        paths: Iterable[Path] = ()
        if evidence.has_exact_extents or self._recorded.kind is Kind.ANONYMOUS:
            paths = self._by_extent(evidence)
        elif not live_path(self._recorded):
            paths = self._sources.by_extent(None)
        distinct = dict.fromkeys(islice(paths, MOST_CANDIDATES))
        return [Candidate(path, Origin.NAMESAKE, needs_proof=True) for path in distinct]

    def _best(
        self,
        candidates: Iterable[Candidate],
        evidence: Evidence,
        attempts: _Attempts,
        *,
        is_quiet: bool = False,
    ) -> Verdict | None:
        """The likeliest candidate, unless another build is as likely."""
        verdicts, noted = [], _Attempts() if is_quiet else attempts
        for candidate in candidates:
            with noted.trying(candidate.path):
                verdicts.append(self._judge(candidate, evidence))
        if not verdicts:
            return None
        best = max(verdicts, key=lambda verdict: verdict.rank)
        for other in verdicts:
            if other.rank == best.rank and not policy.is_same_build(best.file, other.file):
                detail = f"{other.file.path} is another build, and fits as well"
                attempts.refused.insert(0, Attempt(str(best.file.path), detail, Reason.UNPROVEN))
                return None
        return best

    def _judge(self, candidate: Candidate, evidence: Evidence) -> Verdict:
        offset = evidence.mappings[0].offset_in_zip if evidence.mappings else 0
        if not (offset and (member := self._sources.zip_member(candidate.path, offset))):
            return policy.judge(self._open(candidate.path), candidate, evidence)
        library = self._open(member.path)
        verdict = policy.judge(library, candidate, evidence.moved_back(member.offset))
        return verdict._replace(
            reason=f"{member.name} of {candidate.path}; {verdict.reason}",
            zipped=Zipped(candidate.path, member.offset),
        )

    def _open(self, path: Path) -> ObjectFile:
        if path not in self._opened:
            try:
                self._opened[path] = open_object(path).placed(self._system.os)
            except FileError as error:
                self._opened[path] = error
        if isinstance(outcome := self._opened[path], FileError):
            raise outcome
        return outcome

    def _failed(self, attempts: _Attempts) -> Choice:
        status = attempts.status
        if (missing := self._replay.missing) in _NO_FILE:
            status, outcome = Status(missing), f"it was {missing} when the archive was made"
            attempts.refused.insert(0, Attempt(self._recorded.path, outcome))
        if not self._by_hand:
            attempts.absent += self._sources.misses(self._likely_ids)
        return Choice(status, tried=attempts.listed())


def _accepted(verdict: Verdict, attempts: _Attempts) -> Choice:
    reason = Reason.ASSUMED if verdict.trust is Trust.ASSUMED else Reason.ACCEPTED
    attempt = Attempt(str(verdict.file.path), verdict.reason, reason)
    zip_path, offset = verdict.zipped or (None, 0)
    tried = [attempt, *attempts.listed()]
    return Choice(Status.OK, verdict.file, verdict.trust, tried, offset, zip_path)
