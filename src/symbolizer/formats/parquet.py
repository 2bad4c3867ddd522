"""Our own Parquet file: its three tables, and a profile that keeps their names."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from symbolizer.columns.arrays import LAST, NONE, U8, U32
from symbolizer.columns.ids import Numbering, highest
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackTree
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.errors import Error, FormatError
from symbolizer.formats import UnknownFormat
from symbolizer.formats.input import Input, check_total, most_expanded, most_records
from symbolizer.model.changes import Kind, Mapping, RecordedFile
from symbolizer.model.locations import NO_MARKS, LocationColumns, Mark, Part
from symbolizer.model.names import Names
from symbolizer.model.profile import (
    NO_HOOKS,
    Cut,
    Event,
    FormatHooks,
    Profile,
    Recording,
    Samples,
    Sites,
    System,
)
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.resolved import ModuleRecord, Region, Resolved
from symbolizer.model.status import STATUSES, Status, Trust
from symbolizer.native.recorder import KERNEL_PID, MAX_DEPTH, SITE_KERNEL, SITE_RETURN


@contextmanager
def importing(package: str) -> Iterator[None]:
    """Says which optional package is missing."""
    try:
        yield
    except ImportError as error:
        raise Error(f"tables need the package `{package}`, which is missing") from error


with importing("pyarrow"):
    import pyarrow as pa

VERSION = 1
VERSION_KEY = b"symbolizer.version"
EVENTS_KEY = b"symbolizer.events"
"""JSON: a list of each event's fields. The first files lack it."""
RECORDINGS_KEY = b"symbolizer.recordings"
"""How many recordings its rows were written from. The first files lack it."""
STACK, FRAME_TABLE = "frames", "frame_table"
CUT_NAMES = tuple(cut.name.lower().replace("_", "-") if cut else "" for cut in Cut)

_ROWS_PER_BYTE, _ROWS_AT_ONCE = 16, 1 << 14
_TOO_LARGE = "its rows expand past the limit"
_JOINED = (
    "it is damaged, or joins several exports, whose frames share numbers; "
    "join those with `symbolizer convert FILE... --to parquet`"
)
_SAMPLE_COLUMNS = "event", "count", "period", "stack"
_NEVER = -1
_FRAME_COLUMNS = "address", "code", "raw_name", "module", "file", "line", "inlined", "status"
_CODES = "user", "kernel", "jit"
_USER, _KERNEL, _JIT = range(len(_CODES))
_TRUSTS = (None, *Trust)
_MARKS = {str(mark.name).lower().replace("_", "-"): mark for mark in Mark}
_NOWHERE = RecordedFile("[unknown]", Kind.ANONYMOUS)
_NOT_SOUGHT = Attempt("Parquet", reason=Reason.NOT_SOUGHT)


@contextmanager
def opened_export(stream: IO[bytes], stored_size: int) -> Iterator["Export"]:
    """Whatever is wrong with the file raises `FormatError`, within the block too."""
    with importing("pyarrow"):
        import pyarrow.parquet as pq  # tables in memory do without it
    try:
        yield Export(pq.ParquetFile(stream, page_checksum_verification=True), stored_size)
    except (pa.ArrowException, LookupError, ValueError) as error:
        raise FormatError(f"not a whole Parquet export ({error})") from error


class Export:
    def __init__(self, file: "pa.parquet.ParquetFile", stored_size: int) -> None:
        self._file, self._most_expanded = file, most_expanded(stored_size)
        self.metadata: dict[bytes, bytes] = file.schema_arrow.metadata or {}
        if (version := self.metadata.get(VERSION_KEY)) != b"%d" % VERSION:
            kind = UnknownFormat if version is None else FormatError
            raise kind("not a table that this version of symbolizer wrote")
        # The footer has no checksum, but pyarrow writes the metadata there twice.
        copy = file.metadata.metadata or {}
        if any(copy.get(key, value) != value for key, value in self.metadata.items()):
            raise FormatError("damaged: the two copies of its metadata disagree")
        # Only the groups are asked: pyarrow aborts when asked about a column that is damaged.
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        rows, size = sum(g.num_rows for g in groups), sum(g.total_byte_size for g in groups)
        if rows != file.metadata.num_rows:
            raise FormatError("damaged: its counts of rows disagree")
        if size > self._most_expanded or rows > _ROWS_PER_BYTE * most_records(stored_size):
            raise FormatError(_TOO_LARGE)

    def samples(self) -> pa.Table:
        names = self._file.schema_arrow.names
        return self._file.read([name for name in names if name not in (STACK, FRAME_TABLE)])

    def frames(self) -> pa.Table:
        rows = self._file.read([FRAME_TABLE])[FRAME_TABLE].combine_chunks()
        if not (pa.types.is_list(rows.type) and pa.types.is_struct(rows.type.value_type)):
            raise FormatError(f"damaged: its column {FRAME_TABLE} holds no table")
        if np.count_nonzero(rows.value_lengths().fill_null(0)) > 1:
            raise FormatError(_JOINED)
        frames = pa.Table.from_struct_array(rows.flatten())
        return retyped(frames, pa.dictionary(pa.int32(), pa.string()))

    def stacks(self) -> tuple[U32, Ragged]:
        """Each distinct stack's id, ascending, and its frames."""
        ids, stacks, frame_count = np.empty(0, np.uint32), [], 0
        for rows in self._file.iter_batches(_ROWS_AT_ONCE, columns=["stack", STACK]):
            lists = rows[STACK].cast(pa.list_(pa.uint32()))
            if (frame_count := frame_count + len(lists.values)) > self._most_expanded:
                raise FormatError(_TOO_LARGE)
            own, firsts = np.unique(_numbers(rows["stack"]), return_index=True)
            is_new = ~np.isin(own, ids)
            ids, new = np.append(ids, own[is_new]), lists.take(firsts[is_new])
            stacks.append(Ragged.of_lengths(_numbers(new.value_lengths()), _numbers(new.flatten())))
        order = np.argsort(ids)
        return ids[order], Ragged.concatenate(stacks).take(order)


def _numbers(column: pa.Array) -> U32:
    numbers: U32 = column.cast(pa.uint32()).to_numpy()
    return numbers


def retyped(table: pa.Table, kind: pa.DataType) -> pa.Table:
    """With every column of names as `kind`."""

    def is_text(field: pa.Field) -> bool:
        return bool(pa.types.is_string(field.type) or pa.types.is_dictionary(field.type))

    return table.cast(pa.schema(f.with_type(kind) if is_text(f) else f for f in table.schema))


class _Texts(NamedTuple):
    values: list[str]
    """Those that occur. A null is empty."""
    ids: U32

    def at(self, row: int) -> str:
        return self.values[self.ids.item(row)]


class _Columns:
    """A table's columns as arrays of given types. One that an old file lacks is all null."""

    def __init__(self, table: pa.Table, required: Sequence[str]) -> None:
        if missing := [name for name in required if name not in table.column_names]:
            raise FormatError(f"damaged: it lacks the column {missing[0]}")
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def numbers(self, name: str, dtype: DTypeLike, null: int = 0) -> NDArray[Any]:
        filler = pa.array(np.full(1, null, dtype))[0]
        return np.array(self._column(name, filler.type).fill_null(filler).to_numpy(), dtype)

    def texts(self, name: str) -> _Texts:
        column = self._column(name, pa.dictionary(pa.int32(), pa.string())).combine_chunks()
        values = [value or "" for value in column.dictionary.to_pylist()]
        column.validate(full=True)
        used = column.indices.fill_null(len(values)).dictionary_encode()
        values.append("")
        ids = used.indices.to_numpy().astype(np.uint32)
        return _Texts([values[number] for number in used.dictionary.to_pylist()], ids)

    def choices(self, name: str, known: Sequence[str]) -> U8:
        """Each row's place in `known`."""
        values, ids = self.texts(name)
        if unknown := [value for value in values if value not in known]:
            raise FormatError(f"damaged, or from a later version: a {name} is {unknown[0]!r}")
        return np.array([known.index(value) for value in values], np.uint8)[ids]

    def _column(self, name: str, kind: pa.DataType) -> pa.ChunkedArray:
        if name not in self._table.column_names:
            return pa.chunked_array([pa.nulls(len(self), kind)])
        return self._table[name].cast(kind)


def read(source: Input) -> Profile:
    with opened_export(io.BytesIO(b"".join(source.chunks())), source.stored_size) as export:
        table = _Columns(export.samples(), _SAMPLE_COLUMNS)
        stored = _StoredFrames(_Columns(export.frames(), _FRAME_COLUMNS))
        stack_ids, frame_stacks = export.stacks()
        stacks, nodes = StackTree.of_rows(stored.site_stacks(frame_stacks))
        events, event = _events(table, export.metadata.get(EVENTS_KEY, b"[]"))
        (comms, comm), (recordings, recording) = table.texts("comm"), _recordings(table)
        time, cut = table.numbers("time", np.int64).view(np.uint64), table.choices("cut", CUT_NAMES)
        stack = table.numbers("stack", np.uint32)
        if not np.isin(stack, stack_ids).all():
            raise FormatError("damaged: it lacks the frames of a stack")
        samples = Samples(
            time=time,
            clock=time,
            pid=table.numbers("pid", np.int32, -1),
            tid=table.numbers("tid", np.int32, -1),
            cpu=table.numbers("cpu", np.int32, -1),
            event=event,
            period=np.ones(len(table), np.uint64),
            stack=nodes[np.searchsorted(stack_ids, stack)],
            comm=comm,
            cut=cut if cut.any() else None,
            recording=recording if recordings else None,
        ).with_signed(
            counts=table.numbers("count", np.int64), periods=table.numbers("period", np.int64)
        )
        check_total(samples.counts)
        stated = export.metadata.get(RECORDINGS_KEY, b"")
        if stated.isdigit() and len(recordings) > float(stated):
            raise FormatError(_JOINED)
        stored.check_leaves(table, stacks, samples.stack)
        systems = [System(hostname=one.host, recorded_at=one.recorded_at) for one in recordings]
        return Profile(
            path=source.path,
            format="parquet",
            events=events,
            samples=samples,
            stacks=stacks,
            sites=stored.sites(),
            comms=comms,
            system=System.common(systems),
            recordings=recordings,
            hooks=stored,
        )


def _events(table: _Columns, described: bytes) -> tuple[list[Event], U32]:
    try:
        events = {
            str(fields["name"]): Event(
                name=str(fields["name"]),
                unit=str(fields["unit"]),
                has_chains=bool(fields["has_chains"]),
                excludes_kernel=bool(fields["excludes_kernel"]),
                weighs_by_period=bool(fields["weighs_by_period"]),
                weighs_by_count=bool(dict(fields).get("weighs_by_count")),
            )
            for fields in json.loads(described)
        }
    except (ValueError, TypeError, RecursionError) as error:
        raise FormatError("damaged: its list of events cannot be read") from error
    names, ids = table.texts("event")
    for name in names:
        events.setdefault(name, _usual_event(name))
    places = {name: place for place, name in enumerate(events)}
    numbers = np.array([places[name] for name in names], np.uint32)
    return list(events.values()) or [Event("samples")], numbers[ids]


def _usual_event(name: str) -> Event:
    """The first files have only an event's name."""
    if name.endswith("_space"):
        return Event(name, "bytes", weighs_by_period=True)
    is_time = name.startswith(("cpu-clock", "task-clock")) or name in ("cpu", "delay")
    return Event(name, "nanoseconds" if is_time else "count")


def _recordings(table: _Columns) -> tuple[list[Recording], U32]:
    paths, hosts = table.texts("profile"), table.texts("host")
    when = table.numbers("recorded_at", np.int64, _NEVER)
    firsts, ids = distinct_rows(paths.ids, hosts.ids, when)
    recordings = [
        Recording(paths.at(row), hosts.at(row) or None, None if at == _NEVER else at / 1e6)
        for row, at in zip(firsts.tolist(), when[firsts].tolist(), strict=True)
    ]
    return (recordings if any(paths.values) else []), ids


class _StoredFrames(FormatHooks):
    """A site's frames follow each other, and end with the one that is not inlined."""

    def __init__(self, table: _Columns) -> None:
        self._table = table
        self._is_holder = ~table.numbers("inlined", bool)
        self._holders = holders = np.flatnonzero(self._is_holder)
        self._depths = np.diff(holders, prepend=-1)
        self._address = table.numbers("address", np.uint64)[holders]
        self._is_return = table.numbers("is_return", bool)[holders]
        self._code = table.choices("code", _CODES)[holders]
        self._status = table.choices("status", STATUSES)[holders]
        self._trust = table.choices("trust", [trust or "" for trust in _TRUSTS])[holders]
        self._module, self._build_id, self._marks = (
            (texts := table.texts(name))._replace(ids=texts.ids[holders])
            for name in ("module", "build_id", "marks")
        )
        self._locations = self._read_locations()
        site_module, self._modules = self._read_modules()
        self._site_region, self._regions = self._read_regions(site_module, self._modules)
        # The table has a return address's own offset, and not that of the byte that was looked up.
        offset = table.numbers("offset", np.int64, -1)[holders] - self._is_return
        self._site_offset = np.where(offset < 0, NONE, offset.clip(0, NONE)).astype(np.uint32)

    def sites(self) -> Sites:
        in_kernel = self._code == _KERNEL
        flags = np.where(in_kernel, SITE_KERNEL, 0) | np.where(self._is_return, SITE_RETURN, 0)
        pid = np.where(in_kernel, KERNEL_PID, 0).astype(np.int32)
        return Sites(self._address, pid, flags.astype(np.uint8))

    def site_stacks(self, frame_stacks: Ragged) -> Ragged:
        if (frame_stacks.items >= len(self._table)).any():
            raise FormatError("it lacks frames of its stacks, as when its first row was dropped")
        stacks = frame_stacks.keeping(self._is_holder[frame_stacks.items])
        sites = (np.cumsum(self._is_holder, dtype=np.uint32) - np.uint32(1))[stacks.items]
        if self._depths[sites].sum() != len(frame_stacks.items):
            raise FormatError("damaged: a stack has only some of the frames of an address")
        if stacks.lengths.max(initial=0) > 2 * MAX_DEPTH:
            raise FormatError(f"a stack is deeper than the limit of {2 * MAX_DEPTH:,} frames")
        return Ragged(stacks.starts, sites)

    def check_leaves(self, samples: _Columns, stacks: StackTree, stack: U32) -> None:
        """Each sample repeats its innermost frame. Rows from another file would contradict it."""
        theirs, own = samples.texts("label"), self._table.texts("label")
        labels = Numbering([""])
        innermost = labels.numbers(own.values)[own.ids[self._holders - self._depths + 1]]
        expected = stacks.at_leaves(innermost)[stack]
        if any(theirs.values) and (labels.numbers(theirs.values)[theirs.ids] != expected).any():
            raise FormatError(_JOINED)

    def stored_result(self, profile: Profile) -> Resolved:
        # A merge that has added up its samples is called as in `<12 recordings>`.
        recordings = profile.recordings
        is_of_one_run = len(recordings) == 1 and not recordings[0].path.endswith(" recordings>")
        return Resolved(
            profile=replace(profile, hooks=NO_HOOKS),
            site_location=np.arange(len(self._holders), dtype=np.uint32),
            site_region=self._site_region,
            site_offset=self._site_offset,
            locations=replace(self._locations, is_of_one_run=is_of_one_run),
            regions=self._regions,
            modules=self._modules,
            lines=bool(self._locations.names.line.any()),
            warnings=profile.warnings,
        )

    def _read_locations(self) -> LocationColumns:
        """One for each site."""
        table, (raw_names, function) = self._table, self._table.texts("raw_name")
        files, file = table.texts("file")
        names = Names(
            chains=Ragged.of_lengths(self._depths, np.arange(self._depths.sum())),
            function=function,
            file=file,
            line=table.numbers("line", np.uint32),
            raw_names=Strings.of(raw_names),
            files=Strings.of(files),
            starts=table.numbers("start", np.uint64, LAST)[self._holders],
            sizes=table.numbers("size", np.uint64)[self._holders],
            column=table.numbers("column", np.uint32),
            start_line=table.numbers("start_line", np.uint32),
        )
        firsts, part = distinct_rows(
            self._module.ids, self._status, self._trust, self._marks.ids, self._build_id.ids
        )
        parts = [
            Part(
                module=self._module.at(site) or None,
                unnamed=_unnamed(self._status[site]),
                trust=_TRUSTS[self._trust[site]],
                marks=_marks_of(self._marks.at(site)),
                build_id=self._build_id.at(site) or None,
            )
            for site in firsts.tolist()
        ]
        return LocationColumns(Names.concatenate([names]), part, self._status, parts)

    def _file(self, site: int) -> RecordedFile:
        path, code = self._module.at(site), self._code[site]
        try:
            build_id = bytes.fromhex(self._build_id.at(site)) or None
        except ValueError as error:
            raise FormatError("damaged: a build_id is not in hex") from error
        if code == _KERNEL and path:
            return RecordedFile.of_kernel_path(path)._replace(build_id=build_id)
        file = RecordedFile.of_user_path(path)._replace(build_id=build_id)
        if code == _JIT:
            return file._replace(kind=Kind.ANONYMOUS)
        return _NOWHERE if file.kind is Kind.ANONYMOUS and not build_id else file

    def _read_modules(self) -> tuple[U32, list[ModuleRecord]]:
        firsts, kind = distinct_rows(self._module.ids, self._build_id.ids, self._code)
        files = Numbering([_NOWHERE])
        site_module = files.numbers(map(self._file, firsts.tolist()))[kind]
        status, trust = np.zeros((2, len(files)), np.uint8)
        np.maximum.at(status, site_module, self._status)
        np.maximum.at(trust, site_module, self._trust)
        records = [
            ModuleRecord(
                file, _unnamed(status[number]), _TRUSTS[trust[number]], tried=[_NOT_SOUGHT]
            )
            for number, file in enumerate(files.items)
        ]
        return site_module, [ModuleRecord(_NOWHERE, Status.UNMAPPED), *records[1:]]

    def _read_regions(self, module: U32, modules: list[ModuleRecord]) -> tuple[U32, list[Region]]:
        start, end, offset = (
            self._table.numbers(f"mapping_{name}", np.uint64, LAST)[self._holders]
            for name in ("start", "end", "offset")
        )
        # The first files have no mappings. An offset past any file keeps readers from guessing.
        is_old = start == LAST
        lowest = ~highest(module, ~self._address, len(modules))
        last = highest(module, self._address, len(modules))
        start, offset = (np.where(is_old, lowest[module], column) for column in (start, offset))
        end = np.where(is_old, last[module].clip(max=LAST - 1) + np.uint64(1), end)
        mapped = np.flatnonzero(module)
        firsts, ids = distinct_rows(module[mapped], start[mapped], end[mapped], offset[mapped])
        regions = [Region(0, Mapping(0, 0, 0, 0, _NOWHERE))]
        for site in mapped[firsts].tolist():
            file = modules[module[site]].recorded
            at, bias = (0, 0) if offset[site] == LAST else (offset.item(site), None)
            mapping = Mapping(0, 0, start.item(site), end.item(site), file, offset=at, bias=bias)
            regions.append(Region(module.item(site), mapping))
        site_region = np.zeros(len(module), np.uint32)
        site_region[mapped] = ids + np.uint32(1)
        return site_region, regions


def _unnamed(status: int) -> Status:
    return Status.NO_SYMBOLS if STATUSES[status] is Status.OK else STATUSES[status]


def _marks_of(names: str) -> Mark:
    return reduce(or_, (_MARKS.get(name, NO_MARKS) for name in names.split(",")))
