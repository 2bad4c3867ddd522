"""What each frame is called in reports, stacks and tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import U8, U32, Indexes, Mask
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.model.changes import DELETED, Kind, RecordedFile
from symbolizer.model.locations import LocationColumns

UNKNOWN = "[unknown]"


def base_name(module: str) -> str:
    return module.removesuffix(DELETED).rstrip("/").rpartition("/")[2] or module


def placeholder(module: str | None) -> str:
    """What stands for an unnamed frame of a module."""
    if not module or (
        module.startswith(("/", "[anon", "[heap", "[stack"))
        and RecordedFile.of_user_path(module).kind is Kind.ANONYMOUS
    ):
        return UNKNOWN
    name = base_name(module)
    return name if name.startswith("[") else f"[{name}]"


class Grouping(NamedTuple):
    firsts: Indexes
    """One frame of each group."""
    by_location: Ragged
    """For each location, the groups of its frames, innermost first."""


@dataclass(frozen=True, eq=False)
class Frames:
    """A row for each frame of each location. A location without any gets one, unnamed."""

    by_location: Ragged
    label: U32
    """Its place in `labels`: its function, or else its module's placeholder."""
    raw_name: U32
    """Its place in `raw_names`, where it is `named`."""
    named: Mask
    module: U32
    file: U32
    line: U32
    column: U32
    start_line: U32
    inlined: Mask
    part: U32
    """Its place in the locations' `parts`."""
    status: U8
    labels: Sequence[str]
    raw_names: Strings
    modules: Sequence[str | None]
    files: Sequence[str]
    """An unknown one is empty."""
    aliases: Strings | None
    """For each location, as in `Names`."""

    @classmethod
    def of(cls, locations: LocationColumns, *, with_labels: bool = True) -> Self:
        """Without labels, which take most of the time, `label` only tells raw names apart."""
        names = locations.names
        lengths = np.maximum(names.chains.lengths, 1)
        by_location = Ragged.of_lengths(lengths, np.arange(lengths.sum()))
        frame = np.full(len(by_location.items), len(names.line))
        frame[np.repeat(names.chains.lengths > 0, lengths)] = names.chains.items
        function = np.append(names.function, np.int64(len(names.raw_names)))[frame]
        part = np.repeat(locations.part, lengths)
        modules, part_module = _numbered([part.module for part in locations.parts])
        module = part_module[part]
        labels, label_ids = (
            list[str](),
            np.arange(len(names.raw_names) + len(modules), dtype=np.uint32),
        )
        if with_labels:
            labels, label_ids = _numbered([*names.functions, *map(placeholder, modules)])
        named = np.append(names.raw_names.sizes, np.uint32(0))[function] > 0
        files, file_ids = _numbered([*names.files.decoded(), ""])
        inlined = np.ones(len(frame), bool)
        inlined[by_location.starts[1:] - np.uint64(1)] = False
        return cls(
            by_location=by_location,
            label=label_ids[np.where(named, function, len(names.raw_names) + module)],
            raw_name=function.astype(np.uint32),
            named=named,
            module=module,
            file=file_ids[np.append(names.file, np.int64(len(names.files)))[frame]],
            line=np.append(names.line, np.uint32(0))[frame],
            column=np.append(names.all_columns, np.uint32(0))[frame],
            start_line=np.append(names.all_start_lines, np.uint32(0))[frame],
            inlined=inlined,
            part=part,
            status=np.repeat(locations.status, lengths),
            labels=labels,
            raw_names=names.raw_names,
            modules=modules,
            files=files,
            aliases=names.aliases,
        )

    def group(self, *columns: NDArray[Any]) -> Grouping:
        """Number the frames so that those that agree in these columns share a number."""
        firsts, ids = distinct_rows(*columns)
        return Grouping(firsts, Ragged(self.by_location.starts, ids))


def _numbered(values: Sequence[Any]) -> tuple[list[Any], U32]:
    numbers = dict(zip(dict.fromkeys(values), count(), strict=False))
    return list(numbers), np.fromiter(map(numbers.__getitem__, values), np.uint32, len(values))
