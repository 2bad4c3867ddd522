"""Recovers the load bias of a PIE, which FreeBSD did not log at exec before release 14.

The bias is a whole number of pages, and only under the right one do return addresses follow calls.
"""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U64
from symbolizer.errors import FileError
from symbolizer.formats.placing_files import in_code
from symbolizer.formats.pmclog.loads import Launch, MapIn
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.object_file import Linking, ObjectFile, Processor
from symbolizer.model.profile import FormatHooks, RecoveredBiases, Sites
from symbolizer.modules.calls import follows_call

MOST_PAGES = 1 << 18
_PIVOTS, _MOST_SITES, _LEAST_SHARE = 8, 96, 0.8
_BIAS_WITHOUT_ASLR = {Processor.X86_64: 0x1021000, Processor.X86: 0x1001000}
_GUESSED = "its names are a guess, from the address that it has without ASLR (%#x)"
_UNKNOWN = "its samples have no names. Check that the file is the build that ran"


class LostBias(NamedTuple):
    launch: Launch
    file: ObjectFile


def code_mappings(
    load: MapIn | Launch, recorded: RecordedFile, file: ObjectFile, bias: int
) -> list[Mapping]:
    """The pages of each executable segment, ascending."""
    page, mappings = load.page_size, []
    for segment in file.code_segments:
        start, end = segment.address, segment.address + segment.memory_size
        if file.linking is not Linking.UNLINKED:  # the boot loader packs those more tightly
            start, end = start // page * page, -(-end // page) * page
        first = (bias + start) & LAST
        last = min(first + end - start, LAST + 1)
        mappings.append(Mapping(load.time, load.pid, first, last, recorded, bias=bias & LAST))
    return sorted(mappings, key=lambda mapping: mapping.start)


@dataclass(frozen=True)
class LostBiases(FormatHooks):
    lost: dict[Mapping, LostBias]

    def recover_biases(self, sampled: dict[Mapping, Sites]) -> RecoveredBiases:
        found: dict[Mapping, list[Mapping]] = {}
        doubts: Counter[tuple[str, str]] = Counter()
        for beneath, sites in sampled.items():
            launch, file = self.lost[beneath]
            bias = _by_call_sites(file, sites.address[sites.is_return], launch.page_size)
            if bias is None:
                bias = _by_default(file, sites.address)
                doubts[launch.file.path, _UNKNOWN if bias is None else _GUESSED % bias] += 1
            found[beneath] = [] if bias is None else code_mappings(launch, launch.file, file, bias)
        warnings = [
            f"{path}: the log lacks its load address, and for {count:,} of its runs the call sites "
            f"do not tell it; {outcome}"
            for (path, outcome), count in doubts.items()
        ]
        return RecoveredBiases(found, warnings)


def _spread(addresses: U64, most: int) -> U64:
    return addresses.take(np.linspace(0, len(addresses) - 1, min(most, len(addresses)), dtype=int))


def _by_call_sites(file: ObjectFile, return_addresses: U64, page: int) -> int | None:
    """Some of the addresses may be junk, or lie in generated code."""
    sites = _spread(np.unique(return_addresses), _MOST_SITES)
    spans = [(s.address // page, (s.address + s.file_size) // page + 1) for s in file.code_segments]
    page_count = sum(end - start for start, end in spans)
    # One address in 10 to 30 follows a call by chance, and each page is another chance.
    if not 0 < page_count <= MOST_PAGES or len(sites) < (needed := 3 + int(math.log10(page_count))):
        return None
    pages = np.concatenate([np.arange(*span, dtype=np.uint64) for span in spans]) * np.uint64(page)
    pivots = _spread(sites, _PIVOTS)[:, None]
    links = pages + pivots % np.uint64(page)
    with suppress(FileError):
        if (fits := follows_call(file, links.ravel())) is None or not fits.any():
            return None
        biases = np.unique((pivots - links).ravel()[fits])
        links = sites - biases[:, None]
        if (fits := follows_call(file, links.ravel())) is None:
            return None
        hits = fits.reshape(links.shape).sum(axis=1)
        hits[(hits < needed) | (hits < _LEAST_SHARE * in_code(file, links).sum(axis=1))] = 0
        if np.count_nonzero(2 * hits > hits.max()) == 1:
            return int(biases[hits.argmax()])
    return None


def _by_default(file: ObjectFile, addresses: U64) -> int | None:
    bias = _BIAS_WITHOUT_ASLR.get(file.processor)
    if bias is None or not file.segments or file.segments[0].address:
        return None
    return bias if in_code(file, addresses - np.uint64(bias)).mean() >= 0.5 else None
