"""The names of generated code, as the values of a layer."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symbolizer.columns import text
from symbolizer.columns.arrays import U32, U64, Indexes
from symbolizer.columns.ids import Numbering, ascending, groups
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, first_sights
from symbolizer.model.demangle import BETWEEN_NAMES
from symbolizer.model.locations import NO_MARKS, Mark
from symbolizer.model.names import NO_NAMES, NameList, Names, NameTable
from symbolizer.model.provenance import UsedFile
from symbolizer.model.status import Status, Trust
from symbolizer.native.timeline import Writes, without_conflicts, writes_of

if TYPE_CHECKING:
    from symbolizer.runtimes.jit import JitCode, JitRules

_MOST_NAMES, _MOST_REWRITES = 4, 64
"""An address that a file without times gives more names, or more often, gets none."""


class CodeNames(NamedTuple):
    """The names of generated code. Value `base + row` in its layer stands for that row."""

    names: NameTable
    base: int = 0
    plain_rows: U32 | None = None
    """For each row, that of its function without a line. None if no row has a line."""
    trust: Trust | None = None
    marks: Mark = NO_MARKS
    used: UsedFile | None = None
    """The JIT file that has them."""
    rules: "JitRules | None" = None
    functions: U32 | None = None
    """With `rules`, for each row, the number that its function has there."""
    unnamed: Status = Status.NO_JIT_MAP

    def rows(self, values: Any, *, lines: bool) -> Any:
        """For one value of the layer, or for a column of them."""
        rows = values - self.base
        return rows if lines or self.plain_rows is None else self.plain_rows[rows]

    def writes(self, first: U64, last: U64, row: U32) -> Writes:
        """Those that give these ranges these rows, at time 0. Row 0 removes code."""
        value = np.where(row, row + np.uint32(self.base), 0)
        return writes_of(time=0, pid=0, first=first, last=last, value=value)


class AnnouncedCode(Numbering[str]):
    """The names that a profiler itself gave to code. Item 0 is empty."""

    _latest = 0, CodeNames(NO_NAMES)

    def entry(self) -> CodeNames:
        """The same object until a name is added, so that equal locations share an id."""
        count, entry = self._latest
        if count != len(self.items):
            count, entry = len(self.items), CodeNames(NameList(self.items))
            self._latest = count, entry
        return entry


class JitTable:
    """The names from JIT files. Adding a file changes no value. Only one thread may add."""

    def __init__(self, entries: Iterable[CodeNames] = ()) -> None:
        self._entries = list(entries)
        self._bases = [entry.base for entry in self._entries]

    def add(
        self,
        code: "JitCode",
        times: U64 | None,
        trust: Trust | None,
        used: UsedFile,
        corrections: tuple[U64, U64, U32] | None = None,
    ) -> Writes:
        """The writes that put a file's code into the layer, at these times or else at time 0.

        `corrections` are ranges and rows that cover those of a file without times.
        """
        plain_rows = np.append(np.uint32(0), code.names.function + np.uint32(1))
        entry = CodeNames(code.names, plain_rows=plain_rows, trust=trust, used=used)
        if code.rules:
            entry = entry._replace(rules=code.rules, functions=plain_rows - np.uint32(1))
        entry = self._append(entry)
        writes = entry.writes(code.first, code.last, code.row)
        if times is not None:
            writes["time"] = times
        if code.time is not None:
            writes = writes[np.argsort(code.time, kind="stable")]
        if times is not None:
            return writes
        # What was moved away may have been sampled before it moved.
        writes = self._with_all_names(writes[writes["value"] != 0], entry, code.names)
        return np.append(writes, entry.writes(*corrections)) if corrections else writes

    def withhold(self, code: "JitCode", trust: Trust | None) -> Writes:
        """The writes that give a file's code no names, and the status `unverified`."""
        two_empty_rows = NO_NAMES.take(np.zeros(2, np.uint32))
        entry = self._append(CodeNames(two_empty_rows, trust=trust, unnamed=Status.UNVERIFIED))
        return entry.writes(code.first, code.last, np.ones_like(code.row))

    def entry_of(self, value: int) -> CodeNames:
        return self._entries[bisect_right(self._bases, value) - 1]

    def entry_numbers(self, values: U32) -> Indexes:
        """For each value, a number that those of one entry share. It is 0 for the value 0."""
        return np.searchsorted(self._bases, values)

    def copy(self) -> "JitTable":
        return JitTable(self._entries)

    def keeping(self, values: U32) -> tuple["JitTable", U32]:
        """A table of only these, and the value that each has there."""
        kept, new = JitTable(), np.zeros_like(values)
        for number, positions in groups(self.entry_numbers(values)):
            if not number:
                continue
            entry = self._entries[number - 1]
            own = values[positions]
            rows, plain_rows = entry.rows(own, lines=True), entry.rows(own, lines=False)
            used = ascending(np.concatenate([np.zeros(1, np.uint32), rows, plain_rows]))
            plain_rows = np.searchsorted(used, entry.rows(used + entry.base, lines=False))
            smaller = entry._replace(
                names=Names.gather([entry.names], np.zeros_like(used), used),
                plain_rows=plain_rows.astype(np.uint32),
                functions=None if entry.functions is None else entry.functions[used],
            )
            new[positions] = kept._append(smaller).base + np.searchsorted(used, rows)
        return kept, new

    def _append(self, entry: CodeNames) -> CodeNames:
        base = self._entries[-1].base + len(self._entries[-1].names) if self._entries else 0
        self._entries.append(entry := entry._replace(base=base))
        self._bases.append(base)
        return entry

    def _with_all_names(self, writes: Writes, entry: CodeNames, names: Names) -> Writes:
        """Without times, an address that has several functions is named `a | b`, and is marked."""
        rows = entry.rows(writes["value"], lines=False)
        firsts, lasts, sole = without_conflicts(writes["first"], writes["last"], rows)
        if sole.all():
            return writes
        firsts, lasts = firsts[sole == 0], lasts[sole == 0]
        rivals = _functions_at(firsts, writes, rows - np.uint32(1))
        rival_ids = rivals.numbers()
        listed = _listed(rivals.take(first_sights(rival_ids)), names.raw_names)
        marked = self._append(
            CodeNames(listed, trust=entry.trust, marks=Mark.AMBIGUOUS, used=entry.used)
        )
        has_few = (rivals.lengths > 0) & (rivals.lengths <= _MOST_NAMES)
        return np.append(writes, marked.writes(firsts, lasts, np.where(has_few, rival_ids + 1, 0)))


def count_holders(firsts: U64, lasts: U64, addresses: U64) -> Indexes:
    """For each address, how many of the inclusive ranges hold it."""
    begun = np.searchsorted(np.sort(firsts), addresses, side="right")
    return begun - np.searchsorted(np.sort(lasts), addresses)


def _functions_at(addresses: U64, writes: Writes, functions: U32) -> Ragged:
    """For each ascending address, the functions of the writes that hold it; none for too many."""
    count = len(addresses)
    holders = count_holders(writes["first"], writes["last"], addresses)
    few = np.flatnonzero(holders <= _MOST_REWRITES)
    starts = np.searchsorted(addresses[few], writes["first"])
    lengths = np.searchsorted(addresses[few], writes["last"], side="right") - starts
    within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    places = few[np.repeat(starts, lengths) + within]
    pairs = np.unique_inverse((places << 32) | np.repeat(functions, lengths)).values
    return Ragged.of_lengths(np.bincount(pairs >> 32, minlength=count), pairs.astype(np.uint32))


def _listed(functions: Ragged, raw_names: Strings) -> Names:
    """For each row, its names as `a | b`."""
    between = BETWEEN_NAMES.encode()
    joined = text.join_rows(functions, text.paste(raw_names, between))
    sizes = joined.sizes.clip(len(between)) - len(between)
    return Names.of_functions(Strings(joined.blob, joined.starts, sizes))
