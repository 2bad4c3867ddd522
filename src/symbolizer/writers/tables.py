"""Results as Arrow tables. docs/outputs.md describes every column."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from symbolizer.analysis.kinds import CODES, location_codes, mark_names
from symbolizer.analysis.labels import Frames
from symbolizer.analysis.namesakes import namesakes_apart
from symbolizer.columns.arrays import LAST, NONE, U32, Indexes, Mask
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.formats.parquet import CUT_NAMES, VERSION, VERSION_KEY, importing
from symbolizer.locks import lazy_property
from symbolizer.model.locations import LocationColumns
from symbolizer.model.resolved import Region, Resolved
from symbolizer.model.status import STATUSES

with importing("pyarrow"):
    import pyarrow as pa

if TYPE_CHECKING:
    import pandas as pd

_OF_LEAF = (
    "address",
    "label",
    "function",
    "module",
    "file",
    "line",
    "code",
    "status",
    "trust",
    "marks",
    "build_id",
    "start",
    "offset",
)


class ResultTable(StrEnum):
    SAMPLES = "samples"
    STACKS = "stacks"
    FRAMES = "frames"


class LookupTable(StrEnum):
    ADDRESSES = "addresses"
    FRAMES = "frames"


class ResultTables:
    """Holds only the stacks that samples have, and the frames that those stacks have."""

    def __init__(self, resolved: Resolved) -> None:
        profile = resolved.profile
        self._resolved, self._frames = resolved, Frames(resolved.locations)
        tree, self._tree_stack = profile.stacks.take(profile.samples.stack)
        self._tree, self._sites = tree.renumber_sites(len(profile.sites))
        self._first_samples, self.sample_stack = distinct_rows(self._tree_stack)
        self._chains = self._frames.by_location.take(resolved.site_location[self._sites])

    def __getitem__(self, table: ResultTable) -> pa.Table:
        return getattr(self, table)()

    @lazy_property
    def stack_frames(self) -> Ragged:
        """Each stack's rows in the table of frames, innermost first."""
        frame_ids = np.arange(len(self._chains.items), dtype=np.uint32)
        sites = self._tree.rows(self._tree_stack[self._first_samples])
        return sites.compose(Ragged(self._chains.starts, frame_ids))

    def samples(self) -> pa.Table:
        profile, samples = self._resolved.profile, self._resolved.profile.samples
        leaf_frames = self._tree.at_leaves(self._chains.starts)[self._tree_stack]
        leaf = pa.array(leaf_frames, mask=self._tree_stack == 0)
        leaves = self.frames().select(_OF_LEAF).take(leaf)
        cut = np.zeros(len(samples), np.uint8) if samples.cut is None else samples.cut
        columns = {
            "event": _names((event.name for event in profile.events), samples.event),
            "time": pa.array(samples.time.view(np.int64), mask=samples.time == 0),
            "pid": pa.array(samples.pid, mask=samples.pid < 0),
            "tid": pa.array(samples.tid, mask=samples.tid < 0),
            "cpu": pa.array(samples.cpu, mask=samples.cpu < 0),
            "comm": _names(profile.comms, samples.comm),
            "count": samples.signed_counts,
            "period": samples.signed_periods,
            "stack": self.sample_stack,
            "cut": _names(CUT_NAMES, cut),
        }
        columns |= {name: _compacted(leaves[name].chunk(0)) for name in _OF_LEAF}
        recordings, recording = profile.all_recordings, samples.recordings
        ends = pa.array([one.microseconds for one in recordings], pa.timestamp("us", "UTC"))
        columns["profile"] = _names((one.path for one in recordings), recording)
        columns["host"] = _names((one.host for one in recordings), recording)
        return _table(columns | {"recorded_at": ends.take(recording)})

    def stacks(self) -> pa.Table:
        return stacks_table(np.arange(len(self.stack_frames)), self.stack_frames)

    def frames(self) -> pa.Table:
        resolved, chains = self._resolved, self._chains
        site, apart = np.repeat(self._sites, chains.lengths), namesakes_apart(resolved.locations)
        return _table(
            {
                "frame": np.arange(len(site), dtype=np.uint32),
                "address": resolved.profile.sites.address[site],
                "code": _names(CODES, location_codes(resolved)[resolved.site_location[site]]),
                **_frame_columns(self._frames, resolved.locations, chains.items),
                "label": _names(apart.labels, apart.label[chains.items]),
                "offset": _offsets(
                    resolved.site_offset[site], resolved.profile.sites.is_return[site]
                ),
                "is_return": resolved.profile.sites.is_return[site],
                **_mapping_columns(resolved.regions, resolved.site_region[site]),
            }
        )


def stacks_table(ids: Indexes, frames: Ragged) -> pa.Table:
    """From each stack's id and its frames."""
    stack = np.repeat(ids.astype(np.uint32), frames.lengths)
    return _table({"stack": stack, "depth": _depths(frames), "frame": frames.items})


def lookup_table(
    ids: U32, locations: LocationColumns, offsets: U32, table: LookupTable
) -> pa.Table:
    """From each address's row in `locations`, and how far into its function it lies or `NONE`."""
    frames = Frames(locations)
    if table is LookupTable.ADDRESSES:
        holders = frames.by_location.starts[1:].view(np.int64) - 1
        by_location = _frame_columns(frames, locations, holders)
        del by_location["inlined"]
        by_address = {name: _taken(column, ids) for name, column in by_location.items()}
        return _table({**by_address, "offset": _offsets(offsets)})
    chains = frames.by_location.take(ids)
    index = np.repeat(np.arange(len(ids), dtype=np.uint32), chains.lengths)
    columns = _frame_columns(frames, locations, chains.items)
    return _table(
        {"position": index, "depth": _depths(chains), **columns, "offset": _offsets(offsets[index])}
    )


def to_pandas(table: pa.Table) -> "pd.DataFrame":
    """Names become categories, and integers that may be missing stay integers."""
    with importing("pandas"):
        import pandas as pd
    kinds = {
        pa.int32(): pd.Int32Dtype(),
        pa.int64(): pd.Int64Dtype(),
        pa.uint64(): pd.UInt64Dtype(),
    }
    frame: pd.DataFrame = table.to_pandas(types_mapper=kinds.get)
    return frame


def _frame_columns(frames: Frames, locations: LocationColumns, rows: Indexes) -> dict[str, Any]:
    label, part = _names(frames.labels, frames.label[rows]), frames.part[rows]
    named_rows = pa.array(np.arange(len(rows)), mask=~frames.named[rows])
    sizes = np.repeat(locations.names.all_sizes, frames.by_location.lengths)[rows]
    starts = np.repeat(locations.names.all_starts, frames.by_location.lengths)[rows]
    return {
        "label": label,
        "function": _compacted(label.take(named_rows)),
        "raw_name": _names([*frames.raw_names.decoded(), None], frames.raw_name[rows]),
        "module": _names(frames.modules, frames.module[rows]),
        "file": _names(frames.files, frames.file[rows]),
        "line": _unless_zero(frames.line[rows]),
        "inlined": frames.inlined[rows],
        "status": _names(STATUSES, frames.status[rows]),
        "trust": _names((part.trust for part in locations.parts), part),
        "marks": _names((mark_names(part.marks) for part in locations.parts), part),
        "build_id": _names((part.build_id for part in locations.parts), part),
        "start": pa.array(starts, mask=starts == LAST),
        "size": pa.array(sizes, mask=sizes == 0),
        "column": _unless_zero(frames.column[rows]),
        "start_line": _unless_zero(frames.start_line[rows]),
    }


def _mapping_columns(regions: Sequence[Region], rows: U32) -> dict[str, pa.Array]:
    mappings = [region.mapping for region in regions[1:]]
    columns: dict[str, Sequence[int | None]] = {
        "mapping_start": [mapping.start for mapping in mappings],
        "mapping_end": [min(mapping.end, LAST) for mapping in mappings],
        "mapping_offset": [m.offset & LAST if m.bias is None else None for m in mappings],
    }
    return {name: pa.array([None, *own], pa.uint64()).take(rows) for name, own in columns.items()}


def _offsets(offsets: U32, is_return: Mask | bool = False) -> pa.Array:
    """Those of the addresses as recorded: a return address was looked up at the byte before it."""
    return pa.array(offsets.astype(np.int64) + is_return, mask=offsets == NONE)


def _names(texts: Iterable[str | None], ids: Indexes) -> pa.DictionaryArray:
    """A dictionary-encoded column, in which an empty text is null."""
    strings, places = Strings.of(text or "" for text in texts).distinct()
    ids = places[ids]
    missing: Mask = strings.sizes[ids] == 0
    indices = pa.array(ids.view(np.int32), mask=missing)
    bounds = pa.py_buffer(np.append(0, np.cumsum(strings.sizes, dtype=np.int64)))
    values = pa.LargeStringArray.from_buffers(len(strings), bounds, pa.py_buffer(strings.join()))
    return _compacted(pa.DictionaryArray.from_arrays(indices, values.cast(pa.string())))


def _taken(column: pa.Array, rows: U32) -> pa.Array:
    """Without lines, half of the columns are all null, and `take` would go through their rows."""
    is_null = column.null_count == len(column)
    return pa.nulls(len(rows), column.type) if is_null else column.take(rows)


def _compacted(column: pa.Array) -> pa.Array:
    """Without the names that no row has, which pandas would list as empty groups."""
    if not isinstance(column, pa.DictionaryArray):
        return column
    used = column.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, column.dictionary.take(used.dictionary))


def _unless_zero(numbers: U32) -> pa.Array:
    return pa.array(numbers.astype(np.int64), mask=numbers == 0)


def _depths(rows: Ragged) -> Indexes:
    starts = np.repeat(rows.starts[:-1].astype(np.uint32), rows.lengths)
    return np.arange(len(starts), dtype=np.uint32) - starts


def _table(columns: Mapping[str, Any]) -> pa.Table:
    return pa.table(columns, metadata={VERSION_KEY: str(VERSION)})
