"""The anonymous regions of a process, and where in them the unnamed samples lie."""

from collections.abc import Iterable

import numpy as np

from symbolizer.columns.arrays import U64
from symbolizer.columns.ids import groups
from symbolizer.doctor.findings import AnonymousRegion
from symbolizer.model.changes import Mapping

_HOTTEST = 5


def anonymous_regions(
    mappings: Iterable[Mapping], addresses: U64, samples: U64
) -> list[AnonymousRegion]:
    """Those that hold any of these run-time addresses, the busiest first."""
    spans: list[list[int]] = []
    # A region is announced again each time that it grows, or its rights change.
    for start, end in sorted({(m.start, m.end) for m in mappings if m.start < m.end}):
        if spans and start < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], end)
        else:
            spans.append([start, end])
    addresses, ids = np.unique_inverse(addresses)
    counts = np.zeros(len(addresses), np.int64)
    np.add.at(counts, ids, samples.astype(np.int64))
    starts = np.array([start for start, _ in spans], np.uint64)
    regions = []
    for number, rows in groups(np.searchsorted(starts, addresses, side="right") - 1):
        if number >= 0:
            top = rows[np.argsort(-counts[rows], kind="stable")[:_HOTTEST]]
            hottest = list(zip(addresses[top].tolist(), counts[top].tolist(), strict=True))
            start, end = spans[number]
            regions.append(AnonymousRegion(start, end, int(counts[rows].sum()), hottest))
    return sorted(regions, key=lambda region: -region.samples)
