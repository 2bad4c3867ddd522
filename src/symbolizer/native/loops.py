"""The C loops beneath `columns`."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from symbolizer.columns.arrays import LAST, U8, U32, U64, Indexes, Mask
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer

if TYPE_CHECKING:
    from symbolizer.columns.ragged import Ragged
    from symbolizer.columns.strings import Strings

_NAMES, _STACK, _CALL_TREE = "a table of names", "a stack", "the call tree"
_BUFFER_SIZE = 1 << 18


def lend_strings(strings: "Strings") -> tuple[Any, int, Any, Any, int]:
    """As a `sym_strings`, valid while `strings` lives."""
    blob, sizes = strings.blob, strings.sizes
    return pointer(blob), len(blob), pointer(strings.starts), pointer(sizes), len(sizes)


def _lend_ragged(rows: "Ragged") -> Any:
    return ffi.new("sym_ragged *", (pointer(rows.starts), pointer(rows.items), len(rows)))


def mark(ids: U32, limit: int) -> Mask:
    """Which of the numbers below `limit` are among `ids`."""
    seen = np.zeros(limit, bool)
    lib.sym_mark(pointer(np.ascontiguousarray(ids)), len(ids), pointer(seen), limit)
    return seen


def gather(table: U32, ids: U32, out: U32) -> U32:
    """`out[:] = table[ids]`, which numpy would do through a copy of `ids` in 64 bits."""
    check(lib.sym_gather(pointer(table), len(table), pointer(ids), len(out), pointer(out)), _STACK)
    return out


def find_marked(is_marked: Mask, ids: U32) -> Indexes:
    """As `np.flatnonzero(is_marked[ids])`, in a third of the time."""
    found = ffi.new("sym_vec *")
    error = lib.sym_find_marked(pointer(is_marked), len(is_marked), pointer(ids), len(ids), found)
    positions = adopt(found[0], np.int64)
    check(error, _STACK)
    return positions


def measure_strings(blob: U8, starts: U64, *, longest: int, most_bytes: int) -> U32:
    """The size of the NUL-terminated string at each start; 0 for one that does not end in time."""
    sizes = np.empty(len(starts), np.uint32)
    error = lib.sym_strings_measure(
        pointer(blob), len(blob), pointer(starts), len(starts), longest, most_bytes, pointer(sizes)
    )
    check(error, _NAMES)
    return sizes


def join_strings(strings: "Strings", ids: U32) -> U8:
    out = np.empty(int(strings.sizes.take(ids).sum(dtype=np.uint64)), np.uint8)
    lent = [lend_strings(strings)]
    check(lib.sym_strings_join(lent, pointer(ids), len(ids), pointer(out), len(out)), _NAMES)
    return out


def number_strings(strings: "Strings") -> U32:
    ids = np.empty(len(strings), np.uint32)
    check(lib.sym_strings_number([lend_strings(strings)], pointer(ids)), _NAMES)
    return ids


def span_strings(strings: "Strings", byte: bytes, *, equal: bool) -> U32:
    """How many bytes lead each string that are, or are not, `byte`."""
    spans = np.empty(len(strings), np.uint32)
    check(lib.sym_strings_span([lend_strings(strings)], byte[0], equal, pointer(spans)), _NAMES)
    return spans


def place_strings(strings: "Strings", places: U64, out: U8) -> None:
    """Write string i at `out[places[i]]`, and move that place past it."""
    error = lib.sym_text_place([lend_strings(strings)], pointer(places), pointer(out), len(out))
    check(error, _NAMES)


def format_numbers(values: U64, width: int, pad: bytes, *, hex: bool) -> tuple[U8, U32]:
    """Their digits one after the other, and how many each has."""
    count = len(values)
    out, sizes = np.empty(count * lib.SYM_MOST_DIGITS, np.uint8), np.empty(count, np.uint32)
    lib.sym_text_numbers(pointer(values), count, hex, width, pad[0], pointer(out), pointer(sizes))
    return out[: int(sizes.sum(dtype=np.uint64))], sizes


def format_records(
    heads: "Strings", rows: "Ragged", picks: U32, words: "Strings", tails: "Strings"
) -> Iterator[memoryview]:
    """The text of `text.write_records` in pieces, each valid until the next."""
    lent = *map(lend_strings, (heads, words, tails)), _lend_ragged(rows), pointer(picks)
    records, written = ffi.new("sym_records *", lent), ffi.new("size_t *")
    out = np.empty(_BUFFER_SIZE, np.uint8)
    while records.record < len(heads):
        check(lib.sym_text_records(records, pointer(out), len(out), written), _STACK)
        yield out.data[: written[0]]


def compose(outer: "Ragged", inner: "Ragged", *, reverse: bool) -> tuple[U64, U32]:
    starts = np.empty(len(outer.starts), np.uint64)
    arguments = _lend_ragged(outer), _lend_ragged(inner), reverse, pointer(starts)
    check(lib.sym_ragged_compose(*arguments, ffi.NULL), _STACK)
    items = np.empty(int(starts[-1]), np.uint32)
    check(lib.sym_ragged_compose(*arguments, pointer(items)), _STACK)
    return starts, items


def tally(outer: "Ragged", inner: "Ragged", weights: U64, item_count: int) -> tuple[U64, U64]:
    leading, holding = np.zeros((2, item_count), np.uint64)
    lent = _lend_ragged(outer), _lend_ragged(inner), pointer(weights)
    check(lib.sym_ragged_tally(*lent, item_count, pointer(leading), pointer(holding)), _STACK)
    return leading, holding


def weigh(rows: "Ragged", weights: U64, item_count: int) -> U64:
    sums = np.zeros(item_count, np.uint64)
    error = lib.sym_ragged_weigh(_lend_ragged(rows), pointer(weights), item_count, pointer(sums))
    check(error, _STACK)
    return sums


def spread(rows: "Ragged", row_lows: U64, row_highs: U64, item_count: int) -> tuple[U64, U64]:
    lows, highs = np.full(item_count, LAST, np.uint64), np.zeros(item_count, np.uint64)
    lent = _lend_ragged(rows), pointer(row_lows), pointer(row_highs)
    check(lib.sym_ragged_spread(*lent, item_count, pointer(lows), pointer(highs)), _STACK)
    return lows, highs


def merge_paths(batches: Iterable["Ragged"]) -> tuple[U32, U32, U32]:
    """The call tree of these paths: each node's parent and label, and where each path ends."""
    tree, ends = ffi.gc(ffi.new("sym_interner *"), lib.sym_interner_free), []
    for paths in batches:
        ends.append(np.empty(len(paths), np.uint32))
        check(lib.sym_calls_add(tree, _lend_ragged(paths), pointer(ends[-1])), _CALL_TREE)
    parent, label = adopt(tree.bytes, np.uint8).view(np.uint32).reshape(-1, 2).T.copy()
    ffi.release(tree)
    return parent, label, np.concatenate(ends)


def accumulate(parents: U32, values: U64, *, downwards: bool) -> U64:
    """Add to each node's value those of its descendants or, `downwards`, of its ancestors."""
    error = lib.sym_calls_accumulate(pointer(parents), len(parents), downwards, pointer(values))
    check(error, _CALL_TREE)
    return values


def adopt_strings(interner: Any) -> tuple[U8, Indexes]:
    """Take over the bytes of a `sym_interner`, and the size of each of its strings."""
    sizes = np.diff(adopt(interner.ends, np.uint64), prepend=np.uint64(0))
    return adopt(interner.bytes, np.uint8), sizes
