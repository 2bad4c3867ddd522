"""/proc/kallsyms or a copy. Its addresses are those of the boot in which it was made."""

import re
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Indexes, Mask
from symbolizer.columns.ids import is_among
from symbolizer.compression import read_file
from symbolizer.errors import FileError, FormatError, blame, is_transient, skipping
from symbolizer.files import FileWatch
from symbolizer.locks import ForkSafeLock, lazy_property
from symbolizer.model.names import NameTable, NameTree
from symbolizer.model.object_file import Binding, FunctionSymbols
from symbolizer.native.jit_scan import hex_lines
from symbolizer.sources import running_kernel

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
_MOST_PARTIAL_TREES = 8
"""Building the tree of all functions takes about as long as building that many for some."""
_TAG = re.compile(r"(\[[^\s\[\]]+\])? *")


class Kallsyms:
    def __init__(self, text: bytes) -> None:
        self.text = text
        self._sources: dict[frozenset[str] | None, NameTree] = {}
        self._partial_trees = 0
        parsed = hex_lines(text.replace(b"\t", b" "), 1)
        after_type = parsed.rest.after_word()
        names = after_type.before(b" ")
        tagged = np.flatnonzero(names.sizes < after_type.sizes)
        tags, tag = after_type.take(tagged).after_word().distinct()
        self._modules, tag_texts = {KERNEL_ITSELF: 0}, tags.decoded()
        numbers = [self._modules.setdefault(t.strip("[] "), len(self._modules)) for t in tag_texts]
        module = np.zeros(len(names), np.int32)
        module[tagged] = np.array(numbers)[tag]
        is_whole = (parsed.rest.before(b" ").sizes == 1) & (names.sizes > 0)
        is_whole[tagged] &= np.array([bool(_TAG.fullmatch(one)) for one in tag_texts], bool)[tag]
        if not is_whole.any() or len(parsed.rejected) > is_whole.sum():
            raise FormatError("not a kallsyms file, whose lines are `ADDRESS TYPE NAME`")
        if not parsed.numbers.any():
            raise FormatError("every address is 0, because kptr_restrict hid them")
        rows = np.flatnonzero(is_whole & (names.leading(b"$") == 0))  # no mapping symbols of ARM's
        self._address, self._names = parsed.numbers[0, rows], names.take(rows)
        self._module = module[rows]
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

    @lazy_property
    def own_span(self) -> tuple[int, int]:
        return self.span_of(KERNEL_ITSELF) or (LAST, 0)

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

    def source_for(self, addresses: U64, modules: Set[str] | None) -> NameTree:
        """As `source`, but the first few calls build only the functions at these addresses."""
        if self._partial_trees >= _MOST_PARTIAL_TREES:
            return self.source(modules)
        self._partial_trees += 1
        edges, rows = self._address[self._order], self._code(modules)
        starts = edges[np.searchsorted(edges, addresses, side="right") - 1] if len(rows) else edges
        return self._build(rows[is_among(self._address[rows], starts)])

    @lazy_property
    def _order(self) -> Indexes:
        return np.argsort(self._address, kind="stable")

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
        place = np.searchsorted(self._address, start, side="right", sorter=self._order)
        following, has_next = self._order.take(place, mode="clip"), place < len(self._order)
        is_same_module = has_next & (self._module[following] == module)
        is_before_code = is_same_module & (self._binding[following] != _NOT_CODE)
        # Nothing says where a module's last function ends, so it gets the rest of its page. Before
        # its own data it gets one more, but not all: since Linux 6.4 other code may lie between.
        reach = (start | np.uint64(PAGE_SIZE - 1)) + is_same_module * np.uint64(PAGE_SIZE)
        reach[is_before_code | (is_same_module & (module == 0))] = LAST
        np.minimum(reach, self._address[following] - np.uint64(1), out=reach, where=has_next)
        # It runs only as its module goes, and on arm64 is followed by stubs that are not listed.
        exits = is_among(start, self._address[self._names.equal_to(b"cleanup_module")])
        reach[exits & ~is_before_code] = 0
        if self.address_of("__arm64_sys_read"):
            reach[self._is_before_stubs(start, module)] = 0
        sizes, names = np.zeros(len(rows), np.uint64), self._names.take(rows)
        symbols = FunctionSymbols(start, sizes, reach, self._binding[rows], names)
        return NameTree.of_functions(symbols)

    def _is_before_stubs(self, start: U64, module: Indexes) -> Mask:
        """An arm64 module's stubs follow its last function, unless they precede its first."""
        first = np.full(len(self._modules), LAST, np.uint64)
        last = np.zeros(len(self._modules), np.uint64)
        code = np.flatnonzero((self._binding != _NOT_CODE) & (self._module != 0))
        np.minimum.at(first, self._module[code], self._address[code])
        np.maximum.at(last, self._module[code], self._address[code])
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


class KernelSymbols:
    """The lists that one Symbolizer keeps: the running kernel's, and the last file's.

    Any thread may call. Reading raises `FileError`.
    """

    def __init__(self) -> None:
        self._running: tuple[Kallsyms, frozenset[running_kernel.LoadedModule]] | None = None
        self._refusal: tuple[str, str] | None = None
        self._saved: tuple[Path, FileWatch, Kallsyms] | None = None
        self._lock = ForkSafeLock()

    def close(self) -> None:
        self._running = self._refusal = self._saved = None

    def read(self, path: Path, *, is_live: bool = False) -> Kallsyms:
        """A list is read again only if it has changed.

        Live spaces are many, so they do not try the running kernel's again once it was refused.
        """
        with self._lock:
            if path == running_kernel.KALLSYMS:
                if is_live and self._refusal and not self._running:
                    raise FileError(*self._refusal)
                return self.running()[0]
            saved = self._saved
            if saved and saved[0] == path and saved[1].is_unchanged():
                return saved[2]
            watch = FileWatch()
            watch.add(path)
            text = read_file(path, LARGEST_KALLSYMS)
            with blame(path):
                table = saved[2] if saved and saved[2].text == text else Kallsyms(text)
            self._saved = path, watch, table
            return table

    def running(self) -> tuple[Kallsyms, frozenset[running_kernel.LoadedModule]]:
        """The running kernel's, and the modules that were loaded throughout its reading."""
        with self._lock:
            before = running_kernel.loaded_modules()
            if self._running is None or self._running[1] != before:
                try:
                    text = read_file(running_kernel.KALLSYMS, LARGEST_KALLSYMS)
                    modules = before & running_kernel.loaded_modules()
                    with blame(running_kernel.KALLSYMS):
                        self._running = Kallsyms(text), modules
                except FileError as error:
                    self._refusal = None if is_transient(error) else (error.path, error.cause)
                    raise
            return self._running


@dataclass(frozen=True, eq=False, repr=False)
class SampledSource:
    """The names of some modules for a recording, which asks for few of them."""

    table: Kallsyms
    modules: Set[str] | None

    def lookup(self, addresses: U64, bias: int) -> tuple[U32, NameTable]:
        listed = addresses - np.uint64(bias & LAST)
        return self.table.source_for(listed, self.modules).lookup(listed, 0)


@dataclass(frozen=True, eq=False, repr=False)
class RunningSource:
    """The names of some modules of the running kernel, as they are at the time of a lookup.

    The kernel's own code stays put. Modules come and go, so each lookup that reaches beyond that
    code asks which are loaded. BPF programs get no name: the list has no sizes, and no sign of
    its changes.
    """

    table: Kallsyms
    modules: Set[str] | None
    kept: KernelSymbols

    def lookup(self, addresses: U64, bias: int) -> tuple[U32, NameTable]:
        listed, table, names = addresses - np.uint64(bias & LAST), self.table, {KERNEL_ITSELF}
        first, last = table.own_span
        if ((listed < first) | (listed > last)).any():
            with skipping(running_kernel.KALLSYMS):
                table, loaded = self.kept.running()
                names.update(module.name for module in loaded)
        wanted = names if self.modules is None else names & self.modules
        return table.source(wanted).lookup(listed, 0)
