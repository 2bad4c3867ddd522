"""What pprof and OTLP have in common: strings, labels, mappings, locations and stacks."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import I32, LAST, NONE, U32, U64, Indexes, Mask
from symbolizer.columns.ids import renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackTree
from symbolizer.columns.strings import LONGEST_NAME, Strings
from symbolizer.errors import FormatError, check_limit
from symbolizer.formats.pprof_proto import Line
from symbolizer.model.build_ids import BAZEL_GO_ID, id_of_text, looks_fixed
from symbolizer.model.changes import KERNEL_MODULE_NAME, KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.names import Names
from symbolizer.model.profile import Sites, System
from symbolizer.model.provenance import Attempt
from symbolizer.model.status import Status
from symbolizer.native.protobuf import MOST_NUMBERS, Repeated, owners
from symbolizer.native.recorder import KERNEL_PID, MAX_DEPTH, SITE_KERNEL

MOST_BYTES = 1 << 29
MOST_SAMPLE_TYPES = 1 << 12
MOST_VALUES = 1 << 24
SAMPLE_COUNTERS, OTHER_COUNTERS = ("samples", "_sample"), ("_objects", "contentions")
"""How the names of the sample types end that count samples, and that count objects or waits."""
NO_COMM = "[unknown]"
MOST_MAPPINGS = 1 << 17
_KERNEL_HALF = 1 << 63
_OUTSIDE = "the address lies outside the mapping that the profile gives it"
_SECOND_KERNEL = "the profile has another build or boot of the kernel first"
_NO_ANCHOR = (
    "it does not say where the kernel lay, so under KASLR only the kallsyms of that boot "
    "names kernel frames rightly"
)


class StringTable:
    def __init__(self, strings: Strings) -> None:
        if not len(strings) or strings.sizes[0]:
            raise FormatError("cut short or damaged: it lacks its table of strings")
        self._strings, self._decoded = strings, cache(strings.__getitem__)
        self._has_long = strings.sizes.max() > LONGEST_NAME

    def check(self, indexes: U64) -> None:
        if indexes.max(initial=0) >= len(self._strings):
            raise FormatError("cut short or damaged: it refers to a string that it lacks")

    def _check_names(self, indexes: U64) -> None:
        self.check(indexes)
        if self._has_long and self._strings.sizes[indexes].max(initial=0) > LONGEST_NAME:
            raise FormatError(f"a name is longer than the limit of {LONGEST_NAME:,} bytes")

    def column(self, indexes: U64) -> tuple[Strings, U32]:
        """The strings that are used, each once, and each index's place among them."""
        self._check_names(indexes)
        used, ids = renumber(indexes.astype(np.uint32), len(self._strings))
        return self._strings.take(used), ids

    def texts(self, indexes: U64) -> list[str]:
        self._check_names(indexes)
        return list(map(self._decoded, indexes.tolist()))


class Labels:
    """The labels, or in OTLP the attributes, of some messages. `counts` has how many each has.

    `key` and `text` are places in `strings`. A label without a text is a number.
    """

    def __init__(
        self, strings: StringTable, counts: Indexes, *, key: U64, text: U64, number: U64
    ) -> None:
        strings.check(text)
        keys, self._key = strings.column(key)
        self._keys, self._text, self._number = keys.decoded(), text, number
        self._count, self._owner = len(counts), owners(counts)
        self._is_text = text != 0
        self._is_number = ~self._is_text & (number < 1 << 31)

    def text(self, *keys: str) -> U64:
        """For each message, its string for the first of these keys that it has, or 0."""
        found = np.zeros(self._count, np.uint64)
        for key in reversed(keys):
            self._fill(found, key, self._text, self._is_text)
        return found

    def number(self, key: str) -> I32:
        """For each message, its number for this key, or -1."""
        found = np.full(self._count, -1, np.int32)
        self._fill(found, key, self._number, self._is_number)
        return found

    def _fill(self, found: Indexes, key: str, values: U64, has_value: Mask) -> None:
        if key in self._keys:
            is_key = np.array([one == key for one in self._keys])
            (rows,) = (is_key.take(self._key) & has_value).nonzero()
            found[self._owner[rows]] = values[rows]


def recorded_names(
    strings: StringTable,
    location_lines: Repeated,
    function_rows: Callable[[U64], Indexes],
    *,
    names: U64,
    system_names: U64,
    files: U64,
    start_lines: U64,
) -> tuple[Names, U32]:
    """Also each location's row there, or 0. The last four columns have a row for each function."""
    lines, counts = Line(location_lines.items), location_lines.counts
    function = function_rows(lines.function).astype(np.intp)
    strings.check(np.concatenate([names, system_names, files]))
    raw_names, name_ids = strings.column(np.where(system_names, system_names, names)[function])
    file_names, file_ids = strings.column(files[function])
    table = Names(
        chains=Ragged.of_lengths(np.append(0, counts), np.arange(len(lines))),
        function=name_ids,
        file=file_ids,
        line=_if_sane(lines.line),
        raw_names=raw_names,
        files=file_names,
        column=_if_sane(lines.column),
        start_line=_if_sane(start_lines[function]),
    )
    rows = np.arange(1, len(table), dtype=np.uint32)
    if counts.max(initial=0) == 1 and not (lines.line | lines.column).any():
        # All the locations of a function then share a row, which halves the work of a merge.
        first_row = np.full(len(names), NONE, np.uint32)
        np.minimum.at(first_row, function, rows[counts > 0])
        rows[counts > 0] = first_row[function]
    return table, rows * (table.holders()[1:] < len(raw_names))


def _if_sane(numbers: U64) -> U32:
    return np.where(numbers < NONE, numbers, 0).astype(np.uint32)


def stack_tree(stacks: Ragged, line_counts: Indexes) -> tuple[StackTree, U32]:
    """From lists of locations. Also returns the node of each list."""
    most_inlined, sites = line_counts.max(initial=0), stacks.items
    if max(stacks.lengths.max(initial=0), most_inlined) > MAX_DEPTH:
        raise FormatError(f"a stack is deeper than the limit of {MAX_DEPTH:,} frames")
    if len(sites) * most_inlined > MOST_NUMBERS:
        check_limit(line_counts.astype(np.uint32)[sites].sum(), MOST_NUMBERS, "frames")
    return StackTree.of_rows(stacks)


class StatedMapping(NamedTuple):
    path: str
    build_id: str
    start: int
    limit: int
    offset: int
    other_ids: Sequence[str] = ()
    """Go's and the hash, where they stand apart. Any id may be empty."""

    def mapping(self) -> Mapping:
        # With no range, or the whole address space, its addresses are link-time ones.
        if not self.limit or (self.start, self.limit, self.offset) == (0, LAST, 0):
            return Mapping(0, 0, 0, LAST, self._file(), bias=0)
        return Mapping(0, 0, self.start, self.limit, self._file(), self.offset)

    def anchor(self) -> tuple[str, int] | None:
        """The symbol that ends a kernel's name, with its run-time address.

        That is the mapping's start, but old versions of perf begin at 0 and have it in the offset.
        """
        symbol = self.path.removeprefix(KERNEL_PATH)
        address = self.offset if self.start <= self.offset < self.limit else self.start
        return (symbol, address) if symbol and address else None

    def _file(self) -> RecordedFile:
        path, known = self.path, id_of_text(self.build_id)
        others = tuple(filter(None, map(id_of_text, self.other_ids)))
        if others and (known is None or known == BAZEL_GO_ID or looks_fixed(known)):
            known = others[0]
        is_module = self.start >= _KERNEL_HALF and KERNEL_MODULE_NAME.fullmatch(path)
        if path.startswith(KERNEL_PATH) or (is_module and path != "[vsyscall]"):
            return RecordedFile.of_kernel_path(path)._replace(build_id=known)
        file = RecordedFile(path) if known and not path else RecordedFile.of_user_path(path)
        # Profiles that were converted from perf.data keep its padded ids.
        is_padded = len(known or b"") == 20 and not others
        return file._replace(build_id=known, padded_id=is_padded, other_ids=others)


class Mappings:
    def __init__(self, stated: Sequence[StatedMapping]) -> None:
        self.pinned = [one.mapping() for one in stated]
        kernels = {
            row: (mapping.file, stated[row].anchor(), mapping.start)
            for row, mapping in enumerate(self.pinned)
            if mapping.file.kind is Kind.KERNEL
        }
        first = next(iter(kernels.values()), (None, None, 0))
        self._anchor = first[1]
        texts = (range(self.pinned[row].start, self.pinned[row].end) for row in kernels)
        self._text = next(texts, None)
        # A recording has one kernel, but a merged profile may show several builds or boots.
        for row, kernel in kernels.items():
            if kernel[:2] != first[:2] or (not self._anchor and kernel != first):
                mapping = self.pinned[row]
                self.pinned[row] = refused(mapping, Status.NO_KERNEL_SYMBOLS, _SECOND_KERNEL)

    def system(self, recorded_at: float | None) -> System:
        return System(recorded_at=recorded_at, kernel_anchor=self._anchor, kernel_text=self._text)

    def sites(self, address: U64, pin: U32, name: U32, warnings: list[str]) -> Sites:
        """`pin` has each location's mapping, or `NONE`. No address is a return address."""
        (sought,) = ((name == 0) & (pin != NONE)).nonzero()
        rows = pin[sought]
        is_placed = self._anchor or (self._text and self._text.start)
        is_kernel = np.array([m.file.kind is Kind.KERNEL for m in self.pinned])
        if not is_placed and is_kernel[rows].any():
            warnings.append(_NO_ANCHOR)
        ranges = np.array([(m.start, m.end) for m in self.pinned], np.uint64).reshape(-1, 2)
        start, end = ranges.take(rows, axis=0).T
        # An address outside its mapping has no name, but keeps its module.
        if len(strays := sought[(address[sought] < start) | (address[sought] >= end)]):
            strayed_from, places = renumber(pin[strays], len(self.pinned))
            pin[strays] = len(self.pinned) + places
            for row in strayed_from.tolist():
                self.pinned.append(refused(self.pinned[row], Status.UNMAPPED, _OUTSIDE))
        in_kernel = address >= _KERNEL_HALF
        return Sites(
            address=address,
            pid=np.where(in_kernel, KERNEL_PID, 0).astype(np.int32),
            flags=np.where(in_kernel, SITE_KERNEL, 0).astype(np.uint8),
            pinned=pin,
            name=name,
        )


def refused(mapping: Mapping, status: Status, why: str) -> Mapping:
    return mapping._replace(file=mapping.file.refused(status, Attempt(mapping.file.path, why)))
