"""Seeks the candidates for a recorded file in order, and keeps the best that the gate lets pass."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from symbolizer.columns.arrays import U8, U64, Mask
from symbolizer.columns.ids import ascending
from symbolizer.errors import FileError, TransientErrors
from symbolizer.files import FileWatch
from symbolizer.locks import lazy_property
from symbolizer.model.build_ids import USUAL_SIZES
from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.profile import System
from symbolizer.model.provenance import Attempt, Candidate, Origin, Reason
from symbolizer.model.status import PROVEN, Status, Trust
from symbolizer.modules import policy
from symbolizer.modules.call_sites import FEWEST_HITS, follows_call
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.geometry import extent_of
from symbolizer.modules.instructions import BITNESS, CLEAR_STARTS, Byte, can_decode, classify
from symbolizer.modules.policy import Verdict
from symbolizer.objects import open_object
from symbolizer.objects.file_ids import has_id
from symbolizer.settings import Settings
from symbolizer.sources.binary_keys import PAGE_SIZES
from symbolizer.sources.machine import inside
from symbolizer.sources.protocol import ArchivedVerdict, Artifact, Extent, Request
from symbolizer.sources.recorded_names import by_name, live_path
from symbolizer.sources.search_order import SearchOrder

MOST_ATTEMPTS = 16
"""How many refused, how many unreadable and how many empty places a module remembers."""
MOST_CANDIDATES = 20_000

_FEW_TO_SIEVE, _MOST_SIEVED_BYTES = 16, 128 << 20
_ARTIFACTS: tuple[Artifact, ...] = ("executable", "debuginfo")
_FAILURES = (Status.WRONG_BUILD, Status.BAD_FILE, Status.MISSING_FILE)
"""A search that fails has the first of these that any candidate had."""
_NOT_ARCHIVED = ArchivedVerdict(None, None, None)


class Searches:
    """What the searches of one call share, so that it seeks no file twice."""

    def __init__(self) -> None:
        self.begun: dict[object, Search] = {}
        self.sieves: dict[Extent, Sieve] = {}


class Search:
    """For one recorded file. Each candidate is sought and opened once, and judged in each call.

    With an archive of the recording, it ends as it did where the archive was made.
    """

    def __init__(
        self,
        settings: Settings,
        sources: SearchOrder,
        recorded: RecordedFile,
        by_hand: Path | None,
        system: System,
    ) -> None:
        self._sources, self._recorded, self._system = sources, recorded, system
        self._settings, self._by_hand, self._path = settings, by_hand, live_path(recorded)
        self._archived = (None if by_hand else sources.verdict_on(recorded)) or _NOT_ARCHIVED
        # An archive may hold another file of this name or id, which was refused for this one.
        self._asks_archives = self._archived is _NOT_ARCHIVED
        self._opened: dict[Path, ObjectFile | Verdict] = {}
        ids = self._likely_ids = recorded.possible_ids
        if recorded.padded_id:
            self._likely_ids = tuple(one for one in ids if len(one) in USUAL_SIZES) or ids[-1:]
        self.watch = FileWatch()
        """The places that were looked in. While none changes, a new search would find the same."""
        for root in (*settings.search, settings.sysroot):
            if root and self._path:
                self._watch_under(root)

    def choose(
        self, evidence: Evidence, shared: Searches | None, transient: TransientErrors
    ) -> Verdict:
        """Never raises for a file that is missing or bad."""
        failures: list[Verdict] = []
        shared = shared or Searches()
        verdict = None
        if self._archived.binary and self._archived.trust is not Trust.BUILD_ID:
            verdict = self._best(self._archived_binary(), evidence, failures)
        if not verdict and self._likely_ids:
            verdict = self._with_build_id(evidence, shared, failures)
        elif not verdict:
            verdict = self._by_code(self._all_named, evidence, shared, failures)
        if verdict is None:
            verdict = self._failed(failures)
        elif failures:
            verdict = verdict._replace(tried=[*verdict.tried, *_listed(failures)])
        if transient.occurred:  # it may have passed over a better file
            self.watch.give_up()
        if evidence.is_provisional:
            return verdict
        return policy.under_settings(verdict, self._settings)

    def at_recorded_path(self) -> Candidate | None:
        """What lies there now, unless `--map` or an archive vouches for the file being judged."""
        is_vouched_for = self._by_hand or self._archived.binary
        return None if is_vouched_for else self._sources.root.at(self._path)

    def is_sole_namesake(self, file: ObjectFile) -> bool:
        """Whether the user passed it under the recorded name, and no other build beside it."""
        passed = [one.path for one in self._all_named if one.origin is not Origin.HOST]
        if file.path not in passed or file.path == Path(self._path):
            return False
        for other in map(self._open, passed):
            with suppress(FileError):
                if not isinstance(other, Verdict) and other.build_id != file.build_id:
                    return False
        return True

    # With a build-id.

    def _with_build_id(
        self, evidence: Evidence, shared: Searches, failures: list[Verdict]
    ) -> Verdict | None:
        found, passed_over = self._first_with_id
        failures += passed_over
        if found is None:
            return None
        if self._sharing_id:
            return self._best(self._sharing_id, evidence, failures)
        verdict = policy.judge(*found, evidence, self)
        if verdict.status is Status.OK:
            return verdict
        failures.append(verdict)
        if self._by_hand:
            return None
        doubted = [candidate._replace(needs_proof=True) for candidate in self._all_named]
        return self._by_code(doubted, evidence, shared, failures)

    @lazy_property
    def _first_with_id(self) -> tuple[tuple[ObjectFile, Candidate] | None, list[Verdict]]:
        """A file with the code, or else with only the debug data; and those passed over."""
        failures, debug_only = [], None
        for candidate in self._named_or_by_id():
            if isinstance(file := self._open(candidate.path), Verdict):
                failures.append(file)
                continue
            try:
                if not has_id(file, self._recorded.possible_ids):
                    failures.append(policy.judge(file, candidate, Evidence(self._recorded)))
                elif file.has_code or candidate.path == self._archived.binary:
                    return (file, candidate), failures
                else:
                    debug_only = debug_only or (file, candidate)
            except FileError as error:
                failures.append(Verdict.of_error(candidate.path, error))
        return debug_only, failures

    @lazy_property
    def _sharing_id(self) -> list[Candidate]:
        """The files at hand that have the recorded id, if their code differs."""
        found, _ = self._first_with_id
        if found is None or found[1].origin not in (Origin.NAMESAKE, Origin.PASSED):
            return []
        first, candidate = found
        sharing, is_shared = [candidate], False
        for other in self._others_at_hand(first):
            file = self._open(other.path)
            with suppress(FileError):
                if not isinstance(file, Verdict) and file.build_id == first.build_id:
                    sharing.append(other)
                    is_shared = is_shared or policy.has_other_code(first, file)
        return sharing if is_shared else []

    def _others_at_hand(self, file: ObjectFile) -> Iterator[Candidate]:
        """Those that the searched folders give in the same way: by name, or else by build-id."""
        folders = self._sources.folders()
        if not folders or file.build_id is None or file.build_id not in self._likely_ids:
            return
        if file.path.name == Path(self._path).name:
            for source in (*folders, self._sources.root):
                yield from source.by_path(self._path)
        else:
            for source in folders:
                for path in source.by_build_id(file.build_id, "executable"):
                    yield Candidate(path, Origin.NAMESAKE)

    def _named_or_by_id(self) -> Iterator[Candidate]:
        yield from self._named()
        if self._by_hand:
            return
        for artifact in _ARTIFACTS:
            for build_id in self._likely_ids:
                for path in self._sources.by_build_id(
                    build_id, artifact, archived=self._asks_archives, recorded=self._path
                ):
                    yield Candidate(path, Origin.NAMESAKE)

    # Without one, or with one that was set aside.

    def _by_code(
        self,
        named: Sequence[Candidate],
        evidence: Evidence,
        shared: Searches,
        failures: list[Verdict],
    ) -> Verdict | None:
        verdict = self._best(named, evidence, failures)
        is_settled = verdict and (verdict.trust or not self._settings.sources)
        if is_settled or self._by_hand:
            return verdict
        self.watch.give_up()  # a store may answer otherwise next time
        verdict = self._best(self._from_stores, evidence, failures) or verdict
        if verdict or not evidence.may_prove:
            return verdict
        return self._best(self._renamed(evidence, shared), evidence, failures, is_quiet=True)

    @lazy_property
    def _all_named(self) -> list[Candidate]:
        """Each path once, by the most exact way in which it was named."""
        best: dict[Path, Candidate] = {}
        for candidate in islice(self._named(), MOST_CANDIDATES):
            if candidate.origin >= best.get(candidate.path, candidate).origin:
                best[candidate.path] = candidate
        return list(best.values())

    @lazy_property
    def _from_stores(self) -> list[Candidate]:
        if self._likely_ids or not self._path:
            return []
        found = self._sources.by_request(Request(None, self._path, wants_debug=False))
        return [Candidate(path, Origin.PASSED) for path in found]

    def _renamed(self, evidence: Evidence, shared: Searches) -> list[Candidate]:
        """The binaries in the search paths that may fit, whatever they are called."""
        paths: Iterable[Path] = ()
        if self._is_deleted_on_freebsd:
            paths = self._sources.by_extent(None)
        elif evidence.has_exact_extents or self._recorded.kind is Kind.ANONYMOUS:
            paths = self._with_same_extent(evidence, shared)
        elif not self._path:
            paths = self._sources.by_extent(None)
        distinct = dict.fromkeys(islice(paths, MOST_CANDIDATES))
        return [Candidate(path, Origin.NAMESAKE, needs_proof=True) for path in distinct]

    def _with_same_extent(self, evidence: Evidence, shared: Searches) -> Iterator[Path]:
        for extent in dict.fromkeys(map(extent_of, evidence.mappings)):
            if extent not in shared.sieves:
                paths = list(islice(self._sources.by_extent([extent]), MOST_CANDIDATES))
                shared.sieves[extent] = Sieve(paths, extent)
            yield from shared.sieves[extent].passing(evidence)

    def _best(
        self,
        candidates: Iterable[Candidate],
        evidence: Evidence,
        failures: list[Verdict],
        *,
        is_quiet: bool = False,
    ) -> Verdict | None:
        """The likeliest candidate by its code, unless another build is as likely."""
        if evidence.recorded.build_id:
            evidence = replace(evidence, recorded=evidence.recorded._replace(build_id=None))
        passed = []
        for candidate in candidates:
            verdict = self._judge(candidate, evidence)
            if verdict.file:
                passed.append((_rank(verdict, verdict.file, evidence), verdict.file, verdict))
            elif not is_quiet:
                failures.append(verdict)
        if not passed:
            return None
        best_rank = max(rank for rank, _, _ in passed)
        (best_file, best), *tied = [(file, one) for rank, file, one in passed if rank == best_rank]
        rival = next((file for file, _ in tied if not policy.is_same_build(best_file, file)), None)
        if rival is None:
            return best
        if evidence.fits:  # Any that fits can place the addresses, which then judge them all.
            return _first_that_fits([(best_file, best), *tied], evidence.fits, failures)
        detail = f"{rival.path} is another build, and fits as well"
        tie = Attempt(str(best_file.path), detail, Reason.AMBIGUOUS)
        failures.insert(0, Verdict(Status.WRONG_BUILD, [tie]))
        return None

    def _judge(self, candidate: Candidate, evidence: Evidence) -> Verdict:
        """The candidate may be a zip file, out of which a library was mapped."""
        offset = evidence.mappings[0].offset_in_zip if evidence.mappings else 0
        member = None
        if offset:
            self.watch.add(candidate.path)
            try:
                member = self._sources.zip_member(candidate.path, offset)
            except FileError as error:
                return Verdict.of_error(candidate.path, error)
        if isinstance(file := self._open(member.path if member else candidate.path), Verdict):
            return file
        if self._is_deleted_on_freebsd:
            return _judge_from_first_code_page(file, candidate, evidence)
        if member is None:
            return policy.judge(file, candidate, evidence)
        verdict = policy.judge(file, candidate, evidence.moved_back(member.offset))
        if verdict.file is None:
            return verdict
        place, detail, reason = verdict.tried[0]
        attempt = Attempt(place, f"{member.name} of {candidate.path}; {detail}", reason)
        return verdict._replace(tried=[attempt], moved_by=member.offset, zip_path=candidate.path)

    @property
    def _is_deleted_on_freebsd(self) -> bool:
        """hwpmc logs no path for such a file, so its reader tells them apart by `inode`."""
        return self._system.os == "freebsd" and bool(self._recorded.inode)

    # For both.

    def _named(self) -> Iterator[Candidate]:
        if self._by_hand:
            yield Candidate(self._by_hand, Origin.BY_HAND)
            return
        yield from self._archived_binary()
        for found in by_name(
            self._sources, self._recorded, self._system, archived=self._asks_archives
        ):
            # What the archive's maker did not find is here likely another machine's file.
            is_late_find = found.origin is Origin.HOST and not self._asks_archives
            if found.origin is Origin.NAMESAKE and self._is_in_recorded_tree(found.path):
                found = found._replace(origin=Origin.ROOTED)
            yield found._replace(needs_proof=True) if is_late_find else found

    def _is_in_recorded_tree(self, path: Path) -> bool:
        """An id can show that the searched folder holds the recorded kernel's modules."""
        if self._recorded.first_module is None or not self._path.startswith("/"):
            return False
        first_path, build_id = self._recorded.first_module
        first = self._open(path.parent / os.path.relpath(first_path, Path(self._path).parent))
        with suppress(FileError):
            return not isinstance(first, Verdict) and has_id(first, [build_id])
        return False

    def _watch_under(self, root: Path) -> None:
        """A file may appear there, which is no candidate yet."""
        self.watch.add(rooted := f"{root}/{self._path}")
        # `stat` would follow a link out of the root, and miss that it now leads to another build.
        if not self._likely_ids and inside(root, self._path) != Path(rooted):
            self.watch.give_up()

    def _archived_binary(self) -> list[Candidate]:
        path, trust, _ = self._archived
        if path is None:
            return []
        return [Candidate(path, Origin.ARCHIVED, archived_trust=trust)]

    def _open(self, path: Path) -> ObjectFile | Verdict:
        """The file, or the verdict on a path that cannot be opened."""
        if (opened := self._opened.get(path)) is None:
            self.watch.add(path)
            try:
                opened = open_object(path).placed(self._system.os)
            except FileError as error:
                opened = Verdict.of_error(path, error)
            self._opened[path] = opened
        return opened

    def _failed(self, failures: list[Verdict]) -> Verdict:
        statuses = [failure.status for failure in failures]
        status = min(statuses, key=_FAILURES.index, default=Status.MISSING_FILE)
        if (missing := self._archived.missing) in (*_FAILURES, Status.UNVERIFIED):
            status = Status(missing)
            then = Attempt(self._recorded.path, f"it was {missing} when the archive was made")
            failures.insert(0, Verdict(Status.WRONG_BUILD, [then]))
        if not self._by_hand:
            failures.append(Verdict(Status.MISSING_FILE, self._sources.misses(self._likely_ids)))
        return Verdict(status, _listed(failures))


def _judge_from_first_code_page(
    file: ObjectFile, candidate: Candidate, evidence: Evidence
) -> Verdict:
    """For a mapping that is known to start at the file's code, but not at which offset."""
    try:
        offset = file.code_segments[0].offset if file.code_segments else 0
    except FileError as error:
        return Verdict.of_error(candidate.path, error)
    distance = offset % PAGE_SIZES[0] - offset
    evidence = replace(evidence, recorded=evidence.recorded._replace(inode=()))
    return policy.judge(file, candidate, evidence.moved_back(distance))._replace(moved_by=distance)


def _rank(verdict: Verdict, file: ObjectFile, evidence: Evidence) -> tuple[int, ...]:
    """By trust; then a file that has code; then the one that was named most exactly."""
    is_the_given_file = False
    if evidence.is_path_given:
        with suppress(OSError, ValueError):
            is_the_given_file = os.path.samefile(file.path, evidence.recorded.path)  # noqa: PTH121
    trust = verdict.trust
    return trust in PROVEN, trust is not None, file.has_code, verdict.origin, is_the_given_file


def _first_that_fits(
    builds: Iterable[tuple[ObjectFile, Verdict]],
    fits: Callable[[ObjectFile], bool],
    failures: list[Verdict],
) -> Verdict | None:
    for file, verdict in builds:
        with suppress(FileError):
            if fits(file):
                return verdict
        misfit = Attempt(str(file.path), "the addresses do not fit its code", Reason.CONTRADICTED)
        failures.append(Verdict(Status.WRONG_BUILD, [misfit]))
    return None


def _listed(failures: Sequence[Verdict]) -> list[Attempt]:
    listed = []
    for status in _FAILURES:
        attempts = [
            one for failure in failures if failure.status is status for one in failure.tried
        ]
        listed += list(dict.fromkeys(attempts))[:MOST_ATTEMPTS]
    return listed


class Sieve:
    """Narrows many binaries of one extent down to the few that a module's samples could prove.

    Each binary is read once for each of two tables, and each module then costs a lookup.
    Judging every binary for every missing module would take the product of their numbers.
    """

    def __init__(self, paths: list[Path], extent: tuple[int, int]) -> None:
        self._start, self._size = extent[0], extent[1] - extent[0]
        self._paths = paths

    def passing(self, evidence: Evidence) -> list[Path]:
        """Those in which enough of its addresses follow calls, or start instructions."""
        count = len(self._paths)
        if count <= _FEW_TO_SIEVE or self._size * count > _MOST_SIEVED_BYTES:
            return self._paths
        returns, sampled = map(self._columns, evidence.file_offsets())
        passes = np.zeros(count, bool)
        if len(returns) >= FEWEST_HITS:
            passes |= self._after_calls[:, returns].sum(axis=1) >= FEWEST_HITS
        if len(sampled) >= CLEAR_STARTS:
            kinds = self._kinds[:, sampled]
            hits, misses = ((kinds == kind).sum(axis=1) for kind in (Byte.START, Byte.INSIDE))
            # Decoding here starts at no function, so even the right file has a few misses.
            passes |= (hits >= CLEAR_STARTS * 3 // 4) & (4 * misses < hits)
        return [self._paths[row] for row in np.flatnonzero(passes).tolist()]

    def _columns(self, offsets: U64) -> U64:
        columns: U64 = ascending(offsets) - np.uint64(self._start)
        return columns[columns < self._size]

    @lazy_property
    def _after_calls(self) -> Mask:
        table = np.zeros((len(self._paths), self._size), bool)
        for row, column, file, link_address, size in self._code():
            with suppress(FileError):
                ends = np.arange(size, dtype=np.uint64) + np.uint64(link_address)
                table[row, column : column + size] = follows_call(file, ends)
        return table

    @lazy_property
    def _kinds(self) -> U8:
        table = np.zeros((len(self._paths), self._size), np.uint8)
        for row, column, file, link_address, size in self._code():
            with suppress(FileError):
                if can_decode(file):
                    code = file.bytes_at(link_address, size).tobytes()
                    (kinds,) = classify([code], BITNESS[file.processor])
                    table[row, column : column + len(kinds)] = kinds
        return table

    def _code(self) -> Iterator[tuple[int, int, ObjectFile, int, int]]:
        """The row, column, file, link-time address and size of each code segment in the extent."""
        for row, path in enumerate(self._paths):
            with suppress(FileError):
                if not (file := open_object(path)).has_code:
                    continue
                for segment in file.code_segments[:8]:
                    if 0 <= (column := segment.offset - self._start) < self._size:
                        size = min(segment.file_size, self._size - column)
                        yield row, column, file, segment.address, size
