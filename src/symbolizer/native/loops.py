"""The C loops beneath `columns`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import U8, U32, U64, Indexes, Mask
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, pointer

if TYPE_CHECKING:
    from symbolizer.columns.ragged import Ragged
    from symbolizer.columns.stack_tree import StackTree
    from symbolizer.columns.strings import Strings

_NAMES, _STACK, _CALL_TREE = "a table of names", "a stack", "the call tree"
_BUFFER_SIZE = 1 << 18


def lend_strings(strings: "Strings") -> tuple[Any, int, Any, Any, int]:
    """As a `sym_strings`, valid while `strings` lives."""
    blob, sizes = strings.blob, strings.sizes
    return pointer(blob), len(blob), pointer(strings.starts), pointer(sizes), len(sizes)


def _lend_ragged(rows: "Ragged") -> Any:
    return ffi.new("sym_ragged *", (pointer(rows.starts), pointer(rows.items), len(rows)))


def _lend_tree(tree: "StackTree") -> Any:
    return ffi.new("sym_stack_tree *", (pointer(tree.parent), pointer(tree.site), len(tree)))


def mark(ids: U32, limit: int) -> Mask:
    """Which of the numbers below `limit` are among `ids`."""
    seen = np.zeros(limit, bool)
    lib.sym_mark(pointer(np.ascontiguousarray(ids)), len(ids), pointer(seen), limit)
    return seen


def find_marked(ids: U32, is_wanted: Mask) -> Indexes:
    """`np.flatnonzero(is_wanted[ids])`, without two further columns as long as `ids`."""
    ids, found = np.ascontiguousarray(ids), ffi.new("sym_vec *")
    error = lib.sym_find_marked(pointer(ids), len(ids), pointer(is_wanted), len(is_wanted), found)
    positions = adopt(found, np.int64)
    check(error, "a table")
    return positions


def gather(table: U32, ids: U32) -> U32:
    """`table[ids]`, which numpy would make through a copy of `ids` in 64 bits."""
    ids, out = np.ascontiguousarray(ids), np.empty(len(ids), np.uint32)
    check(lib.sym_gather(pointer(table), len(table), pointer(ids), len(ids), pointer(out)), _STACK)
    return out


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


def number_rows(columns: Sequence[NDArray[Any]]) -> tuple[Indexes, U32]:
    count = len(columns[0])
    if any(column.shape != (count,) for column in columns):
        raise IndexError("every row needs a value in each column")
    cells = [np.ascontiguousarray(column).view(np.uint8) for column in columns]
    lent = [(pointer(one), column.itemsize) for one, column in zip(cells, columns, strict=True)]
    ids, firsts = np.empty(count, np.uint32), ffi.new("sym_vec *")
    error = lib.sym_rows_number(lent, len(lent), count, pointer(ids), firsts)
    first_rows = adopt(firsts, np.int64)
    check(error, "a table")
    return first_rows, ids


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


def compose(outer: "Ragged", inner: "Ragged") -> tuple[U64, U32]:
    starts = np.empty(len(outer.starts), np.uint64)
    arguments = _lend_ragged(outer), _lend_ragged(inner), pointer(starts)
    check(lib.sym_ragged_compose(*arguments, ffi.NULL), _STACK)
    items = np.empty(int(starts[-1]), np.uint32)
    check(lib.sym_ragged_compose(*arguments, pointer(items)), _STACK)
    return starts, items


def new_stack_builder() -> Any:
    return ffi.gc(ffi.new("sym_stack_builder *"), lib.sym_stack_builder_free)


def copy_stacks(
    builder: Any, tree: "StackTree", stacks: Indexes, by_site: "Ragged | None", ends: U32
) -> U32:
    picks = pointer(np.ascontiguousarray(stacks, np.uint32))
    rows = ffi.NULL if by_site is None else _lend_ragged(by_site)
    error = lib.sym_stacks_copy(builder, _lend_tree(tree), rows, picks, len(stacks), pointer(ends))
    check(error, _CALL_TREE)
    return ends


def finish_stacks(builder: Any) -> tuple[U32, U32]:
    """Empty a `sym_stack_builder`, and return the parent and site of each of its nodes."""
    parents, sites = ffi.new("sym_vec *"), ffi.new("sym_vec *")
    error = lib.sym_stacks_finish(builder, parents, sites)
    columns = adopt(parents, np.uint32), adopt(sites, np.uint32)
    check(error, _CALL_TREE)
    return columns


def list_stacks(tree: "StackTree", stacks: Indexes, *, root_first: bool) -> tuple[U64, U32]:
    starts = np.zeros(len(stacks) + 1, np.uint64)
    np.cumsum(tree.lengths[stacks], out=starts[1:], dtype=np.uint64)
    picks, items = np.ascontiguousarray(stacks, np.uint32), np.empty(int(starts[-1]), np.uint32)
    error = lib.sym_stacks_list(
        _lend_tree(tree), pointer(picks), len(picks), root_first, pointer(starts), pointer(items)
    )
    check(error, _CALL_TREE)
    return starts, items


def accumulate(
    tree: "StackTree", values: U64, *, of_ancestors: bool = False, maximum: bool = False
) -> U64:
    """In place, add to each node's value those of its descendants, or take the maximum."""
    if len(values) != len(tree):
        raise IndexError("every node needs a value")
    error = lib.sym_stacks_accumulate(_lend_tree(tree), of_ancestors, maximum, pointer(values))
    check(error, _CALL_TREE)
    return values


def find_callers(tree: "StackTree", sought: U32, site_count: int) -> Mask:
    if len(sought) != len(tree):
        raise IndexError("every node needs a site to seek")
    found = np.zeros(len(tree), bool)
    lent = _lend_tree(tree)
    check(lib.sym_stacks_find_callers(lent, pointer(sought), site_count, pointer(found)), _STACK)
    return found


def adopt_strings(interner: Any) -> tuple[U8, Indexes]:
    """Take over the bytes of a `sym_interner`, and the size of each of its strings."""
    ends = adopt(interner.ends, np.uint64)
    sizes = ends.copy()
    sizes[1:] -= ends[:-1]
    return adopt(interner.bytes, np.uint8), sizes
