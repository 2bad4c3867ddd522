"""The two versions of the feature in which simpleperf embeds the symbols that it sampled."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U32, U64, Indexes, Records, last_addresses
from symbolizer.columns.strings import LONGEST_NAME, Strings
from symbolizer.model.names import NameTree
from symbolizer.native import protobuf
from symbolizer.native.simpleperf_scan import file_entries, files_and_symbols


class FileType(IntEnum):
    KERNEL = 0
    KERNEL_MODULE = 1
    ELF = 2
    DEX = 3


class _FileField(IntEnum):
    """Those of `FileFeature` in simpleperf's `record_file.proto`."""

    PATH = 1
    TYPE = 2
    LOWEST_ADDRESS = 3
    SYMBOL = 4
    ELF = 6
    KERNEL_MODULE = 7


_ADDRESS_FIELD, _SIZE_FIELD, _NAME_FIELD = 1, 2, 3
_OFFSET_FIELD = 1


class FileColumns(NamedTuple):
    paths: Strings
    types: Indexes
    lowest_addresses: U64
    """Of each file's code, at link time."""
    lowest_offsets: U64
    """Where that lies in the file, or in a module's memory; `LAST` where it is not given."""
    symbol_counts: U32


class SymbolColumns(NamedTuple):
    addresses: U64
    sizes: Indexes
    names: Strings


class SymbolTables:
    def __init__(self, files: FileColumns, symbols: SymbolColumns, *, is_damaged: bool) -> None:
        """The symbols are those of each file in turn."""
        self.files, self._symbols, self.is_damaged = files, symbols, is_damaged
        self._ends = np.cumsum(files.symbol_counts, dtype=np.int64)

    def symbols_of(self, file: int) -> SymbolColumns:
        """By address. As in simpleperf, one without a size names nothing."""
        end, (addresses, sizes, names) = self._ends.item(file), self._symbols
        rows = np.arange(end - self.files.symbol_counts.item(file), end)
        rows = rows[sizes[rows] > 0]
        rows = rows[np.argsort(addresses[rows], kind="stable")]
        return SymbolColumns(addresses[rows], sizes[rows], names.take(rows))

    def tree(self, file: int) -> NameTree:
        addresses, sizes, names = self.symbols_of(file)
        if self.files.types[file] == FileType.KERNEL:
            names = names.before(b" ")  # a module's name may follow
        lasts = last_addresses(addresses, sizes.astype(np.uint64))
        return NameTree.of_symbols(addresses, lasts, names)


def read_packed_tables(feature: bytes) -> SymbolTables:
    """The first version, of C structures. A damaged file's symbols are left out."""
    entries = file_entries(feature)
    files, symbols, is_damaged = files_and_symbols(entries)

    def texts(rows: Records, name: str) -> Strings:
        starts, sizes = rows[f"{name}_start"].copy(), rows[f"{name}_size"].copy()
        return Strings(entries.contents.blob, starts, sizes)

    numbers = (files[name] for name in ("type", "lowest_address", "lowest_offset", "symbol_count"))
    return SymbolTables(
        FileColumns(texts(files, "path"), *numbers),
        SymbolColumns(symbols["address"], symbols["size"], texts(symbols, "name")),
        is_damaged=entries.is_damaged or is_damaged,
    )


def read_protobuf_tables(feature: bytes) -> SymbolTables:
    """The second version. Damage within a message raises `FormatError`."""
    entries = file_entries(feature)
    files = entries.contents
    counts, symbols = protobuf.contents(files, _FileField.SYMBOL)
    of_elf, of_module = (
        protobuf.number(_last_content(files, field), _OFFSET_FIELD)
        for field in (_FileField.ELF, _FileField.KERNEL_MODULE)
    )
    return SymbolTables(
        FileColumns(
            _last_content(files, _FileField.PATH),
            protobuf.number(files, _FileField.TYPE),
            protobuf.number(files, _FileField.LOWEST_ADDRESS),
            of_elf | of_module,
            counts,
        ),
        SymbolColumns(
            protobuf.number(symbols, _ADDRESS_FIELD),
            protobuf.number(symbols, _SIZE_FIELD),
            _last_content(symbols, _NAME_FIELD),
        ),
        is_damaged=entries.is_damaged,
    )


def _last_content(messages: Strings, field: int) -> Strings:
    """Each message's string or inner message in a field, or an empty one."""
    counts, items = protobuf.contents(messages, field)
    rows = np.cumsum(counts) * (counts > 0)
    starts, sizes = np.append(np.uint64(0), items.starts), np.append(np.uint32(0), items.sizes)
    return Strings(items.blob, starts[rows], sizes[rows].clip(max=LONGEST_NAME))
