"""What pprof and OTLP state alike of a recording: locations, mappings, lines and sample types."""

from typing import NamedTuple

import numpy as np

from symbolizer.columns import text
from symbolizer.columns.arrays import LAST, Indexes
from symbolizer.columns.ids import highest, present
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.formats.pprof_proto import Line
from symbolizer.model.changes import Kind, Mapping, RecordedFile
from symbolizer.model.resolved import Resolved
from symbolizer.native.protobuf import Contents, Repeated, owners, without


def type_names(event: str, *, is_alone: bool) -> tuple[str, str]:
    """The sample types of an event's count and period, as pprof's own profiles call them."""
    if event.endswith("_space"):
        return event.removesuffix("_space") + "_objects", event
    if event == "delay":
        return "contentions", event
    if event == "samples":  # two types must not share a name
        return event, "events"
    return "samples" if is_alone else f"{event}_samples", event


class Stated(NamedTuple):
    """A mapping in the form by which pprof places its addresses rightly."""

    file: RecordedFile
    name: str
    start: int
    limit: int
    offset: int = 0


class Located:
    """Locations and mappings are numbered from 1."""

    def __init__(self, resolved: Resolved) -> None:
        # An address is looked up as it stands, so a caller's must lie within its call.
        profile, regions = resolved.profile, resolved.regions
        address = profile.sites.address - profile.sites.is_return
        biases = [_known_bias(region.mapping) or 0 for region in regions]
        address -= np.array(biases, np.uint64)[resolved.site_region]
        sites, location = distinct_rows(address, resolved.site_region, resolved.site_location)
        self.of_site = location + np.uint32(1)
        """Each site's location."""
        self.sites = sites
        """For each location, one of its sites."""
        self.address, region = address[sites], resolved.site_region[sites]

        used = [number for number in present(region, len(regions)).tolist() if number]
        used.sort(key=lambda number: not _may_be_main(regions[number].mapping))
        ids = np.zeros(len(regions), np.uint32)
        ids[used] = np.arange(1, len(used) + 1)
        self.mapping = ids[region]
        """For each location; 0 for none."""
        lowest = ~highest(region, ~self.address, len(regions))
        last = highest(region, self.address, len(regions))
        self.mappings: list[Stated] = []
        for number in used:
            stated = _as_stated(regions[number].mapping, profile.system.kernel_anchor)
            # One region stands for all of a process's anonymous memory, or all of the kernel.
            if stated.file.kind in (Kind.ANONYMOUS, Kind.KERNEL):
                limit = max(stated.limit, min(last.item(number) + 1, LAST))
                stated = stated._replace(start=min(stated.start, lowest.item(number)), limit=limit)
            self.mappings.append(stated)


class SiteLines:
    """A line for each named frame of some sites, and the distinct functions of those lines.

    `site_table` tells which table of functions each site uses, where there are several.
    """

    def __init__(
        self, resolved: Resolved, sites: Indexes, site_table: Indexes | None = None
    ) -> None:
        names = resolved.locations.names
        chains = names.chains.take(resolved.site_location[sites])
        chains = chains.keeping(names.raw_names.sizes[names.function[chains.items]] > 0)
        self._counts, frames = chains.lengths, chains.items
        self.site = owners(chains.lengths)
        """For each line, its place among the sites."""
        self.line, self._column = names.line[frames], names.all_columns[frames]
        table = np.zeros_like(frames) if site_table is None else site_table[self.site]
        keys = table, names.function[frames], names.file[frames], names.all_start_lines[frames]
        firsts, self._function = distinct_rows(*keys)
        self.table, name, file, self.start_line = (key[firsts] for key in keys)
        """These and the following have a row for each function."""
        self.names = [names.functions[number] for number in name.tolist()]
        self.raw_names, self.files = names.raw_names.take(name), names.files.take(file)

    def encoded(self, function_ids: Indexes) -> Repeated:
        """The lines of each site."""
        lines = text.paste(
            Line.function.encode(function_ids[self._function]),
            Line.line.encode(self.line),
            Line.column.encode(self._column),
        )
        return Repeated(self._counts, lines)


def with_lines(locations: Strings, field: Contents, rows: Indexes, lines: Repeated) -> Strings:
    """The locations at `rows`, which ascend, get these lines.

    Those that get any lose their own: Go's profiler gives C code that it cannot name one line,
    of a function with an empty name.
    """
    counts = np.zeros(len(locations), np.int64)
    counts[rows] = lines.counts
    bare = without(text.only(counts > 0, locations), field)
    added = field.encode_lists(Repeated(counts, lines.items))
    return text.paste(text.only(counts == 0, locations), bare, added)


def _as_stated(mapping: Mapping, anchor: tuple[str, int] | None) -> Stated:
    file, path = mapping.file, mapping.file.path
    if file.kind is Kind.KERNEL and anchor:  # perf's way to give the shift of KASLR
        symbol, address = anchor
        return Stated(file, path + symbol, start=address, limit=LAST, offset=address)
    if _known_bias(mapping) is not None:  # the whole address space means link-time addresses
        return Stated(file, path, start=0, limit=LAST)
    if mapping.start == 0 and mapping.end >= LAST and file.kind is not Kind.KERNEL:
        # These are file offsets or, without the file, addresses of an unknown kind.
        return Stated(file, path, start=0, limit=1 if file.refusal else LAST >> 1)
    return Stated(file, path, mapping.start, min(mapping.end, LAST), mapping.offset & LAST)


def _known_bias(mapping: Mapping) -> int | None:
    """The bias of a mapping that has no file offset, unless it was guessed for a missing file."""
    is_guess = mapping.file.refusal and mapping.start
    return None if mapping.bias is None or is_guess else mapping.bias & LAST


def _may_be_main(mapping: Mapping) -> bool:
    """pprof takes the first mapping for the program itself."""
    return mapping.file.kind is Kind.FILE and ".so" not in mapping.file.path
