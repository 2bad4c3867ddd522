"""Makes a profile of scanned stacks, their values and the memory map after them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from symbolizer.errors import FormatError
from symbolizer.formats.input import Input
from symbolizer.model.changes import DELETED, Kind, Mapping
from symbolizer.model.profile import Event, Profile, Samples, Sites
from symbolizer.native.recorder import Scanned

_NO_MAP = "it has no memory map, as when it is cut short, so nothing places its addresses"


class Values(NamedTuple):
    """What each scanned stack holds of one event. A float is cut to a whole number."""

    event: Event
    counts: NDArray[Any]
    periods: NDArray[Any]


def assemble(
    source: Input,
    scanned: Scanned,
    values: Sequence[Values],
    mappings: Sequence[Mapping],
    warnings: Sequence[str],
) -> Profile:
    """The first of `values` is the default event."""
    counts, periods = (np.array([v[column] for v in values]) for column in (1, 2))
    if not max(counts.sum(dtype=float), periods.sum(dtype=float)) < 2.0**63:
        raise FormatError("damaged: its values add up to more than 63 bits hold")
    counts, periods = counts.astype(np.uint64), periods.astype(np.uint64)
    event, row = np.nonzero(counts | periods)
    samples = replace(
        Samples.of_scan(scanned).take(row),
        event=event.astype(np.uint32),
        count=counts[event, row],
        period=periods[event, row],
    )
    return Profile(
        path=source.path,
        format="gperftools",
        events=[one.event for one in values],
        samples=samples,
        stacks=scanned.stacks,
        sites=Sites.of_scan(scanned),
        comms=[_program(mappings)],
        changes=mappings,
        warnings=warnings if mappings else [*warnings, _NO_MAP],
    )


def _program(mappings: Sequence[Mapping]) -> str:
    """The name of the first file that is no library."""
    names = (PurePosixPath(m.file.path).name for m in mappings if m.file.kind is Kind.FILE)
    return next((name for name in names if ".so" not in name), "[unknown]").removesuffix(DELETED)
