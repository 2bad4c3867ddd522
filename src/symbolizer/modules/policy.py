"""Weighs what speaks for and against a file. See docs/trust.md."""

import filecmp
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Mask
from symbolizer.columns.ids import ascending
from symbolizer.errors import FileError, blame
from symbolizer.files import FileStamp
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.object_file import ObjectFile, Processor
from symbolizer.model.profile import System
from symbolizer.model.provenance import Attempt, Candidate, Origin, Reason, Zipped
from symbolizer.model.status import Trust
from symbolizer.modules.call_sites import FEWEST_HITS, FEWEST_MISSES, CallSites, Fit
from symbolizer.modules.geometry import (
    has_extent,
    lies_as_stated,
    link_addresses_in,
    moved_back,
    moved_by,
    shows_code,
)
from symbolizer.modules.instructions import FEWEST_STARTS, MOST_ADDRESSES, Instructions
from symbolizer.modules.path_history import PathHistory
from symbolizer.objects.elf import open_object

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


class Refusal(Exception):
    """Why a readable file is not the one that ran."""

    def __init__(self, detail: str, reason: Reason = Reason.CONTRADICTED) -> None:
        super().__init__(detail)
        self.reason = reason

    def attempt_at(self, place: str | Path) -> Attempt:
        return Attempt(str(place), str(self), self.reason)


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that a profile knows of one file."""

    recorded: RecordedFile
    mappings: Sequence[Mapping] = ()
    """Those that hold sampled addresses. None are given where the file is needed to place it."""
    return_addresses: U64 = field(default_factory=lambda: np.empty(0, np.uint64))
    """Run-time addresses, as recorded, that callers in this file were to return to."""
    return_mappings: U32 = field(default_factory=lambda: np.empty(0, np.uint32))
    """Each one's place in `mappings`."""
    system: System = field(default_factory=System)
    is_reliable: Callable[[], Mask] | None = None
    """Which return addresses are no junk, asked only in doubt; None for all."""
    is_provisional: bool = False
    """The file is needed to find its samples, and is to be judged by them afterwards."""
    sampled_addresses: U64 = field(default_factory=lambda: np.empty(0, np.uint64))
    """Run-time addresses at which samples found the processor."""
    sampled_mappings: U32 = field(default_factory=lambda: np.empty(0, np.uint32))
    maps_only_code: bool = False
    """No mapping is one of the file's data, as none of a recording's is."""

    @property
    def has_exact_extents(self) -> bool:
        """Linux itself described the mappings, so their extents and the inode are exact."""
        return any(self.recorded.inode)

    @property
    def may_prove(self) -> bool:
        """Whether it could prove a file that has another name."""
        if self.is_provisional:
            return bool(self.mappings)
        return (
            len(self.return_addresses) >= FEWEST_HITS
            or len(self.sampled_addresses) >= FEWEST_STARTS
        )

    def moved_back(self, distance: int) -> "Evidence":
        """As it would be of a file whose code lies that much nearer to its start."""
        return replace(self, mappings=[moved_back(mapping, distance) for mapping in self.mappings])

    def file_offsets(self) -> tuple[U64, U64]:
        """Those of the return addresses, and of the sampled ones."""
        shifts = np.array([m.offset - m.start & LAST for m in self.mappings], np.uint64)
        return (
            self.return_addresses + shifts[self.return_mappings],
            self.sampled_addresses + shifts[self.sampled_mappings],
        )

    def instructions(self, file: ObjectFile, most: int = MOST_ADDRESSES) -> Instructions:
        sampled = self.sampled_addresses, self.sampled_mappings
        link_addresses = ascending(
            link_addresses_in(file, self.mappings, *sampled, are_returns=False)
        )
        return Instructions.of(file, link_addresses[link_addresses != 0], most)

    def call_sites(self, file: ObjectFile, step: int = 1) -> CallSites:
        returns = self.return_addresses[::step], self.return_mappings[::step]
        return CallSites.of(file, self.mappings, *returns, self.is_reliable if step == 1 else None)


class Verdict(NamedTuple):
    """A file that nothing speaks against, though no build-id speaks for it."""

    file: ObjectFile
    origin: Origin
    trust: Trust
    reason: str
    zipped: Zipped | None = None

    @property
    def rank(self) -> tuple[bool, bool, Origin]:
        return self.trust is not Trust.ASSUMED, self.file.has_code, self.origin


def check_build_id(file: ObjectFile, recorded: RecordedFile) -> None:
    if file.build_id not in (ids := recorded.possible_ids):
        own = f"is build {file.build_id.hex()[:8]}" if file.build_id else "has no build-id"
        raise Refusal(f"it {own}, but {ids[0].hex()[:8]} was recorded", Reason.OTHER_BUILD)


def check_late_build_id(
    file: ObjectFile, evidence: Evidence, at_path: Candidate | None, is_passed: Callable[[], bool]
) -> None:
    """perf reads the ids of its table from each path as the recording ends.

    By then another file may lie there, and a container's path leads to the host's file. `at_path`
    is what lies there now, unless `--map` or an archive vouches for `file`. `is_passed` tells
    whether the user gave `file` as the only build of the recorded name.
    """
    if not evidence.has_exact_extents:
        return
    reason = "perf took its build-id by path when the recording ended, but"
    doubt = _stand_in(file, at_path, evidence) if at_path else None
    # Without a doubt, only a file that most sites contradict is refused, so a few can clear it.
    step = len(evidence.return_addresses) // _SPOT_CHECK + 1
    if not doubt and step > 1 and evidence.call_sites(file, step).fit is Fit.GOOD:
        return
    sites = evidence.call_sites(file)
    if sites.fit is Fit.NONE:
        raise Refusal(f"{reason} only {sites}")
    if not doubt or sites.fit is Fit.GOOD:
        return
    instructions = evidence.instructions(file)
    if instructions.fit is Fit.NONE or not (instructions.fit is Fit.GOOD or is_passed()):
        raise Refusal(f"{reason} {doubt}", Reason.UNPROVEN)


def check_layout(file: ObjectFile, evidence: Evidence) -> tuple[int, Evidence]:
    """An id proves the code, not where it lay in the file. Tools such as patchelf move it.

    Returns how far it had moved, and the evidence as it would be of this file.
    """
    if not evidence.maps_only_code or not file.has_code or lies_as_stated(file, evidence.mappings):
        return 0, evidence
    distance = moved_by(file, evidence.mappings)
    evidence = evidence.moved_back(distance)
    if (instructions := evidence.instructions(file)).fit is Fit.NONE:
        raise Refusal(f"it has the recorded build-id but another layout: {instructions}")
    return distance, evidence


def judge(file: ObjectFile, candidate: Candidate, evidence: Evidence) -> Verdict:
    """For a file that no build-id decides. Raises `Refusal`."""
    history = _history(candidate, evidence)
    origin = Origin.ORIGINAL if history.is_original else candidate.origin
    _check_not_replaced(file, candidate.path, evidence.recorded)
    _check_processor(file, evidence.system)
    _check_geometry(file, origin, evidence)
    sites = evidence.call_sites(file)
    is_insisted_on = candidate.origin is Origin.BY_HAND and sites.score.last_misses < FEWEST_MISSES
    is_vouched_for = history.is_original or candidate.was_assumed or is_insisted_on
    if sites.fit is Fit.NONE or (sites.fit is Fit.POOR and not is_vouched_for):
        raise Refusal(f"only {sites}")
    instructions = _test_instructions(file, evidence, sites, history)
    if sites.fit is Fit.GOOD:
        return Verdict(file, origin, Trust.CALL_SITES, str(sites))
    if instructions.fit is Fit.GOOD:
        return Verdict(file, origin, Trust.INSTRUCTIONS, str(instructions))
    _check_system(file, evidence)
    if history.change and not evidence.is_provisional:
        raise Refusal(f"{history.change}, and {sites}", Reason.UNPROVEN)
    if candidate.needs_proof and not evidence.is_provisional:
        raise Refusal(f"nothing shows that it is the file that ran, as {sites}", Reason.UNPROVEN)
    return Verdict(file, origin, Trust.ASSUMED, str(sites))


def is_same_build(one: ObjectFile, other: ObjectFile) -> bool:
    if one.build_id or other.build_id:
        return one.build_id == other.build_id
    with suppress(OSError):
        return filecmp.cmp(one.path, other.path, shallow=False)
    return False


def _test_instructions(
    file: ObjectFile, evidence: Evidence, sites: CallSites, history: PathHistory
) -> Instructions:
    """The untouched original is not refused, as only patches at run time could speak against it."""
    if history.is_original:
        return (
            Instructions()
            if sites.fit is Fit.GOOD
            else evidence.instructions(file, _ENOUGH_FOR_PROOF)
        )
    if (instructions := evidence.instructions(file)).fit is Fit.NONE:
        raise Refusal(str(instructions))
    return instructions


def _history(candidate: Candidate, evidence: Evidence) -> PathHistory:
    """The times of a file that the user passed say nothing: it may be a fresh copy."""
    recorded, system = evidence.recorded, evidence.system
    if candidate.origin is Origin.HOST:
        return PathHistory.of(candidate.path, recorded, system)
    if candidate.path == Path(recorded.path):
        return PathHistory(PathHistory.of(candidate.path, recorded, system).is_original)
    return PathHistory()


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


def _check_processor(file: ObjectFile, system: System) -> None:
    for names, processors in _MACHINES.items():
        if (system.machine or "").startswith(names) and file.processor not in processors:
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
