"""A recording before naming, the same whatever format it came in."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from symbolizer.columns.arrays import I32, I64, U8, U32, U64, Indexes, Mask
from symbolizer.columns.ids import add_up
from symbolizer.columns.stack_tree import StackTree
from symbolizer.files import Inputs
from symbolizer.locks import lazy_property
from symbolizer.model.changes import Change, Mapping
from symbolizer.model.names import NO_NAMES, Names, NameTree
from symbolizer.model.object_file import FileFinder
from symbolizer.native.captures import Captures
from symbolizer.native.recorder import SITE_KERNEL, SITE_RETURN, TAG_SHIFT, Scanned

if TYPE_CHECKING:
    from symbolizer.model.resolved import Resolved


class Cut(IntEnum):
    """Why an unwound stack ends where it does. The frames that it has are right in every case."""

    COMPLETE = 0
    """It reaches the thread's first function."""
    SHORT_COPY = 1
    """The copy of the stack ran out. `--call-graph dwarf,65528` copies the most that perf can."""
    NO_COPY = 2
    """No copy could hold the rest: it was on a page not in memory, on another stack, or popped."""
    MISSING_FILE = 3
    """The last frame's file is missing, damaged or another build."""
    NO_RULES = 4
    """The last frame's code has no call frame information, and keeps no frame pointer."""
    BAD_FRAME = 5
    """The last frame's rules lead to no caller: to where no code can be, or round in a loop."""
    UNSUPPORTED = 6
    """The process is neither x86-64 nor aarch64, as a 32-bit one, or its registers are missing."""
    TOO_DEEP = 7
    """The stack has more frames than the limit."""
    UNMAPPED = 8
    """It leads to an address that an address space lacks, as in a library not added yet."""


class StackCopies(Protocol):
    """The registers and stack bytes that `--call-graph dwarf` records instead of call chains.

    They are too large to keep, so a reader gives the means to stream them.
    The link registers that complete aarch64's call chains come the same way.
    """

    @property
    def repeated(self) -> U32:
        """The last samples are waits with the stacks of these samples, or with none for `NONE`."""

    def __len__(self) -> int:
        """How many samples have one."""

    def captures(self) -> Iterator[Captures]:
        """In batches, each valid until the next. A capture names its row of `Profile.samples`."""


@dataclass(frozen=True, eq=False)
class Unwound:
    """One unwound stack, innermost frame first."""

    addresses: U64
    """Run-time addresses."""
    is_return: Mask
    """Which of them follow a call. The first does not, nor one that a signal interrupted."""
    cut: Cut
    unmapped_address: int | None = None
    """With `Cut.UNMAPPED`, the run-time address that no mapping holds."""

    @property
    def lookup_addresses(self) -> U64:
        """The addresses to name: each return address minus 1."""
        return self.addresses - self.is_return

    def __len__(self) -> int:
        return len(self.addresses)


_YEAR_2262 = 2**63 / 1e9
"""Where the timestamps of pandas end."""
NEGATIVE_COUNT, NEGATIVE_PERIOD = 1, 2


@dataclass(frozen=True, slots=True)
class Event:
    """What a recording sampled, such as cycles."""

    name: str
    unit: str = "count"
    """The unit of the samples' periods."""
    has_chains: bool = False
    """Call stacks were asked for."""
    excludes_kernel: bool = False
    weighs_by_period: bool = False
    """Rank by periods even if they are equal: its samples count objects or waits of any size."""
    weighs_by_count: bool = False
    """Rank by counts even if periods differ: some are unknown, or the profile asks for that."""


class TscClock(NamedTuple):
    """How perf turns a cycle counter's value into its own time."""

    shift: int
    multiplier: int
    zero: int


class System(NamedTuple):
    """The machine that made a recording, as far as the recording says."""

    os: str = "linux"
    machine: str | None = None
    """As `uname -m` prints it."""
    release: str | None = None
    hostname: str | None = None
    recorded_at: float | None = None
    """When the recording ended, in Unix seconds; failing that, when its file last changed."""
    kernel_anchor: tuple[str, int] | None = None
    """A symbol of the Linux kernel, and its run-time address."""
    kernel_text: range | None = None
    """The run-time addresses that the recording gives the kernel. Its end is often a guess."""
    kernel_modules: tuple[tuple[str, range], ...] = ()
    """Each one's path and run-time addresses."""
    clock_id: int | None = None
    """The POSIX clock of the times; None for the profiler's own."""
    tsc: TscClock | None = None
    is_running: bool = False
    """It is this machine, in this boot."""
    kallsyms: Path | None = None
    """A copy from the recorded boot that is part of the recording."""

    @classmethod
    def common(cls, systems: Sequence["System"]) -> Self:
        """What several recordings agree on, and the end of the last."""

        def agreed(values: set[str | None]) -> str | None:
            return values.pop() if len(values) == 1 else None

        ends = (system.recorded_at for system in systems if system.recorded_at is not None)
        return cls(
            os=systems[0].os if systems else "linux",
            machine=agreed({system.machine for system in systems}),
            release=agreed({system.release for system in systems}),
            hostname=agreed({system.hostname for system in systems}),
            recorded_at=max(ends, default=None),
        )


class Recording(NamedTuple):
    """Where some samples are from."""

    path: str
    host: str | None
    recorded_at: float | None

    @classmethod
    def of(cls, profile: "Profile") -> Self:
        return cls(str(profile.path), profile.system.hostname, profile.system.recorded_at)

    @property
    def microseconds(self) -> int | None:
        """Since 1970. None for a time that is unknown, or that a damaged file claims."""
        if self.recorded_at is None or not 0 <= self.recorded_at < _YEAR_2262:
            return None
        # Scaling the whole time would round it twice.
        seconds, fraction = divmod(self.recorded_at, 1)
        return int(seconds) * 1_000_000 + round(fraction * 1e6)


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """A row for each sample. An unknown time is 0, and an unknown pid, tid or cpu is -1."""

    time: U64
    """Nanoseconds."""
    clock: U64
    """What the times of `Profile.changes` compare with: `time`, or a place in the file."""
    pid: I32
    tid: I32
    cpu: I32
    event: U32
    period: U64
    stack: U32
    comm: U32
    count: U64 | None = None
    """How many samples each row stands for, where a format adds them up; else one."""
    cut: U8 | None = None
    """After unwinding, why each stack ends early, or 0."""
    recording: U32 | None = None
    """Each one's place in `Profile.recordings`, where there are any."""
    negative: U8 | None = None
    """In a difference of profiles: `NEGATIVE_COUNT` and `NEGATIVE_PERIOD`, or 0."""

    @classmethod
    def of_scan(cls, scanned: Scanned, *, timed: bool = True) -> Self:
        """With every `comm` 0. Without `timed`, the clock counts the samples before each."""
        rows = scanned.samples
        time = rows["time"].copy()
        clock = time if timed else np.arange(len(rows), dtype=np.uint64)
        pid, tid, cpu, event, period, stack = (
            rows[name].copy() for name in ("pid", "tid", "cpu", "event", "period", "stack")
        )
        return cls(time, clock, pid, tid, cpu, event, period, stack, np.zeros(len(rows), np.uint32))

    def __len__(self) -> int:
        return len(self.time)

    @property
    def counts(self) -> U64:
        return np.ones(len(self), np.uint64) if self.count is None else self.count

    @property
    def periods_differ(self) -> bool:
        """Whether weighing by period gives other shares than counting does."""
        sizes = self.period if self.count is None else self.period / np.maximum(self.count, 0.5)
        return bool((sizes != sizes[:1]).any())

    @property
    def signed_counts(self) -> I64:
        return self._signed(self.counts, NEGATIVE_COUNT)

    @property
    def signed_periods(self) -> I64:
        return self._signed(self.period.clip(max=np.iinfo(np.int64).max), NEGATIVE_PERIOD)

    def _signed(self, magnitudes: U64, flag: int) -> I64:
        values = magnitudes.view(np.int64)
        return values if self.negative is None else np.where(self.negative & flag, -values, values)

    def with_signed(self, *, counts: I64, periods: I64) -> "Samples":
        negative = NEGATIVE_COUNT * (counts < 0) | NEGATIVE_PERIOD * (periods < 0)
        return replace(
            self,
            count=abs(counts).view(np.uint64),
            period=abs(periods).view(np.uint64),
            negative=negative.astype(np.uint8) if negative.any() else None,
        )

    @property
    def recordings(self) -> U32:
        """Each one's place in `Profile.all_recordings`."""
        return np.zeros(len(self), np.uint32) if self.recording is None else self.recording

    def take(self, rows: Indexes | Mask) -> "Samples":
        return _take(self, rows)


@dataclass(frozen=True, eq=False, repr=False)
class Sites:
    """A row for each distinct address in the stacks."""

    address: U64
    """As recorded: a run-time address, and for a caller the one after its call."""
    pid: I32
    """Whose address space it is in; `KERNEL_PID` for the kernel's."""
    flags: U8
    pinned: U32 | None = None
    """Where the recording ties a site to a mapping, its place in `Profile.pinned`; else `NONE`."""
    name: U32 | None = None
    """Its row in `Profile.recorded_names`; 0 where the recording has no name."""

    @classmethod
    def of_scan(cls, scanned: Scanned) -> Self:
        rows = scanned.sites
        flags = (rows["flags"] & (1 << TAG_SHIFT) - 1).astype(np.uint8)
        return cls(rows["address"].copy(), rows["pid"].copy(), flags)

    def __len__(self) -> int:
        return len(self.address)

    @property
    def in_kernel(self) -> Mask:
        return (self.flags & SITE_KERNEL).astype(bool)

    @property
    def is_return(self) -> Mask:
        return (self.flags & SITE_RETURN).astype(bool)

    def take(self, rows: Indexes) -> "Sites":
        return _take(self, rows)


class RecoveredBiases(NamedTuple):
    mappings: dict[Mapping, list[Mapping]]
    """What lies in the place of each mapping that had lost its bias."""
    warnings: list[str]


_Columns = TypeVar("_Columns", Samples, Sites)


def _take(table: _Columns, rows: Indexes | Mask) -> _Columns:
    columns = {column.name: getattr(table, column.name) for column in fields(table)}
    return replace(table, **{name: c[rows] for name, c in columns.items() if c is not None})


class FormatHooks:
    """The steps of naming that only a recording's format can take, in the order in which they run.

    A reader overrides those that it needs. The others change nothing.
    """

    has_symbol_tables = False

    def stored_result(self, profile: "Profile") -> "Resolved | None":
        """The finished result, if the file holds one. No later step runs then."""
        return None

    def place_files(self, profile: "Profile", finder: FileFinder) -> "Profile":
        """Add the mappings that cannot be known without the mapped files."""
        return profile

    def recover_biases(self, sampled: dict[Mapping, Sites]) -> RecoveredBiases:
        """Place each mapping that `has_lost_bias`, by the sites in it."""
        return RecoveredBiases({mapping: [] for mapping in sampled}, [])

    def symbol_tables(self, mapping: Mapping) -> Iterable[tuple[NameTree, int]]:
        """The recording's own symbol tables for a mapping, best first, each with its bias."""
        return ()

    def prune(self, resolved: "Resolved") -> "Resolved":
        """Remove the frames that the format hides, which are known only by their names."""
        return resolved

    def for_writers(self) -> "FormatHooks":
        """What is still needed once the profile has been named. It can be pickled."""
        return NO_HOOKS


NO_HOOKS = FormatHooks()


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """A recording before it is named, from `read_profile`. `len` is its number of samples.

    It pickles whole. Its columns of samples, stacks and mappings are internal, and may change.
    """

    path: Path
    format: str
    events: Sequence[Event]
    samples: Samples
    stacks: StackTree
    """Over rows of `sites`. `samples.stack` has its nodes."""
    sites: Sites
    comms: Sequence[str]
    """The thread names that `samples.comm` indexes."""
    changes: Sequence[Change] = ()
    """In any order of time. Of two with one time, the later here happened later."""
    system: System = field(default_factory=System)
    recordings: Sequence[Recording] = ()
    """Those that it was merged or exported from."""
    pinned: Sequence[Mapping] = ()
    recorded_names: Names = NO_NAMES
    stack_copies: StackCopies | None = None
    hooks: FormatHooks = NO_HOOKS
    lost: int = 0
    """How many samples the profiler had to drop."""
    warnings: Sequence[str] = ()
    recorded_fingerprint: str | None = None
    """Where the reader corrected times or tids, the `fingerprint` of those in the file."""
    inputs: Inputs = field(default_factory=Inputs)
    """Its own file and, once it is named, those that the settings name."""

    def __len__(self) -> int:
        """The number of samples."""
        return len(self.samples) if self.samples.count is None else int(self.samples.count.sum())

    @property
    def all_recordings(self) -> Sequence[Recording]:
        return self.recordings or [Recording.of(self)]

    @lazy_property
    def site_frames(self) -> U64:
        """For each site, how many frames of all samples it is."""
        totals = self.stacks.totals(self.samples.stack, self.samples.counts)
        return add_up(self.stacks.site[1:], totals[1:], len(self.sites))

    def without_naming_data(self) -> "Profile":
        """For a profile that has been named: `Resolved.locations` has its own names by then."""
        sites = replace(self.sites, name=None)
        return replace(self, sites=sites, recorded_names=NO_NAMES, hooks=self.hooks.for_writers())

    @property
    def fingerprint(self) -> str:
        """Tells recordings apart, so that an archive's JIT and kernel files serve no other."""
        if self.recorded_fingerprint:
            return self.recorded_fingerprint
        samples = self.samples
        sums = (int(column.sum(dtype=np.uint64)) for column in (samples.time, samples.tid))
        return "-".join(f"{number:x}" for number in (len(samples), *sums))

    def __repr__(self) -> str:
        events = ", ".join(event.name for event in self.events)
        return f"<Profile {self.path} ({self.format}): {len(self):,} samples of {events}>"
