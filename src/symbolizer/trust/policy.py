"""What speaks for or against a file when no build-id decides."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U32, U64, Mask
from symbolizer.columns.ids import groups
from symbolizer.elf import constants as c
from symbolizer.elf.file import ElfFile, Segment
from symbolizer.model.changes import DELETED, Mapping, RecordedFile
from symbolizer.model.profile import System
from symbolizer.trust.call_sites import follows_call, may_be_pointer
from symbolizer.trust.geometry import pieces_of

# docs/trust.md has the measurements behind these.
FEWEST_HITS = 8
FEWEST_MISSES = 4
CLEAR_MISSES = 8
MOST_JUNK = 0.05

_PAGE_SIZES = (1 << 12, 1 << 14, 1 << 16)
_ELFOSABI_LINUX, _ELFOSABI_FREEBSD = 3, 9
_X86, _ARM = (c.EM_386, c.EM_X86_64), (c.EM_ARM, c.EM_AARCH64)
_MACHINES = {
    ("x86", "amd64", "i386", "i486", "i586", "i686"): _X86,
    ("aarch64", "arm"): _ARM,
    ("riscv",): (c.EM_RISCV,),
    ("mips",): (c.EM_MIPS,),
    ("ppc", "powerpc"): (20, c.EM_PPC64),
    ("s390",): (22,),
}


class Fit(Enum):
    GOOD = auto()
    UNCLEAR = auto()
    """The sites are too few, or the misses may be junk."""
    POOR = auto()
    """More miss than junk explains, as when part of the code has moved."""
    NONE = auto()
    """Most miss."""


class Score(NamedTuple):
    hits: int = 0
    misses: int = 0
    last_misses: int = 0
    """Those above the highest hit. Added code moves all that follows it."""

    @classmethod
    def of(cls, hit: Mask) -> "Score":
        """From whether each site, in order of address, follows a call."""
        hits = np.flatnonzero(hit)
        return cls(len(hits), len(hit) - len(hits), len(hit) - 1 - int(hits.max(initial=-1)))

    @property
    def has_few_misses(self) -> bool:
        return self.misses <= MOST_JUNK * (self.hits + self.misses)


class CallSites(NamedTuple):
    """How a recording's distinct return addresses fare in one file."""

    fit: Fit = Fit.UNCLEAR
    score: Score = Score()

    @classmethod
    def of(
        cls,
        file: ElfFile,
        mappings: Sequence[Mapping],
        addresses: U64,
        mapping_ids: U32,
        is_firm: Callable[[], Mask] | None,
    ) -> "CallSites":
        """From run-time return addresses, each one's place in `mappings`, and which are firm."""
        if not len(addresses):
            return cls()
        link, ids = np.unique_inverse(_link_addresses(file, mappings, addresses, mapping_ids))
        if (hit := follows_call(file, link)) is None:
            return cls()
        counts = hit.copy()
        counts[~hit] = ~may_be_pointer(file, link[~hit])
        score = Score.of(hit[counts])
        if score.hits >= FEWEST_HITS and score.has_few_misses and not score.last_misses:
            return cls(Fit.GOOD, score)
        if score.misses >= FEWEST_MISSES and is_firm:
            counts &= hit | (np.bincount(ids, is_firm()) > 0)
        firm = Score.of(hit[counts])
        if firm.misses >= CLEAR_MISSES and firm.misses > firm.hits:
            return cls(Fit.NONE, score)
        if firm.last_misses >= FEWEST_MISSES or (
            firm.misses >= FEWEST_MISSES and not firm.has_few_misses
        ):
            return cls(Fit.POOR, score)
        return cls(Fit.UNCLEAR, score)

    def __str__(self) -> str:
        hits, total = self.score.hits, self.score.hits + self.score.misses
        if not total:
            return "there is no call site to check it by"
        if self.fit is Fit.UNCLEAR:
            return f"its call sites do not decide ({hits:,} of {total:,} fit)"
        return f"{hits:,} of {total:,} recorded return addresses follow a call in it"


def _link_addresses(
    file: ElfFile, mappings: Sequence[Mapping], addresses: U64, mapping_ids: U32
) -> U64:
    """0 for those in a mapping that shows no code of the file."""
    result = np.zeros(len(addresses), np.uint64)
    for number, rows in groups(mapping_ids):
        for piece in pieces_of(file, mappings[number]):
            link = addresses[rows] - np.uint64(piece.bias)
            holds = (link > piece.first) & (link - 1 <= piece.last)
            result[rows[holds]] = link[holds]
    return result


def extent_of(mapping: Mapping) -> tuple[int, int]:
    """The file offsets at which a mapping starts and ends."""
    return mapping.offset, mapping.offset + mapping.end - mapping.start


def code_extents(loads: Sequence[Segment]) -> set[tuple[int, int]]:
    """Each `extent_of` that loading a file with these segments can give to its code."""
    extents = set()
    code = [load for load in loads if load.flags & c.PF_X][:64]
    for page in _PAGE_SIZES:
        for index, first in enumerate(code):
            start = first.offset // page * page
            # Linux merges neighbouring mappings that have the same rights.
            ends = [last.offset + last.file_size for last in code[index:]]
            if first is loads[0]:  # Loaders first map the whole image with this segment's rights.
                ends.append(
                    loads[-1].address + loads[-1].memory_size - first.address + first.offset
                )
            extents |= {(start, -(-end // page) * page) for end in ends}
    return extents


def is_from_kernel(recorded: RecordedFile) -> bool:
    """Linux itself described the file's mappings, so their extents and its inode are exact."""
    return any(recorded.inode)


def shows_code(file: ElfFile, mappings: Sequence[Mapping]) -> bool:
    """Some mapping holds code of this file, at an address where that code can run."""
    return not mappings or any(
        file.type != c.ET_EXEC or piece.bias == 0 or mapping.bias is not None
        for mapping in mappings
        for piece in pieces_of(file, mapping)
    )


def has_extent(file: ElfFile, mappings: Sequence[Mapping]) -> bool:
    """Some mapping starts and ends just where a loader would put this file's code."""
    # `perf inject` makes up mappings that are not whole pages.
    extents = [extent_of(m) for m in mappings if (m.end - m.start) % _PAGE_SIZES[0] == 0]
    return not (extents and file.has_code and code_extents(file.loads).isdisjoint(extents))


def is_for_machine(file: ElfFile, system: System) -> bool:
    name = system.machine or ""
    return all(file.machine in ems for names, ems in _MACHINES.items() if name.startswith(names))


def system_of(file: ElfFile) -> str | None:
    """`linux` or `freebsd`, if the file says which it was built for."""
    abi = file.read(7, 1).item()
    marks = b"".join(
        file.read(segment.offset, min(segment.file_size, 256), "a segment").tobytes()
        for segment in [s for s in file.segments if s.type in (c.PT_INTERP, c.PT_NOTE)][:8]
    )
    if abi == _ELFOSABI_FREEBSD or b"FreeBSD\0" in marks or b"/ld-elf" in marks:
        return "freebsd"
    if abi == _ELFOSABI_LINUX or b"/ld-linux" in marks or b"/ld-musl" in marks:
        return "linux"
    return None


@dataclass(frozen=True)
class PathHistory:
    """What this host's file system says of the file at a recorded path."""

    is_original: bool = False
    """It has the recorded inode, and was not written since."""
    is_stand_in: bool = False
    """It already lay there when the recording ended, but another file was mapped."""
    change: str | None = None
    """Why it need not be the file that ran."""

    @classmethod
    def of(cls, path: Path, recorded: RecordedFile, system: System) -> "PathHistory":
        if recorded.path.endswith(DELETED):
            return cls(change="the file that ran was deleted")
        try:
            status = path.stat()
        except (OSError, ValueError):
            return cls()
        if system.recorded_at is None:
            return cls()
        here = os.major(status.st_dev), os.minor(status.st_dev), status.st_ino
        # overlayfs and btrfs tell stat of another device than they tell perf.
        same_inode = recorded.inode[2:] == here[2:]
        same_disk = recorded.inode[:2] == here[:2] and system.hostname == os.uname().nodename
        # Package managers and `mv` keep a file's old modification time, but not its inode.
        changed_at = status.st_mtime if same_inode else max(status.st_mtime, status.st_ctime)
        if changed_at > system.recorded_at:
            return cls(change="it changed after the recording")
        if same_disk and not same_inode:
            return cls(is_stand_in=True, change="another file was mapped under its name")
        return cls(is_original=same_inode)
