"""The two versions of the feature in which simpleperf embeds the symbols that it sampled."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U64, Indexes, Records, last_addresses
from symbolizer.columns.strings import LONGEST_NAME, Strings
from symbolizer.model.names import NameTree
from symbolizer.native.protobuf import Contents, Messages, Number, Repeated
from symbolizer.native.simpleperf_scan import file_entries, files_and_symbols


class FileType(IntEnum):
    KERNEL = 0
    KERNEL_MODULE = 1
    ELF = 2
    DEX = 3


class _FileFeature(Messages):
    """From simpleperf's `record_file.proto`, as are the next two."""

    path = Contents(1)
    type = Number(2)
    lowest_address = Number(3)
    symbols = Contents(4)
    elf = Contents(6)
    kernel_module = Contents(7)


class _Symbol(Messages):
    address = Number(1)
    size = Number(2)
    name = Contents(3)


class _ElfOrModule(Messages):
    lowest_offset = Number(1)


class FileColumns(NamedTuple):
    paths: Strings
    types: Indexes
    lowest_addresses: U64
    """Of each file's code, at link time."""
    lowest_offsets: U64
    """Where that lies in the file, or in a module's memory; `LAST` where it is not given."""
    symbol_counts: Indexes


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
    files = _FileFeature(entries.contents)
    symbols = _Symbol(files.symbols.items)
    elf, module = _ElfOrModule(_last(files.elf)), _ElfOrModule(_last(files.kernel_module))
    return SymbolTables(
        FileColumns(
            paths=_last(files.path),
            types=files.type,
            lowest_addresses=files.lowest_address,
            lowest_offsets=elf.lowest_offset | module.lowest_offset,
            symbol_counts=files.symbols.counts,
        ),
        SymbolColumns(symbols.address, symbols.size, _last(symbols.name)),
        is_damaged=entries.is_damaged,
    )


def _last(field: Repeated) -> Strings:
    """Each message's last string or inner message in a field, or an empty one."""
    counts, items = field
    rows = np.where(counts > 0, np.cumsum(counts), 0)
    starts, sizes = np.append(np.uint64(0), items.starts), np.append(np.uint32(0), items.sizes)
    return Strings(items.blob, starts[rows], sizes[rows].clip(max=LONGEST_NAME))
