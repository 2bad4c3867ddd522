"""Opens a profile's Linux kernel, its modules and its vdso."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeAlias

import numpy as np

from symbolizer.columns.arrays import LAST, U64
from symbolizer.errors import FileError, skipping
from symbolizer.files import is_regular
from symbolizer.locks import lazy_property
from symbolizer.model.changes import KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.names import NameTree
from symbolizer.model.object_file import ObjectFile, Processor
from symbolizer.model.profile import System
from symbolizer.model.provenance import Attempt, Candidate, Origin, Reason, UsedFile
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust
from symbolizer.modules import policy
from symbolizer.modules.call_sites import Fit
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.geometry import Piece, pieces_of
from symbolizer.modules.modules import Boot, OpenModule
from symbolizer.modules.policy import Refusal, Verdict
from symbolizer.modules.table import ModuleTable
from symbolizer.objects import open_object
from symbolizer.runtimes.kallsyms import (
    KERNEL_ITSELF,
    PAGE_SIZE,
    Kallsyms,
    KernelSymbols,
    RunningSource,
    SampledSource,
)
from symbolizer.sources import running_kernel
from symbolizer.sources.protocol import Artifact

_VMLINUX_PATHS = (
    "/usr/lib/debug/boot/vmlinux-{}",
    "/usr/lib/debug/lib/modules/{}/vmlinux",
    "/lib/modules/{}/build/vmlinux",
    "/boot/vmlinux-{}",
)
_NO_ANCHOR = "the recording does not say where the kernel lay, as happens under kptr_restrict"
_NO_ID = "no build-id proves it"
_KNOWN_LAYOUTS = Processor.X86, Processor.X86_64, Processor.AARCH64, Processor.S390
_UNKNOWN_LAYOUT = "without a kallsyms, nothing shows where this processor's kernel put its sections"
_WITHHOLDING = Reason.UNVERIFIED, Reason.WITHHELD
_TEXT_STARTS = "_text", "_stext"
_TEXT_ENDS = "_etext", "_edata", "_end"
"""Where perf's versions end the kernel's mapping."""
_LONGEST_TEXT, _X86_MODULES = 128 << 20, 0xFFFF_FFFF_BFFF_F000
"""Old perf runs that mapping up to the first module, or to the end of memory."""
_PROCESSORS = {
    "entry_SYSCALL_64": Processor.X86_64,
    "__arm64_sys_read": Processor.AARCH64,
    "__s390x_sys_read": Processor.S390,
    "__riscv_sys_read": Processor.RISCV,
}
_MANY_MODULES = 4
"""With fewer, two boots of one kernel may well have none in common."""
_FEWEST_IN_PADDING, _MOST_IN_PADDING_SHARE = 3, 0.01
"""Fewer may be junk from a broken chain."""
_HEAD_SIZE = 4096

_AddressOf: TypeAlias = Callable[[str], int | None]


class _KallsymsOrigin(StrEnum):
    GIVEN = "given"
    RECORDED = "recorded"
    """Part of the recording, or read in the running system whose addresses are being named."""
    BY_BUILD_ID = "by-build-id"
    """Of the recorded build, but perhaps of another boot."""
    SAME_HOST = "same-host"


_TRUSTS = {
    _KallsymsOrigin.GIVEN: Trust.ASSUMED,
    _KallsymsOrigin.RECORDED: Trust.BUILD_ID,
    _KallsymsOrigin.BY_BUILD_ID: Trust.BUILD_ID,
    _KallsymsOrigin.SAME_HOST: Trust.ORIGINAL,
}


class _PlacedKallsyms(NamedTuple):
    table: Kallsyms
    shift: int
    trust: Trust
    is_of_recorded_boot: bool
    used: UsedFile

    def shift_of_module(self, name: str, mappings: Sequence[Mapping]) -> int | None:
        """A list from another boot serves only if it has the module where the recording does."""
        if (span := self.table.span_of(name)) is None:
            return None
        reach = mappings[0].end - mappings[0].start if self.is_of_recorded_boot else PAGE_SIZE
        for shift in (0, self.shift):
            if all(0 <= span[0] + shift - mapping.start < reach for mapping in mappings):
                return shift
        return None


class Kernel:
    def __init__(self, table: ModuleTable, boot: Boot, *, lines: bool) -> None:
        self._table, self._lines = table, lines
        self._boot, self._system, self._recorded = boot, boot.system, boot.kernel
        self._settings, self._kept = table.settings, table.companion(KernelSymbols)
        self._tried: list[Attempt] = []
        self.warnings: list[str] = []

    def open(self, evidence: Evidence) -> OpenModule:
        if evidence.recorded.kind is Kind.VDSO:
            return self._open_vdso(evidence)
        if evidence.recorded.kind is Kind.KERNEL_MODULE:
            return self._open_module(evidence)
        if image := self._open_vmlinux(evidence.recorded):
            return image
        symbols = self._symbols
        if symbols and symbols.trust is Trust.ASSUMED and len(evidence.return_addresses):
            try:
                _check_returns(symbols.table, evidence.return_addresses, symbols.shift)
            except Refusal as refusal:
                self._refuse(Path(symbols.used.path), refusal)
                symbols = None
        if symbols is None:
            is_withheld = any(one.reason in _WITHHOLDING for one in self._tried)
            status = Status.UNVERIFIED if is_withheld else Status.NO_KERNEL_SYMBOLS
            return _unnamed(evidence.recorded, self._tried, status)
        # Modules and BPF programs lie elsewhere in each boot.
        modules = None if symbols.is_of_recorded_boot else {KERNEL_ITSELF}
        return self._from_symbols(evidence.recorded, symbols, modules, symbols.shift)

    def load_symbols(self) -> None:
        """Read the likeliest kallsyms, before the recording has said where its kernel lay."""
        if likeliest := next(self._kallsyms_candidates(), None):
            path, _ = likeliest
            with skipping(path):
                self._kept.read(path)

    def _from_symbols(
        self, recorded: RecordedFile, symbols: _PlacedKallsyms, modules: Set[str] | None, shift: int
    ) -> OpenModule:
        table, used = symbols.table, symbols.used
        verdict = self._weigh(used.path, symbols.trust, _NO_ID)
        record = ModuleRecord(
            recorded, Status.NO_SYMBOLS, verdict.trust, used.path, self._tried, [used]
        )
        if verdict.status is not Status.OK:
            tried = [*verdict.tried, *self._tried]
            return OpenModule(record._replace(unnamed=verdict.status, tried=tried))
        if self._system.is_running and used.path == running_kernel.KALLSYMS:
            return OpenModule(record, RunningSource(table, modules, self._kept), _shifted(shift))
        if recorded.kind is Kind.KERNEL and self._boot.fingerprint:
            return OpenModule(record, SampledSource(table, modules), _shifted(shift))
        return OpenModule(record, table.source(modules), _shifted(shift))

    def _weigh(self, path: Path | str, trust: Trust | None, grounds: str) -> Verdict:
        """What the settings make of a file that nothing speaks against."""
        verdict = Verdict(Status.OK, [Attempt(str(path), grounds)], trust=trust)
        return policy.under_settings(verdict, self._settings)

    def _refuse(self, path: Path, error: Refusal | FileError) -> None:
        if isinstance(error, FileError):
            path, error = Path(error.path), Refusal(error.cause, Reason.FAILED)
        self._tried.append(error.attempt_at(path))
        if path in (self._settings.kallsyms, self._settings.vmlinux, self._system.kallsyms):
            self.warnings.append(f"{path} was not used: {error}")

    def _archived_as(self, what: str) -> str:
        return f"{KERNEL_PATH}/{self._boot.fingerprint}/{what}"

    def _archived(self, what: str) -> Iterator[Path]:
        return filter(is_regular, self._table.sources.by_path(self._archived_as(what)))

    def _by_build_id(self, ids: Iterable[bytes], kind: Artifact) -> Iterator[Path]:
        for build_id in ids:
            yield from filter(is_regular, self._table.sources.by_build_id(build_id, kind))

    @lazy_property
    def _symbols(self) -> _PlacedKallsyms | None:
        for path, origin in self._kallsyms_candidates():
            try:
                return self._place(path, origin)
            except (Refusal, FileError) as error:
                self._refuse(path, error)
        return None

    def _place(self, path: Path, origin: _KallsymsOrigin) -> _PlacedKallsyms:
        table, system = self._kept.read(path, is_live=self._system.is_running), self._system
        is_given = origin is _KallsymsOrigin.GIVEN
        if is_given:
            _check_listed_kernel(table, self._recorded, system)
        shift = _kaslr_shift(table.address_of, system)
        # Only these are believed where the recording does not say where the kernel lay.
        is_of_recorded_boot = (is_given or origin is _KallsymsOrigin.RECORDED) and not shift
        if shift is None and not is_of_recorded_boot:
            raise FileError(path, _NO_ANCHOR)
        if shift and origin is _KallsymsOrigin.SAME_HOST:
            raise Refusal("no build-id was recorded, and the kernel lay elsewhere")
        if shift and origin is _KallsymsOrigin.RECORDED:
            raise Refusal("it is from another boot than the recording")
        if is_given and shift is not None:
            _check_length(table.address_of, system, shift)
        if is_given and is_of_recorded_boot:
            is_of_recorded_boot = not _has_moved_modules(table, system)
        if table.damage:
            self.warnings.append(f"{path}: {table.damage}, so the code around it stays unnamed")
        used = UsedFile("kallsyms", path, self._archived_as(origin), table.text)
        return _PlacedKallsyms(table, shift or 0, _TRUSTS[origin], is_of_recorded_boot, used)

    def _kallsyms_candidates(self) -> Iterator[tuple[Path, _KallsymsOrigin]]:
        if self._settings.kallsyms:
            yield self._settings.kallsyms, _KallsymsOrigin.GIVEN
            return
        if self._system.is_running:
            yield running_kernel.KALLSYMS, _KallsymsOrigin.RECORDED
            return
        if self._system.kallsyms:
            yield self._system.kallsyms, _KallsymsOrigin.RECORDED
        for origin in _KallsymsOrigin:
            for path in self._archived(origin):
                yield path, origin
        for path in self._by_build_id(self._recorded.possible_ids, "kallsyms"):
            yield path, _KallsymsOrigin.BY_BUILD_ID
        if trust := running_kernel.kernel_trust(self._recorded, self._system):
            is_proven = trust is Trust.BUILD_ID
            origin = _KallsymsOrigin.BY_BUILD_ID if is_proven else _KallsymsOrigin.SAME_HOST
            yield running_kernel.KALLSYMS, origin
        else:
            place, detail = str(running_kernel.KALLSYMS), "not shown to be the recorded kernel"
            self._tried.append(Attempt(place, detail, Reason.NOT_RECORDED_SYSTEM))

    def _place_vmlinux(
        self, path: Path, recorded: RecordedFile, *, is_given: bool
    ) -> tuple[Verdict, int]:
        """Its verdict and its shift. Raises `Refusal` or `FileError`."""
        file = open_object(path)
        evidence = Evidence(recorded, system=System(machine=self._system.machine))
        verdict = policy.judge(file, Candidate(path, Origin.PASSED), evidence)
        if verdict.status is not Status.OK:
            raise Refusal(verdict.tried[0].detail, verdict.tried[0].reason)
        if not (is_given or file.has_symbol_table):
            raise FileError(path, "it is stripped")
        if (shift := _kaslr_shift(file.address_of, self._system)) is None:
            if not is_given:
                raise FileError(path, _NO_ANCHOR)
            # Whichever build it is, only the user can know that KASLR did not move it.
            verdict = verdict._replace(trust=None, tried=[Attempt(str(path), _NO_ANCHOR)])
        elif verdict.trust is not Trust.BUILD_ID:
            _check_length(file.address_of, self._system, shift)
        return policy.under_settings(verdict, self._settings), shift or 0

    def _open_vmlinux(self, recorded: RecordedFile) -> OpenModule | None:
        for path, is_given in self._vmlinux_candidates():
            try:
                verdict, shift = self._place_vmlinux(path, recorded, is_given=is_given)
            except (Refusal, FileError) as error:
                self._refuse(path, error)
                continue
            if verdict.status is not Status.OK:
                self._tried.insert(0, verdict.tried[0])
                continue
            verdict = verdict._replace(tried=self._tried)
            module = self._table.load(recorded, verdict, lines=self._lines)
            if module.binary is None:
                self._tried = list(module.record.tried)
                continue
            used = [UsedFile("binary", path, self._archived_as("vmlinux"))]
            return replace(module, record=module.record._replace(used=used), pieces=_shifted(shift))
        return None

    def _vmlinux_candidates(self) -> Iterator[tuple[Path, bool]]:
        """Each path, and whether the user or an archive gave it."""
        if self._settings.vmlinux:
            yield self._settings.vmlinux, True
        if self._settings.vmlinux or self._settings.kallsyms or self._system.is_running:
            return
        yield from ((path, True) for path in self._archived("vmlinux"))
        if build_id := self._recorded.build_id:
            by_path, release = self._table.sources.by_path, self._system.release
            usual = filter(is_regular, chain(*(by_path(p.format(release)) for p in _VMLINUX_PATHS)))
            for path in chain(usual, self._by_build_id([build_id], "debuginfo")):
                yield path, False

    def _open_vdso(self, evidence: Evidence) -> OpenModule:
        """The library that the kernel maps into each process, and that no file holds."""
        recorded = evidence.recorded
        for file, content in self._vdso_candidates(recorded):
            # perf records one id for "[vdso]", though 32-bit processes have another image.
            fits = all(
                pieces_of(file, mapping) and (mapping.start >= 1 << 32) == (file.word_size == 8)
                for mapping in evidence.mappings
            )
            verdict = policy.judge(file, Candidate(file.path, Origin.PASSED), Evidence(recorded))
            if verdict.trust is Trust.ASSUMED and content:  # this boot's own
                verdict = verdict._replace(trust=Trust.ORIGINAL)
            if fits and policy.under_settings(verdict, self._settings).status is Status.OK:
                module = self._table.load(recorded, verdict._replace(tried=()), lines=self._lines)
                used = [UsedFile("vdso", file.path, self._archived_as("vdso"), content)]
                return replace(module, record=module.record._replace(used=used))
        place, detail = "the running kernel's vdso", "not shown to be the recorded one"
        tried = [Attempt(place, detail, Reason.NOT_RECORDED_SYSTEM)]
        return _unnamed(recorded, tried, Status.MISSING_FILE)

    def _vdso_candidates(self, recorded: RecordedFile) -> Iterator[tuple[ObjectFile, bytes | None]]:
        may_be_ours = recorded.build_id or running_kernel.kernel_trust(self._recorded, self._system)
        if may_be_ours and (own := running_kernel.own_vdso()):
            yield own
        for path in chain(self._archived("vdso"), self._by_build_id(recorded.possible_ids, "vdso")):
            with skipping(path):
                file = open_object(path)
                _ = file.has_code, file.code_segments  # now, so that placing it cannot fail
                yield file, None

    def _open_module(self, evidence: Evidence) -> OpenModule:
        recorded, start = evidence.recorded, evidence.mappings[0].start
        name = _module_name(recorded.path)
        symbols = self._symbols
        shift = symbols.shift_of_module(name, evidence.mappings) if symbols else None
        listed = None
        if symbols and shift is not None:
            listed = self._from_symbols(recorded, symbols, {name}, shift)
            if not self._lines:
                return listed
        placed = [mapping._replace(bias=mapping.start) for mapping in evidence.mappings]
        evidence = replace(evidence, mappings=placed)
        module = self._table.open(evidence, lines=self._lines)
        if module.record.unnamed is Status.MISSING_FILE:
            module = _unnamed(recorded, [*self._tried, *module.record.tried])
        if module.binary is None or (listed and module.record.trust is Trust.ASSUMED):
            return listed or module
        # Where its sections lay was worked out, and a kernel's options and processor may change it.
        if listed and symbols and shift is not None:
            bias = _common_bias(module.binary.symbols, symbols.table.source({name}))
            if bias is None:
                return listed
            record = module.record._replace(used=[*module.record.used, *listed.record.used])
            return replace(module, record=record, pieces=_shifted(bias + shift))
        file = module.binary.file
        with skipping(file.path):
            if (sites := evidence.call_sites(file)).fit in (Fit.POOR, Fit.NONE):
                refusal = Refusal(f"the kernel placed its code otherwise, as only {sites}")
                return _unnamed(recorded, [refusal.attempt_at(file.path), *self._tried])
        if file.processor not in _KNOWN_LAYOUTS:
            verdict = self._weigh(file.path, None, _UNKNOWN_LAYOUT)
            if verdict.status is not Status.OK:
                return _unnamed(recorded, verdict.tried, verdict.status)
        return replace(module, pieces=_shifted(start))


def _unnamed(
    recorded: RecordedFile, tried: Sequence[Attempt], status: Status = Status.NO_KERNEL_SYMBOLS
) -> OpenModule:
    return OpenModule(ModuleRecord(recorded, status, tried=tried))


def _module_name(path: str) -> str:
    """As a kallsyms spells it."""
    return PurePosixPath(path).name.strip("[]").partition(".ko")[0].replace("-", "_")


def _common_bias(in_file: NameTree, listed: NameTree) -> int | None:
    """The one bias that puts a file's functions where a kallsyms lists them, if there is one."""
    link_addresses, addresses = _starts_by_name(in_file), _starts_by_name(listed)
    biases = {addresses[name] - link_addresses[name] for name in addresses.keys() & link_addresses}
    return biases.pop() if len(biases) == 1 else None


def _starts_by_name(symbols: NameTree) -> dict[str, int]:
    """Of the functions that have a name to themselves."""
    table = symbols.table.take(np.arange(1, len(symbols.table), dtype=np.uint32))
    names = table.raw_names.take(table.holders())
    numbers = names.numbers()
    alone = np.flatnonzero(np.bincount(numbers)[numbers] == 1)
    return dict(zip(names.take(alone).decoded(), table.all_starts[alone].tolist(), strict=True))


def _shifted(shift: int) -> Callable[[Mapping], list[Piece]]:
    return lambda _: [Piece(shift & LAST)]


# What speaks against a kallsyms or a vmlinux. Each of these tests raises `Refusal`.


def _kaslr_shift(address_of: _AddressOf, system: System) -> int | None:
    """How far the recorded kernel lay from where a file has it. None if nothing tells."""
    if system.kernel_anchor:
        name, recorded_address = system.kernel_anchor
        if (address := address_of(name)) is None:
            return None
        if (shift := recorded_address - address) % PAGE_SIZE:
            raise Refusal(f"its {name} is not where the recorded one's can be")
        return shift
    if not (text := _recorded_text(system)):
        return None
    shifts = [text.start - start for start in filter(None, map(address_of, _TEXT_STARTS))]
    for shift in shifts:
        if shift == 0 or (shift % PAGE_SIZE == 0 and _ends_text(address_of, text.stop - shift)):
            return shift
    if shifts and text.start % PAGE_SIZE == 0:
        raise Refusal("its text has neither the start nor the length of the recorded mapping")
    return None


def _check_length(address_of: _AddressOf, system: System, shift: int) -> None:
    text = _recorded_text(system)
    if text and address_of("_etext") and not _ends_text(address_of, text.stop - shift):
        raise Refusal(f"its text is not {len(text):,} bytes long, as the recorded kernel's was")


def _check_listed_kernel(table: Kallsyms, kernel: RecordedFile, system: System) -> None:
    if kernel.build_id and _is_of_running_kernel(table):
        running = running_kernel.kernel_build_id()
        if running and running not in kernel.possible_ids:
            ids = f"build {running.hex()[:8]}, but {kernel.build_id.hex()[:8]} was recorded"
            raise Refusal(f"it is the running kernel's, {ids}", Reason.OTHER_BUILD)
    for name, processor in _PROCESSORS.items():
        if table.address_of(name):
            policy.check_processor(processor, system)
    recorded = {_module_name(path) for path, _ in system.kernel_modules}
    listed = table.module_names
    if min(len(recorded), len(listed)) >= _MANY_MODULES and not recorded & listed:
        raise Refusal(f"it has none of the {len(recorded):,} recorded modules")


def _has_moved_modules(table: Kallsyms, system: System) -> bool:
    """Whether it is from another boot, even if the kernel itself lay alike."""
    spans = ((table.span_of(_module_name(path)), memory) for path, memory in system.kernel_modules)
    return any(span and span[0] not in memory for span, memory in spans)


def _check_returns(table: Kallsyms, addresses: U64, shift: int) -> None:
    """No call returns into the padding that kernels since 6.2 list before each function."""
    own_code = table.source({KERNEL_ITSELF})
    rows, names = own_code.lookup(addresses, shift)
    before, _ = own_code.lookup(addresses, shift + 1)
    found = names.take(rows[(rows == before) & (rows != 0)])
    is_padding = np.array([name.startswith("__pfx_") for name in found.functions], bool)
    misses = int(is_padding[found.holders()].sum())
    if misses >= max(_FEWEST_IN_PADDING, _MOST_IN_PADDING_SHARE * len(found)):
        raise Refusal(f"{misses:,} of {len(found):,} return addresses lie between its functions")


def _recorded_text(system: System) -> range | None:
    text = system.kernel_text
    if text and text.stop - text.start < _LONGEST_TEXT and text.stop < _X86_MODULES:
        return text
    return None


def _ends_text(address_of: _AddressOf, address: int) -> bool:
    """Some profilers round the end up to a page."""
    slack = PAGE_SIZE if address % PAGE_SIZE == 0 else 1
    return any(-1 <= address - end < slack for end in filter(None, map(address_of, _TEXT_ENDS)))


def _is_of_running_kernel(table: Kallsyms) -> bool:
    """Whether it is /proc/kallsyms or a copy from this boot. Only modules' lines have a tab."""
    with suppress(OSError), running_kernel.KALLSYMS.open("rb") as live:
        if table.text[:_HEAD_SIZE] == (head := live.read(_HEAD_SIZE)):
            own_lines = (head + live.read()).partition(b"\t")[0].rpartition(b"\n")[0]
            return table.text.startswith(own_lines)
    return False
