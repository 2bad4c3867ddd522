"""A copy of /proc/kallsyms. Its addresses are those of the boot in which it was made."""

import re
from collections.abc import Set

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Indexes, Mask
from symbolizer.columns.ids import is_among
from symbolizer.errors import FormatError
from symbolizer.model.names import NameTree
from symbolizer.model.object_file import Binding, FunctionSymbols
from symbolizer.native.jit_scan import hex_lines

LARGEST_KALLSYMS = 1 << 29
PAGE_SIZE = 4096
KERNEL_ITSELF = ""
"""In the place of a module's name."""

_BINDINGS = {"t": Binding.LOCAL, "T": Binding.GLOBAL, "w": Binding.WEAK, "W": Binding.WEAK}
_NOT_CODE = 255
_TEXT_ENDS = ("_etext", "_einittext", "__init_end", "_eexittext", "__exittext_end")
_SECTION_LABELS = ("_text", "_stext", "_sinittext", "_start", "_begin", "_end", "_array")
"""How names such as `__sched_text_start` end, which share a function's address."""
_FEWEST_STUB_BYTES = 24
"""arm64 gives each module at least a spare stub and one for ftrace."""
_TAG = re.compile(r"(\[[^\s\[\]]+\])? *")


class Kallsyms:
    def __init__(self, text: bytes) -> None:
        self.text = text
        self._sources: dict[frozenset[str] | None, NameTree] = {}
        parsed = hex_lines(text.replace(b"\t", b" "), 1)
        names = parsed.rest.after_word()
        tags, tag = names.after_word().distinct()
        names, tag_texts = names.before(b" "), tags.decoded()
        is_whole = (parsed.rest.before(b" ").sizes == 1) & (names.sizes > 0)
        is_whole &= np.array([bool(_TAG.fullmatch(one)) for one in tag_texts], bool)[tag]
        if not is_whole.any() or len(parsed.rejected) > is_whole.sum():
            raise FormatError("not a kallsyms file, whose lines are `ADDRESS TYPE NAME`")
        if not parsed.numbers.any():
            raise FormatError("every address is 0, because kptr_restrict hid them")
        rows = np.flatnonzero(is_whole & (names.leading(b"$") == 0))  # no mapping symbols of ARM's
        self._address, self._names = parsed.numbers[0, rows], names.take(rows)
        self._modules = {KERNEL_ITSELF: 0}
        numbers = [self._modules.setdefault(t.strip("[] "), len(self._modules)) for t in tag_texts]
        self._module = np.array(numbers)[tag[rows]]
        bindings = np.full(256, _NOT_CODE, np.uint8)
        bindings[list(map(ord, _BINDINGS))] = list(_BINDINGS.values())
        self._binding = bindings[parsed.rest.blob[parsed.rest.starts[rows]]]
        for end in _TEXT_ENDS:
            self._binding[self._names.equal_to(end.encode())] = _NOT_CODE
        bad_lines = np.sort(np.append(parsed.rejected, parsed.line[~is_whole]))
        self.damage = self._leave_out_doubtful(parsed.line[rows], bad_lines)
        """What is wrong with the text, if anything is."""

    @property
    def module_names(self) -> Set[str]:
        return self._modules.keys() - {KERNEL_ITSELF, "bpf"}

    @property
    def own_code(self) -> NameTree:
        return self.source({KERNEL_ITSELF})

    def address_of(self, name: str) -> int | None:
        found = self._address[self._names.equal_to(name.encode())]
        return int(found[0]) if len(found) else None

    def span_of(self, module: str) -> tuple[int, int] | None:
        """The addresses of a module's first and last function."""
        starts = self._address[self._code({module})]
        return (int(starts.min()), int(starts.max())) if len(starts) else None

    def source(self, modules: Set[str] | None) -> NameTree:
        """The functions of these modules; with None, all that is listed."""
        key = None if modules is None else frozenset(modules)
        if key not in self._sources:
            self._sources[key] = self._build(self._code(modules))
        return self._sources[key]

    def _leave_out_doubtful(self, lines: U32, bad_lines: U32) -> str | None:
        """A function ends where the next begins, so a lost line would give its code to another."""
        if not len(lines):
            return None
        places = np.searchsorted(lines, bad_lines)
        if is_cut := self._is_cut_short():
            places = np.append(places, len(lines))
        before = places[places > 0] - 1
        # The kernel's own lines are in order of address, and a module's in any order.
        beside = self._module[np.append(before, places[places < len(lines)])]
        self._binding[is_among(self._address, self._address[before])] = _NOT_CODE
        self._binding[np.isin(self._module, beside[beside != 0])] = _NOT_CODE
        if len(bad_lines):
            more = f" (and {len(bad_lines) - 1:,} more)" if len(bad_lines) > 1 else ""
            return f"line {bad_lines[0]}{more} is not `ADDRESS TYPE NAME`"
        return f"it seems to be cut short at line {lines[-1]}" if is_cut else None

    def _is_cut_short(self) -> bool:
        """Whether it ends amid a function's name, or amid the kernel's code."""
        if not self.text.rstrip(b" ").endswith((b"\n", b"\r", b"]")):
            if self._module[-2:].any():  # the line has lost its module
                self._module[-1] = self._module[-2:].max()
                return True
            if self._binding[-1] != _NOT_CODE:
                return True
        return (
            not self._module[-1]
            and self.address_of("_stext") is not None
            and self.address_of("_etext") is None
        )

    def _build(self, rows: Indexes) -> NameTree:
        rows = rows[~self._is_shadowing_label(rows)]
        start, module = self._address[rows], self._module[rows]
        order = np.argsort(self._address, kind="stable")
        edges = self._address[order]
        following = np.searchsorted(edges, start, side="right")
        is_same_module = np.append(self._module[order], np.int64(-1))[following] == module
        is_before_code = (
            np.append(self._binding[order], np.int64(_NOT_CODE))[following] != _NOT_CODE
        )
        # Nothing says where a module's last function ends, so it gets the rest of its page. Before
        # its own data it gets one more, but not all: since Linux 6.4 other code may lie between.
        reach = (start | np.uint64(PAGE_SIZE - 1)) + is_same_module * np.uint64(PAGE_SIZE)
        reach[is_same_module & (is_before_code | (module == 0))] = LAST
        # It runs only as its module goes, and on arm64 is followed by stubs that are not listed.
        exits = is_among(start, self._address[self._names.equal_to(b"cleanup_module")])
        reach[exits & ~(is_same_module & is_before_code)] = 0
        if self.address_of("__arm64_sys_read"):
            reach[self._is_before_stubs(start, module)] = 0
        sizes, names = np.zeros(len(rows), np.uint64), self._names.take(rows)
        symbols = FunctionSymbols(start, sizes, reach, self._binding[rows], names)
        return NameTree.of_functions(symbols, boundaries=edges)

    def _is_before_stubs(self, start: U64, module: Indexes) -> Mask:
        """An arm64 module's stubs follow its last function, unless they precede its first."""
        first = np.full(len(self._modules), LAST, np.uint64)
        last = np.zeros(len(self._modules), np.uint64)
        np.minimum.at(first, module, start)
        np.maximum.at(last, module, start)
        loaded = [name for name in self.module_names if not name.startswith("__builtin__")]
        is_loaded = np.isin(module, [self._modules[name] for name in loaded])
        ends_in_stubs: Mask = first[module] % PAGE_SIZE < _FEWEST_STUB_BYTES
        is_last: Mask = start == last[module]
        return is_loaded & is_last & ends_in_stubs

    def _is_shadowing_label(self, rows: Indexes) -> Mask:
        start, is_label = self._address[rows], np.zeros(len(rows), bool)
        ordered = np.sort(start, kind="stable")
        shared = np.flatnonzero(is_among(start, ordered[1:][ordered[1:] == ordered[:-1]]))
        names = self._names.take(rows[shared]).decoded()
        is_label[shared] = [name[0] == "_" and name.endswith(_SECTION_LABELS) for name in names]
        is_label[is_label] = is_among(start[is_label], start[shared[~is_label[shared]]])
        return is_label

    def _code(self, modules: Set[str] | None) -> Indexes:
        chosen = self._binding != _NOT_CODE
        if modules is not None:
            chosen &= np.isin(self._module, [self._modules.get(name, -1) for name in modules])
        return np.flatnonzero(chosen)
