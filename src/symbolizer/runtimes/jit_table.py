"""The names from JIT files, as the values of one layer."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Indexes
from symbolizer.columns.ids import ascending, groups
from symbolizer.model.locations import NO_MARKS, Mark
from symbolizer.model.names import Names
from symbolizer.model.provenance import UsedFile
from symbolizer.model.status import Trust
from symbolizer.native.timeline import Level, Timeline, Writes, writes_of
from symbolizer.runtimes.jit import JitCode
from symbolizer.runtimes.jit_rules import JitRules


@dataclass(frozen=True, eq=False)
class JitNames:
    """From one file. Value `base + row` in the layer stands for that row of `names`."""

    base: int
    names: Names
    plain_rows: U32
    """For each row, that of its function without a line."""
    trust: Trust | None
    used: UsedFile
    marks: Mark = NO_MARKS
    rules: JitRules | None = None
    functions: U32 | None = None
    """With `rules`, for each row, the number that its function has there."""


class JitTable:
    """Values keep their meaning. The caller keeps other writers out."""

    def __init__(self, entries: Iterable[JitNames] = ()) -> None:
        self._entries = list(entries)
        self._bases = [entry.base for entry in self._entries]

    def add(self, code: JitCode, times: U64 | None, trust: Trust | None, used: UsedFile) -> Writes:
        """The writes that put a file's code into the layer, at these times or else at time 0."""
        plain_rows = np.append(np.uint32(0), code.names.function + np.uint32(1))
        entry = JitNames(0, code.names, plain_rows, trust, used)
        if code.rules:
            entry = replace(entry, rules=code.rules, functions=plain_rows - np.uint32(1))
        entry = self._append(entry)
        writes = writes_of(
            time=0 if times is None else times,
            pid=0,
            first=code.first,
            last=code.last,
            value=np.where(code.row, code.row + np.uint32(entry.base), 0),
        )
        if code.time is not None:
            writes = writes[np.argsort(code.time, kind="stable")]
        if times is not None:
            return writes
        # What was moved away may have been sampled before it moved.
        return self._with_ambiguity_marked(writes[writes["value"] != 0], entry)

    def entry_of(self, value: int) -> JitNames:
        return self._entries[bisect_right(self._bases, value) - 1]

    def by_entry(self, values: U32) -> Iterator[tuple[JitNames, Indexes]]:
        """Each entry that these values, none 0, are from, and their positions."""
        for number, positions in groups(np.searchsorted(self._bases, values, side="right") - 1):
            yield self._entries[number], positions

    def copy(self) -> "JitTable":
        return JitTable(self._entries)

    def keeping(self, values: U32) -> tuple["JitTable", U32]:
        """A table of only these, and the value that each has there."""
        kept, new, named = JitTable(), np.zeros_like(values), np.flatnonzero(values)
        for entry, positions in self.by_entry(values[named]):
            rows = values[named[positions]] - np.uint32(entry.base)
            used = ascending(np.concatenate([[0], rows, entry.plain_rows[rows]]))
            plain_rows = np.searchsorted(used, entry.plain_rows[used]).astype(np.uint32)
            names = Names.concatenate([entry.names.take(used)])
            functions = None if entry.functions is None else entry.functions[used]
            part = replace(entry, names=names, plain_rows=plain_rows, functions=functions)
            base = kept._append(part).base
            new[named[positions]] = base + np.searchsorted(used, rows)
        return kept, new

    def _append(self, entry: JitNames) -> JitNames:
        base = self._entries[-1].base + len(self._entries[-1].names) if self._entries else 0
        self._entries.append(entry := replace(entry, base=base))
        self._bases.append(base)
        return entry

    def _with_ambiguity_marked(self, writes: Writes, entry: JitNames) -> Writes:
        """Without times, an address that has several functions keeps the last, and gets a mark."""
        order = np.argsort(writes["first"])
        if (writes["first"][order][1:] > np.maximum.accumulate(writes["last"][order])[:-1]).all():
            return writes
        functions = writes.copy()
        functions["time"] = np.arange(1, len(writes) + 1)
        functions["value"] = entry.plain_rows[writes["value"] - np.uint32(entry.base)]
        history = Timeline([Level(functions)])
        firsts = ascending(np.append(writes["first"], writes["last"] + np.uint64(1)))
        lasts = np.append(firsts[1:] - np.uint64(1), np.uint64(LAST))
        first_named = history.query(None, firsts, np.zeros_like(firsts)).steady_until + np.uint64(1)
        is_renamed = history.query(None, firsts, first_named).steady_until != LAST
        if not is_renamed.any():
            return writes
        marked = self._append(replace(entry, marks=Mark.AMBIGUOUS, rules=None, functions=None))
        firsts, lasts = firsts[is_renamed], lasts[is_renamed]
        values = Timeline([Level(writes)]).values(None, firsts, None)
        values += np.uint32(marked.base - entry.base)
        return np.append(writes, writes_of(time=0, pid=0, first=firsts, last=lasts, value=values))
