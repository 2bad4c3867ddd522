"""What Android's simpleperf adds to perf.data, after its `record_file_format.h` and `record.h`."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U64, Indexes, last_addresses
from symbolizer.columns.strings import LONGEST_NAME, Strings, decode
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input
from symbolizer.formats.perf.header import LARGEST_FEATURE, Header, SimpleperfFeature
from symbolizer.model.changes import KERNEL_PATH, Change, CodeSymbol, Exec, Fork, Kind, Mapping
from symbolizer.model.names import NameTree
from symbolizer.model.profile import FormatHooks
from symbolizer.native.protobuf import Contents, Messages, Number, Repeated
from symbolizer.native.recorder import SITE_RETURN, Scanned
from symbolizer.native.scan import simpleperf_entries
from symbolizer.runtimes.kallsyms import Kallsyms

_KERNEL_SYMBOL, _SPLIT, _SPLIT_END = 32769, 32772, 32773
_HEADER_SIZE, _KALLSYMS_AT = 8, 12
_LARGEST_META_INFO = 1 << 20
_EVENT_TYPE = re.compile(rb"^(.+),(\d{1,10}),(\d{1,20})$", re.MULTILINE)
_PERF_MAP = re.compile(r"perf-([0-9]{1,9})\.map")
_X86 = ("x86_64", "x86", "i386", "i686")


class _FileType(IntEnum):
    KERNEL = 0
    KERNEL_MODULE = 1
    ELF = 2
    DEX = 3


class _FileFeature(Messages):
    """From simpleperf's `record_file.proto`, as are the next two."""

    path = Contents(1)
    type = Number(2)
    lowest_address = Number(3)
    """Of the file's code, at link time."""
    symbols = Contents(4)
    elf = Contents(6)
    kernel_module = Contents(7)


class _Symbol(Messages):
    address = Number(1)
    size = Number(2)
    name = Contents(3)


class _ElfOrModule(Messages):
    lowest_offset = Number(1)
    """Where that lies in the file, or in a module's memory; `LAST` where it is not given."""


def _last(field: Repeated) -> Strings:
    """Each message's last string or inner message in a field, or an empty one."""
    counts, items = field
    rows = np.where(counts > 0, np.cumsum(counts), 0)
    last = items.after_empty().take(rows)
    return replace(last, sizes=last.sizes.clip(max=LONGEST_NAME))


class _Files(NamedTuple):
    """What either version of the feature holds: a row for each file, and then for each symbol."""

    paths: Strings
    types: U64
    lowest_addresses: U64
    lowest_offsets: U64
    symbol_counts: Indexes
    addresses: U64
    sizes: Indexes
    names: Strings


def _read_files(feature: bytes, *, is_packed: bool) -> tuple[_Files, bool]:
    """Also whether any were left out as damaged."""
    entries, files, symbols, is_damaged = simpleperf_entries(feature, is_packed=is_packed)

    def texts(starts: U64, sizes: Indexes, longest: int = LONGEST_NAME) -> Strings:
        blob = np.frombuffer(feature, np.uint8)
        return Strings(blob, starts.copy(), sizes.clip(max=longest).astype(np.uint32))

    if not is_packed:
        messages = texts(entries["start"], entries["size"], longest=LARGEST_FEATURE)
        return _files_of_messages(_FileFeature(messages)), is_damaged
    packed = _Files(
        paths=texts(files["path_start"], files["path_size"]),
        types=files["type"],
        lowest_addresses=files["lowest_address"],
        lowest_offsets=files["lowest_offset"],
        symbol_counts=files["symbol_count"].astype(np.int64),
        addresses=symbols["address"],
        sizes=symbols["size"],
        names=texts(symbols["name_start"], symbols["name_size"]),
    )
    return packed, is_damaged


def _files_of_messages(files: _FileFeature) -> _Files:
    elf, module = _ElfOrModule(_last(files.elf)), _ElfOrModule(_last(files.kernel_module))
    symbols = _Symbol(files.symbols.items)
    return _Files(
        paths=_last(files.path),
        types=files.type,
        lowest_addresses=files.lowest_address,
        lowest_offsets=elf.lowest_offset | module.lowest_offset,
        symbol_counts=files.symbols.counts,
        addresses=symbols.address,
        sizes=symbols.size,
        names=_last(symbols.name),
    )


def read_meta_info(header: Header, source: Input) -> None:
    """Give the header the events' names, and the time of the recording."""
    offset, size = header.simpleperf_features.get(SimpleperfFeature.META_INFO, (0, 0))
    words = source.read(offset, min(size, _LARGEST_META_INFO)).split(b"\0")[:-1]
    info = dict(zip(words[::2], words[1::2], strict=False))
    listed = _EVENT_TYPE.findall(info.get(b"event_type_info", b""))
    names = {(int(kind), int(config)): decode(name) for name, kind, config in listed}
    for attr in header.attrs:
        if name := names.get((attr.type, attr.config)):
            level = ":u" if attr.excludes_kernel else ":k"
            attr.name = name + (level if attr.excludes_kernel != attr.excludes_user else "")
    if re.fullmatch(rb"\d{1,10}", seconds := info.get(b"timestamp", b"")):
        header.system = header.system._replace(recorded_at=float(seconds))


def with_true_callers(scanned: Scanned, header: Header) -> Scanned:
    """Since about when it began to write meta info, simpleperf moves callers into their calls.

    On x86 it takes 1 from a return address, which is put back. Elsewhere the amount depends on
    the unwinder and the instruction set, so a caller stays the address of its call.
    """
    if SimpleperfFeature.META_INFO not in header.simpleperf_features:
        return scanned
    sites = scanned.sites
    if header.system.machine in _X86:
        sites["address"] += (sites["flags"] & SITE_RETURN) != 0
    else:
        sites["flags"] &= ~np.uint32(SITE_RETURN)
    return scanned.with_distinct_sites()


class EmbeddedSymbols(FormatHooks):
    """The symbol tables in a recording. Warnings go to the header."""

    has_symbol_tables = True

    def __init__(self, header: Header, source: Input) -> None:
        features = header.simpleperf_features
        is_packed = SimpleperfFeature.FILE in features
        feature = SimpleperfFeature.FILE if is_packed else SimpleperfFeature.FILE2
        offset, size = features.get(feature, (0, 0))
        try:
            if size > LARGEST_FEATURE:
                raise FormatError(f"they take more than {LARGEST_FEATURE >> 20} MiB")
            files, is_damaged = _read_files(source.read(offset, size), is_packed=is_packed)
            if is_damaged and offset + size <= source.size:
                header.warnings.append("some of its symbols are damaged, and were left out")
        except FormatError as error:
            header.warnings.append(f"its symbols were left out: {error}")
            files, _ = _read_files(b"", is_packed=is_packed)
        self._files, self._bounds = files, np.append(0, np.cumsum(files.symbol_counts))
        spans = zip(files.paths.starts.tolist(), files.paths.sizes.tolist(), strict=True)
        paths = (os.fsdecode(files.paths.blob[at : at + size].tobytes()) for at, size in spans)
        self._rows, types = {path: row for row, path in enumerate(paths)}, files.types.tolist()
        self.dex_paths = {path for path, row in self._rows.items() if types[row] == _FileType.DEX}
        self._kallsyms = _read_kallsyms(header)
        self._trees: dict[int, NameTree] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Without the trees that naming has built, which C holds."""
        kallsyms = self._kallsyms and Kallsyms(self._kallsyms.text)
        return vars(self) | {"_trees": {}, "_kallsyms": kallsyms}

    def _symbols_of(self, file: int) -> tuple[U64, U64, Strings]:
        """Ascending addresses, sizes and names. As in simpleperf, a size of 0 names nothing."""
        addresses, sizes, names = self._files.addresses, self._files.sizes, self._files.names
        rows = np.arange(self._bounds[file], self._bounds[file + 1])
        rows = rows[sizes[rows] > 0]
        rows = rows[np.argsort(addresses[rows], kind="stable")]
        return addresses[rows], sizes[rows].astype(np.uint64), names.take(rows)

    def _tree(self, file: int) -> NameTree:
        if file not in self._trees:
            addresses, sizes, names = self._symbols_of(file)
            if self._files.types[file] == _FileType.KERNEL:
                names = names.before(b" ")  # a module's name may follow
            lasts = last_addresses(addresses, sizes)
            self._trees[file] = NameTree.of_symbols(addresses, lasts, names)
        return self._trees[file]

    def symbol_tables(self, mapping: Mapping) -> Iterator[tuple[NameTree, int]]:
        file = mapping.file
        if file.kind is not Kind.KERNEL and (row := self._rows.get(file.path)) is not None:
            yield self._tree(row), self._bias(row, mapping) & LAST
        if file.kind in (Kind.KERNEL, Kind.KERNEL_MODULE):
            if (row := self._rows.get(KERNEL_PATH)) is not None:
                yield self._tree(row), 0
            if self._kallsyms:
                yield self._kallsyms.source(None), 0

    def perf_map_symbols(self, changes: Sequence[Change]) -> list[CodeSymbol]:
        """Those from a JIT's perf map, for which the recording need have no mapping."""
        ordered = sorted((c for c in changes if isinstance(c, Fork | Exec)), key=lambda c: c.time)
        births, symbols = {change.pid: change.time for change in ordered}, []
        for path, row in self._rows.items():
            if named := _PERF_MAP.fullmatch(path):
                pid, (addresses, sizes, names) = int(named[1]), self._symbols_of(row)
                rows = zip(addresses.tolist(), sizes.tolist(), names.decoded(), strict=True)
                symbols += [
                    CodeSymbol(births.get(pid, 0), pid, at, min(at + size, LAST), name)
                    for at, size, name in rows
                ]
        return symbols

    def _bias(self, row: int, mapping: Mapping) -> int:
        lowest_address = self._files.lowest_addresses.item(row)
        offset = self._files.lowest_offsets.item(row)
        if mapping.bias is not None:
            return mapping.bias
        if self._files.types[row] == _FileType.DEX:
            return mapping.start - mapping.offset
        if self._files.types[row] not in (_FileType.ELF, _FileType.KERNEL_MODULE):
            return 0
        # Old versions give no offset, and take a mapping to start at the lowest address.
        lowest = mapping.start if offset == LAST else mapping.start - mapping.offset + offset
        return int(lowest - lowest_address)


def _read_kallsyms(header: Header) -> Kallsyms | None:
    parts: list[bytes] = []
    for part in header.simpleperf_records:
        (kind,) = header.unpack("I", part)
        if kind == _SPLIT:  # a record of more than 64 KiB is split over several
            parts.append(part[_HEADER_SIZE:])
            continue
        record, parts = b"".join(parts) if kind == _SPLIT_END else part, []
        if len(record) < _KALLSYMS_AT or header.unpack("I", record)[0] != _KERNEL_SYMBOL:
            continue
        (size,) = header.unpack("I", record, _HEADER_SIZE)
        try:
            if _KALLSYMS_AT + size > len(record):
                raise FormatError("its record is damaged")
            return Kallsyms(record[_KALLSYMS_AT : _KALLSYMS_AT + size]) if size else None
        except FormatError as error:
            header.warnings.append(f"its copy of kallsyms was left out: {error}")
            break
    return None
