"""The text of `perf script -F +pid`."""

from typing import IO

import numpy as np

from symbolizer.analysis.labels import UNKNOWN, Frames
from symbolizer.analysis.selection import Weight
from symbolizer.columns import text
from symbolizer.columns.arrays import LAST, NONE, U64, Indexes
from symbolizer.columns.ids import renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.errors import FileError
from symbolizer.model.changes import Kind, Mapping
from symbolizer.model.locations import Mark
from symbolizer.model.printable import printable
from symbolizer.model.profile import Profile, Samples
from symbolizer.model.resolved import Resolved
from symbolizer.model.script_names import script_names_in
from symbolizer.model.status import DISTRUSTED

MOST_REPEATED_LINES = 1 << 26
_UNTIMED_STEP = 1_000_000


def write(resolved: Resolved, stream: IO[bytes], weight: Weight) -> None:
    """Each sample shows its own period, so `weight` plays no part."""
    profile = resolved.profile
    words = _site_lines(resolved)
    comms = Strings.of(map(_comm, profile.comms))
    events = Strings.of(printable(event.name) for event in profile.events)
    order = np.argsort(profile.samples.time, kind="stable")
    is_timed, counts = profile.samples.time.any(), _counts(profile)[order]
    ends = np.cumsum(counts)
    for chunk in text.chunks(len(profile)):
        # A row that stands for several samples is repeated, and they share its period.
        rows = np.searchsorted(ends, chunk, side="right")
        samples, count = profile.samples.take(order[rows]), counts[rows].astype(np.uint64)
        share, rest = np.divmod(samples.period, count)
        period = share + (ends[rows] - chunk <= rest)
        time = samples.time if is_timed else (chunk + 1) * _UNTIMED_STEP
        heads = text.fill(
            b"{} {}{}: {} {}: \n",
            comms.take(samples.comm),
            _ids(samples),
            _seconds(time),
            text.numbers(period, 10),
            events.take(samples.event),
        )
        tails = text.repeated(b"\n", len(chunk))
        stacks, picks = renumber(samples.stack, len(profile.stacks))
        text.write_records(stream, heads, profile.stacks.rows(stacks), picks, words, tails)


def _counts(profile: Profile) -> Indexes:
    counts = profile.samples.counts.astype(np.int64)
    repeats = (counts - 1).clip(0) @ (profile.stacks.lengths[profile.samples.stack] + 2.0)
    if repeats > MOST_REPEATED_LINES:
        cause = f"its {len(profile):,} added-up samples are too many to write one by one"
        raise FileError(profile.path, f"{cause}; choose a format other than perf-script")
    return counts


def _comm(name: str) -> str:
    """To viewers, a line that starts with `#` is a comment, ` ` a frame, and `{` JSON."""
    name = printable(name or UNKNOWN)
    return f"\\x{ord(name[0]):02x}{name[1:]}" if name[0] in "# {" else name


def _function(name: str) -> str:
    """The Firefox Profiler drops a frame that starts with `(`, as `(anonymous namespace)` does."""
    if name.startswith("("):
        inside, _, rest = name[1:].partition(")")
        name = f"{{{inside}}}{rest}"
    return printable(name)


def _module(path: str | None) -> str:
    """The Firefox Profiler takes the line's last parentheses for the module."""
    return printable(path or UNKNOWN).replace("(", r"\x28").replace(")", r"\x29")


def _ids(samples: Samples) -> Strings:
    tid = np.where(samples.tid < 0, samples.pid, samples.tid).clip(0)
    pid, tids = np.where(samples.pid < 0, tid, samples.pid), text.numbers(tid)
    gap = text.runs(b" ", (6 - tids.sizes.view(np.int32)).clip(1))
    cpu = text.fill(b"[{}] ", text.numbers(samples.cpu.clip(0), 3, pad=b"0"))
    known_cpu = text.only(samples.cpu >= 0, cpu)
    return text.fill(b"{}/{}{}{}", text.numbers(pid, 5), tids, gap, known_cpu)


def _seconds(time: Indexes) -> Strings:
    seconds, microseconds = np.divmod(time // 1000, 1_000_000)
    return text.fill(b"{}.{}", text.numbers(seconds, 5), text.numbers(microseconds, 6, pad=b"0"))


def _site_lines(resolved: Resolved) -> Strings:
    """For each site, a line for each of its frames."""
    frames = Frames(resolved.locations)
    by_site = frames.by_location.take(resolved.site_location)
    frame = by_site.items
    # A script's name stays whole, as the text has no other place for its file.
    scripts = np.isin(frames.raw_name, list(script_names_in(frames.raw_names)))
    whole_names = frames.raw_names.decoded() if scripts.any() else []
    labels = Strings.of(map(_function, [*frames.labels, UNKNOWN, *whole_names]))
    label = np.where(frames.named, frames.label, len(frames.labels))
    label[scripts] = len(frames.labels) + 1 + frames.raw_name[scripts]
    modules = Strings.of([*map(_module, frames.modules), "inlined"])
    offsets = np.repeat(resolved.site_offset, by_site.lengths)
    is_return = np.repeat(resolved.profile.sites.is_return, by_site.lengths)
    lines = text.paste(
        b"\t",
        text.numbers(np.repeat(_addresses(resolved), by_site.lengths), 16, hex=True),
        b" ",
        labels.take(label[frame]),
        text.only(
            frames.named[frame] & (offsets != NONE),
            text.paste(b"+0x", text.numbers(offsets + is_return.astype(np.uint64), hex=True)),
        ),
        b" (",
        modules.take(np.where(frames.inlined, len(frames.modules), frames.module)[frame]),
        b")\n",
    )
    return text.join_rows(Ragged(by_site.starts, np.arange(len(frame), dtype=np.uint32)), lines)


def _addresses(resolved: Resolved) -> U64:
    """As in perf's call chains: a file offset in a user's file, and else the run-time address.

    The text has no build-ids, so an offset into a refused file would let readers name it wrongly.
    """
    sites, locations = resolved.profile.sites, resolved.locations
    shifts = np.array([_shift(region.mapping) for region in resolved.regions], np.uint64)
    translated = np.array([Mark.TRANSLATED in part.marks for part in locations.parts], bool)
    refused = np.isin(locations.status, DISTRUSTED)
    stays = sites.in_kernel | (translated[locations.part] | refused)[resolved.site_location]
    return np.where(stays, sites.address, sites.address - shifts[resolved.site_region])


def _shift(mapping: Mapping) -> int:
    is_placed = mapping.file.kind in (Kind.FILE, Kind.VDSO) and mapping.bias is None
    return (mapping.start - mapping.offset) & LAST if is_placed else 0
