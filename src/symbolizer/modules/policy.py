"""The gate: `judge` weighs what speaks for and against a file. See docs/trust.md."""

import fcntl
import filecmp
import os
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symbolizer.errors import FileError, blame
from symbolizer.files import FileStamp
from symbolizer.model.build_ids import looks_fixed
from symbolizer.model.changes import DELETED, RecordedFile
from symbolizer.model.object_file import ObjectFile, Processor
from symbolizer.model.profile import System
from symbolizer.model.provenance import Attempt, Candidate, Origin, Reason
from symbolizer.model.status import PROVEN, Status, Trust
from symbolizer.modules.call_sites import CLEAR_MISSES, FEWEST_MISSES, CallSites, Fit
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.geometry import has_extent, lies_as_stated, moved_by, shows_code
from symbolizer.modules.instructions import CLEAR_STARTS, MOST_ADDRESSES, Instructions
from symbolizer.objects import open_object
from symbolizer.objects.file_ids import go_id, has_id
from symbolizer.settings import Settings
from symbolizer.sources.recorded_names import live_path

if TYPE_CHECKING:
    from symbolizer.modules.search import Search

_X86, _ARM = (Processor.X86, Processor.X86_64), (Processor.ARM, Processor.AARCH64)
_MACHINES = {
    ("x86", "amd64", "i386", "i486", "i586", "i686"): _X86,
    ("aarch64", "arm"): _ARM,
    ("riscv",): (Processor.RISCV,),
    ("mips",): (Processor.MIPS,),
    ("ppc", "powerpc"): (Processor.POWERPC, Processor.POWERPC64),
    ("s390",): (Processor.S390,),
}
_SPOT_CHECK, _ENOUGH_FOR_PROOF = 24, 64
_FS_IOC_GETVERSION = 0x8008_7601
_CLOCK_OFFSET, _CLOCK_DRIFT = 1.0, 1e-3
"""How far perf's clock may lag behind the monotonic one: in seconds, and for each second."""
_CHANGED = "it changed after the recording"


class Refusal(Exception):
    """Why a readable file is not the one that ran."""

    def __init__(self, detail: str, reason: Reason = Reason.CONTRADICTED) -> None:
        super().__init__(detail)
        self.reason = reason

    def attempt_at(self, place: str | Path) -> Attempt:
        return Attempt(str(place), str(self), self.reason)


class Verdict(NamedTuple):
    """Whether names may come from a file, and why."""

    status: Status
    """`OK`, or the status of the addresses that get no name for want of this file."""
    tried: Sequence[Attempt]
    """The attempt that best explains the status or the trust comes first."""
    file: ObjectFile | None = None
    """It is set too where its names are withheld."""
    trust: Trust | None = None
    """None for a file of which only the name agrees."""
    origin: Origin = Origin.HOST
    moved_by: int = 0
    """How much further into the file that ran the code lay."""
    zip_path: Path | None = None
    """Set if `file` is a copy of a library in a zip file."""

    @classmethod
    def of_error(cls, path: str | Path, error: FileError) -> "Verdict":
        if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
            return cls(Status.MISSING_FILE, [Attempt(str(path), reason=Reason.NO_SUCH_FILE)])
        return cls(Status.BAD_FILE, [Attempt(str(path), error.cause)])


class PathHistory(NamedTuple):
    """What this host's file system says of the file at a recorded path."""

    is_original: bool = False
    """It has the recorded inode, and was not written since."""
    is_stand_in: bool = False
    """It already lay there when the recording ended, but another file was mapped."""
    change: str | None = None
    """Why it need not be the file that ran."""
    is_newer: bool = False
    """Its content was written after the recording, as by a rebuild and not by a reinstall."""

    @classmethod
    def of(
        cls, path: Path, recorded: RecordedFile, system: System, uptime: float = 0
    ) -> "PathHistory":
        """`uptime` is the time of the recording's last sample, in seconds since the boot."""
        if recorded.path.endswith(DELETED):
            return cls(change="the file that ran was deleted")
        try:
            status = path.stat()
        except (OSError, ValueError):
            return cls()
        # overlayfs and btrfs tell stat of another device than they tell perf.
        same_inode = recorded.inode[2:3] == (status.st_ino,)
        same_host = system.hostname == os.uname().nodename
        same_device = recorded.inode[:2] == (os.major(status.st_dev), os.minor(status.st_dev))
        # Package managers and `mv` keep a file's old modification time, but not its inode.
        changed_at = status.st_mtime if same_inode else max(status.st_mtime, status.st_ctime)
        if system.recorded_at is not None:
            if changed_at > system.recorded_at:
                return cls(change=_CHANGED, is_newer=status.st_mtime > system.recorded_at)
            if same_host and same_device and not same_inode:
                return cls(is_stand_in=True, change="another file was mapped under its name")
        if not same_inode:
            return cls()
        # A copy of a recording has a later time, and one in a pipe has none.
        ended_by = _latest_time_of(uptime) if same_host and uptime else None
        if ended_by and status.st_mtime > ended_by:
            return cls(change=_CHANGED, is_newer=True)
        if _is_inode_reused(path, status, recorded):
            return cls(change=_CHANGED)
        return cls(is_original=system.recorded_at is not None or ended_by is not None)


def _latest_time_of(uptime: float) -> float | None:
    """When this boot had been up for so long, if it has. In any earlier boot, it was earlier."""
    ago = time.clock_gettime(time.CLOCK_MONOTONIC) - uptime
    slack = _CLOCK_OFFSET + _CLOCK_DRIFT * uptime
    return time.time() - ago + slack if ago > -slack else None


def _is_inode_reused(path: Path, status: os.stat_result, recorded: RecordedFile) -> bool:
    """ext4 and xfs give a new file the number of a deleted one, but another generation.

    False where that cannot be told: on other systems, and on file systems such as overlayfs.
    """
    if len(recorded.inode) < 4 or sys.platform != "linux" or not stat.S_ISREG(status.st_mode):
        return False
    with suppress(OSError), path.open("rb") as file:
        answer = fcntl.ioctl(file, _FS_IOC_GETVERSION, bytes(8))
        return int.from_bytes(answer[:4], sys.byteorder) != recorded.inode[3]
    return False


def judge(
    file: ObjectFile, candidate: Candidate, evidence: Evidence, search: "Search | None" = None
) -> Verdict:
    """By the recorded build-id, or if there is none, by the file's code. Never raises."""
    try:
        if evidence.recorded.possible_ids:
            return _judge_by_build_id(file, candidate, evidence, search)
        return _judge_by_code(file, candidate, evidence)
    except Refusal as refusal:
        return Verdict(Status.WRONG_BUILD, [refusal.attempt_at(candidate.path)])
    except FileError as error:
        return Verdict.of_error(candidate.path, error)


def is_withheld(trust: Trust | None, settings: Settings) -> bool:
    """The one rule for every source of names. The trust is None if only a name agrees."""
    if settings.strict:
        return trust not in PROVEN
    return trust is None and not settings.assume


def under_settings(verdict: Verdict, settings: Settings) -> Verdict:
    """What the settings make of an accepting verdict, whose first attempt gives its grounds."""
    if verdict.trust in PROVEN or verdict.status is not Status.OK:
        return verdict
    status, trust = Status.OK, verdict.trust or (Trust.ASSUMED if settings.assume else None)
    if is_withheld(trust, settings):
        status = Status.UNVERIFIED
        reason = Reason.WITHHELD if settings.strict else Reason.UNVERIFIED
    else:
        reason = Reason.ASSUMED if trust is Trust.ASSUMED else Reason.ACCEPTED
    grounds, *others = verdict.tried
    tried = [grounds._replace(reason=reason), *others]
    return verdict._replace(status=status, trust=trust, tried=tried)


def _judge_by_build_id(
    file: ObjectFile, candidate: Candidate, evidence: Evidence, search: "Search | None"
) -> Verdict:
    if not has_id(file, ids := evidence.recorded.possible_ids):
        own_id = file.build_id or go_id(file)
        own = f"is build {own_id.hex()[:8]}" if own_id else "has no build-id"
        raise Refusal(f"it {own}, but {ids[0].hex()[:8]} was recorded", Reason.OTHER_BUILD)
    # An id proves the code, not where it lay in the file. Tools such as patchelf move it.
    distance = 0
    if evidence.maps_only_code and file.has_code and not lies_as_stated(file, evidence.mappings):
        distance = moved_by(file, evidence.mappings)
        evidence = evidence.moved_back(distance)
        if (instructions := evidence.instructions(file)).fit is Fit.NONE:
            raise Refusal(f"it has the recorded build-id but another layout: {instructions}")
    if search and evidence.has_exact_extents:
        _check_late_build_id(file, evidence, search)
    # Only perf names its host, and only its samples are sure to lie on instructions.
    if evidence.system.hostname and len(evidence.sampled_addresses) and file.build_id:
        _check_fixed_build_id(file, file.build_id, candidate, evidence)
    return Verdict(Status.OK, (), file, Trust.BUILD_ID, moved_by=distance)


def _check_fixed_build_id(
    file: ObjectFile, build_id: bytes, candidate: Candidate, evidence: Evidence
) -> None:
    """`--build-id=0x...` gives all builds one id. Where something hints at that, ask the code."""
    if candidate.origin >= Origin.ARCHIVED or not file.has_code:
        return
    history = _history(candidate, evidence)
    has_the_name = file.path.name == Path(live_path(evidence.recorded)).name
    is_kept_by_id = build_id[1:].hex() in str(file.path)
    is_fixed = looks_fixed(build_id)
    if (has_the_name or is_kept_by_id) and not (is_fixed or history.change):
        return
    instructions = evidence.instructions(file, _ENOUGH_FOR_PROOF)
    if instructions.fit is Fit.NONE or (instructions.misses and not history.is_original):
        raise Refusal(f"it has the recorded build-id, but {instructions}")
    if is_fixed and instructions.fit is Fit.UNCLEAR and (history.change or not has_the_name):
        raise Refusal("its build-id is no hash, so other builds may have it too", Reason.UNPROVEN)


def _check_late_build_id(file: ObjectFile, evidence: Evidence, search: "Search") -> None:
    """perf reads the ids of its table from each path as the recording ends.

    By then another file may lie there, and a container's path leads to the host's file.
    """
    at_path = search.at_recorded_path()
    doubt = _stand_in(file, at_path, evidence) if at_path else None
    if not doubt:
        # Only a file that most sites contradict is then refused, so a few can clear it.
        if len(evidence.return_addresses) < CLEAR_MISSES:
            return
        step = len(evidence.return_addresses) // _SPOT_CHECK + 1
        if step > 1 and evidence.call_sites(file, step).fit is Fit.GOOD:
            return
    late_id = "perf took its build-id by path when the recording ended, but"
    sites = evidence.call_sites(file)
    if sites.fit is Fit.NONE:
        raise Refusal(f"{late_id} only {sites}")
    if not doubt or sites.fit is Fit.GOOD:
        return
    fit = evidence.instructions(file).fit
    if not (fit is Fit.GOOD or (fit is Fit.UNCLEAR and search.is_sole_namesake(file))):
        raise Refusal(f"{late_id} {doubt}", Reason.UNPROVEN)


def _judge_by_code(file: ObjectFile, candidate: Candidate, evidence: Evidence) -> Verdict:
    history = _history(candidate, evidence)
    origin = Origin.ORIGINAL if history.is_original else candidate.origin

    def taken(trust: Trust | None, grounds: CallSites | Instructions | str) -> Verdict:
        attempt = Attempt(str(file.path), str(grounds), Reason.ACCEPTED)
        return Verdict(Status.OK, [attempt], file, trust, origin)

    _check_not_replaced(file, candidate.path, evidence.recorded)
    check_processor(file.processor, evidence.system)
    _check_geometry(file, origin, evidence)
    sites, instructions = _test_code(file, candidate, evidence, history)
    if history.is_newer:
        # A rebuild that only renames or swaps functions would pass both tests.
        raise Refusal(f"{history.change}, and no build-id was recorded", Reason.UNPROVEN)
    if sites.fit is Fit.GOOD:
        return taken(Trust.CALL_SITES, sites)
    is_doubted = history.change or candidate.needs_proof
    if instructions.fit is Fit.GOOD and not (is_doubted and instructions.hits < CLEAR_STARTS):
        return taken(Trust.INSTRUCTIONS, instructions)
    _check_system(file, evidence)
    grounds = f"{sites}, and {instructions}" if instructions.hits else str(sites)
    if history.change and not evidence.is_provisional:
        raise Refusal(f"{history.change}; {grounds}", Reason.UNPROVEN)
    if candidate.needs_proof and not evidence.is_provisional:
        raise Refusal(f"nothing shows that it is the file that ran: {grounds}", Reason.UNPROVEN)
    if history.is_original or candidate.archived_trust is Trust.ORIGINAL:
        return taken(Trust.ORIGINAL, grounds)
    return taken(Trust.ASSUMED if _is_users_choice(candidate, evidence) else None, grounds)


def _test_code(
    file: ObjectFile, candidate: Candidate, evidence: Evidence, history: PathHistory
) -> tuple[CallSites, Instructions]:
    """Raises `Refusal` if either test speaks against the file.

    Junk in a call chain, or a patch at run time, can explain a few misses in the right file.
    """
    is_known = history.is_original or candidate.archived_trust is not None
    is_by_hand = candidate.origin is Origin.BY_HAND
    sites = evidence.call_sites(file)
    is_insisted_on = is_by_hand and sites.score.last_misses < FEWEST_MISSES
    if sites.fit is Fit.NONE or (sites.fit is Fit.POOR and not (is_known or is_insisted_on)):
        raise Refusal(f"only {sites}")
    if history.is_original and sites.fit is Fit.GOOD:
        return sites, Instructions()
    most = _ENOUGH_FOR_PROOF if history.is_original else MOST_ADDRESSES
    instructions = evidence.instructions(file, most)
    if instructions.fit is Fit.NONE:
        raise Refusal(str(instructions))
    if instructions.fit is Fit.POOR and not (is_known or is_by_hand):
        raise Refusal(str(instructions), Reason.UNPROVEN)
    return sites, instructions


def _is_users_choice(candidate: Candidate, evidence: Evidence) -> bool:
    if candidate.origin in (Origin.HOST, Origin.NAMESAKE):
        return evidence.is_path_given and _is_at_recorded_path(candidate, evidence.recorded)
    return True


def _is_at_recorded_path(candidate: Candidate, recorded: RecordedFile) -> bool:
    """A searched folder may lead there too."""
    with suppress(OSError, ValueError):
        return candidate.origin is Origin.HOST or candidate.path.samefile(recorded.path)
    return False


def has_other_code(one: ObjectFile, other: ObjectFile) -> bool:
    """Stripping a file, or patchelf, leaves its code as it is."""
    with suppress(FileError):
        if one.identity == other.identity or not (one.has_code and other.has_code):
            return False
        spans = [(section.address, section.size) for section in one.sections if section.is_code]
        return any(
            not np.array_equal(one.bytes_at(address, size), other.bytes_at(address, size))
            for address, size in spans
        )
    return False


def is_same_build(one: ObjectFile, other: ObjectFile) -> bool:
    if one.build_id or other.build_id:
        return one.build_id == other.build_id and not has_other_code(one, other)
    with suppress(OSError):
        return filecmp.cmp(one.path, other.path, shallow=False)
    return False


def _history(candidate: Candidate, evidence: Evidence) -> PathHistory:
    """The times of a file that the user passed say nothing: it may be a fresh copy."""
    if not _is_at_recorded_path(candidate, evidence.recorded):
        return PathHistory()
    history = PathHistory.of(candidate.path, evidence.recorded, evidence.system, evidence.uptime)
    return history if candidate.origin < Origin.PASSED else PathHistory(history.is_original)


def _stand_in(file: ObjectFile, at_path: Candidate, evidence: Evidence) -> str | None:
    """Why the recorded id may be that of this host's file, which is not the one that ran."""
    history = _history(at_path, evidence)
    with suppress(FileError):
        if history.is_stand_in and open_object(at_path.path).build_id == file.build_id:
            return history.change
    return None


def _check_not_replaced(file: ObjectFile, path: Path, recorded: RecordedFile) -> None:
    """`path` is that of the file, or of the zip that it came out of."""
    if recorded.stamp and path.absolute() == Path(recorded.path).absolute():
        with blame(path):
            stamp = file.stamp if file.path == path else FileStamp.of(path.stat())
        if stamp and stamp != recorded.stamp:
            raise Refusal("it was replaced after it was mapped")


def check_processor(processor: Processor, system: System) -> None:
    for names, processors in _MACHINES.items():
        if (system.machine or "").startswith(names) and processor not in processors:
            raise Refusal(f"it is for another machine than {system.machine}")


def _check_geometry(file: ObjectFile, origin: Origin, evidence: Evidence) -> None:
    # A process may have split its mappings, so a file that is vouched for need only overlap.
    is_vouched_for = origin in (Origin.ORIGINAL, Origin.ARCHIVED, Origin.BY_HAND)
    is_exact = evidence.has_exact_extents and not is_vouched_for
    if not shows_code(file, evidence.mappings) or (
        is_exact and not has_extent(file, evidence.mappings)
    ):
        raise Refusal("its code segment has another place or size than the recorded mapping")


def _check_system(file: ObjectFile, evidence: Evidence) -> None:
    # FreeBSD runs Linux programs from /compat. A bare address space does not say what it is.
    system = evidence.system
    if system.recorded_at is None or evidence.recorded.path.startswith("/compat/"):
        return
    if file.system not in (None, system.os):
        raise Refusal(f"it is a {file.system} file, and the recording is from {system.os}")
