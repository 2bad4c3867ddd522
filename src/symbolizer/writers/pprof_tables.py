"""What pprof and OTLP state alike of a recording: its locations, mappings and sample types."""

from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Indexes
from symbolizer.columns.ids import present
from symbolizer.columns.strings import distinct_rows
from symbolizer.model.changes import Kind, Mapping, RecordedFile
from symbolizer.model.resolved import Resolved


def type_names(event: str, *, is_alone: bool) -> tuple[str, str]:
    """The sample types of an event's count and period, as pprof's own profiles call them."""
    if event.endswith("_space"):
        return event.removesuffix("_space") + "_objects", event
    if event == "delay":
        return "contentions", event
    if event == "samples":  # two types must not share a name
        return event, "events"
    return "samples" if is_alone else f"{event}_samples", event


class Located(NamedTuple):
    """Locations and mappings are numbered from 1."""

    of_site: U32
    """Each site's location."""
    sites: Indexes
    """For each location, one of its sites."""
    address: U64
    mapping: U32
    """0 for none."""
    paths: list[str]
    """This and the following have a row for each mapping."""
    files: list[RecordedFile]
    start: U64
    limit: U64
    offset: U64

    @classmethod
    def of(cls, resolved: Resolved) -> "Located":
        # An address is looked up as it stands, so a caller's must lie within its call.
        profile, regions = resolved.profile, resolved.regions
        address = profile.sites.address - profile.sites.is_return
        biases = [_known_bias(region.mapping) or 0 for region in regions]
        address -= np.array(biases, np.uint64)[resolved.site_region]
        sites, location = distinct_rows(address, resolved.site_region, resolved.site_location)
        address, region = address[sites], resolved.site_region[sites]

        used = [number for number in present(region, len(regions)).tolist() if number]
        used.sort(key=lambda number: not _may_be_main(regions[number].mapping))
        ids = np.zeros(len(regions), np.uint32)
        ids[used] = np.arange(1, len(used) + 1)
        mapping, mappings = ids[region], [regions[number].mapping for number in used]
        stated = [_as_stated(one, profile.system.kernel_anchor) for one in mappings]
        start = np.array([0] + [one.start for one in stated], np.uint64)
        limit = np.array([0] + [one.limit for one in stated], np.uint64)
        # One region stands for all of a process's anonymous memory, and one for all of the kernel.
        kinds = (m.file.kind in (Kind.ANONYMOUS, Kind.KERNEL) for m in mappings)
        grows = np.array([False, *kinds])[mapping]
        np.minimum.at(start, mapping[grows], address[grows])
        np.maximum.at(limit, mapping[grows], address[grows] + (address[grows] < LAST))
        return cls(
            of_site=location + np.uint32(1),
            sites=sites,
            address=address,
            mapping=mapping,
            paths=[one.name for one in stated],
            files=[one.file for one in mappings],
            start=start[1:],
            limit=limit[1:],
            offset=np.array([one.offset for one in stated], np.uint64),
        )


class _Stated(NamedTuple):
    """A mapping in the form by which pprof places its addresses rightly."""

    name: str
    start: int
    limit: int
    offset: int = 0


def _as_stated(mapping: Mapping, anchor: tuple[str, int] | None) -> _Stated:
    path = mapping.file.path
    if mapping.file.kind is Kind.KERNEL and anchor:  # perf's way to give the shift of KASLR
        symbol, address = anchor
        return _Stated(path + symbol, start=address, limit=LAST, offset=address)
    if _known_bias(mapping) is not None:  # the whole address space means link-time addresses
        return _Stated(path, start=0, limit=LAST)
    if mapping.start == 0 and mapping.end >= LAST and mapping.file.kind is not Kind.KERNEL:
        # These are file offsets or, without the file, addresses of an unknown kind.
        return _Stated(path, start=0, limit=1 if mapping.file.refusal else LAST >> 1)
    return _Stated(path, mapping.start, min(mapping.end, LAST), mapping.offset & LAST)


def _known_bias(mapping: Mapping) -> int | None:
    """The bias of a mapping that has no file offset, unless it was guessed for a missing file."""
    is_guess = mapping.file.refusal and mapping.start
    return None if mapping.bias is None or is_guess else mapping.bias & LAST


def _may_be_main(mapping: Mapping) -> bool:
    """pprof takes the first mapping for the program itself."""
    return mapping.file.kind is Kind.FILE and ".so" not in mapping.file.path
