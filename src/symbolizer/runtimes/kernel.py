"""Opens a profile's Linux kernel, its modules and its vdso."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import chain
from pathlib import Path

import numpy as np

from symbolizer.columns.arrays import LAST
from symbolizer.errors import FileError, skipping
from symbolizer.files import is_regular
from symbolizer.locks import lazy_property
from symbolizer.model.changes import KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.names import NameSource, NameTree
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
from symbolizer.runtimes import kernel_fit
from symbolizer.runtimes.kallsyms import KERNEL_ITSELF, PAGE_SIZE, Kallsyms
from symbolizer.runtimes.running_symbols import KernelSymbols
from symbolizer.sources import running_kernel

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


class _KallsymsOrigin(StrEnum):
    GIVEN = "given"
    RECORDED = "recorded"
    """Part of the recording, or read in the running system whose addresses are being named."""
    BY_BUILD_ID = "by-build-id"
    """Of the recorded build, but perhaps of another boot."""
    SAME_HOST = "same-host"


_OF_RECORDED_BOOT = _KallsymsOrigin.GIVEN, _KallsymsOrigin.RECORDED
"""These are believed where the recording does not say where the kernel lay."""


_TRUSTS = {
    _KallsymsOrigin.GIVEN: Trust.ASSUMED,
    _KallsymsOrigin.RECORDED: Trust.BUILD_ID,
    _KallsymsOrigin.BY_BUILD_ID: Trust.BUILD_ID,
    _KallsymsOrigin.SAME_HOST: Trust.ORIGINAL,
}


@dataclass(frozen=True)
class _PlacedKallsyms:
    table: Kallsyms
    shift: int
    trust: Trust
    is_of_recorded_boot: bool
    used: UsedFile
    source: Callable[[Set[str] | None], NameSource]
    """As `Kallsyms.source`."""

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
        self._settings = table.settings
        self._tried: list[Attempt] = []
        self.warnings: list[str] = []

    def open(self, evidence: Evidence) -> OpenModule:
        if evidence.recorded.kind is Kind.VDSO:
            return self._open_vdso(evidence)
        if evidence.recorded.kind is Kind.KERNEL_MODULE:
            return self._open_module(evidence)
        has_kallsyms = self._settings.kallsyms or self._system.is_running
        if (self._settings.vmlinux or not has_kallsyms) and (
            image := self._open_vmlinux(evidence.recorded)
        ):
            return image
        if (symbols := self._symbols) is None:
            return self._unnamed(evidence.recorded)
        if symbols.trust is Trust.ASSUMED and len(evidence.return_addresses):
            listed_addresses = evidence.return_addresses - np.uint64(symbols.shift & LAST)
            try:
                kernel_fit.check_returns(symbols.table, listed_addresses)
            except Refusal as refusal:
                self._refuse(refusal.attempt_at(symbols.used.path))
                return self._unnamed(evidence.recorded)
        # Modules and BPF programs lie elsewhere in each boot.
        modules = None if symbols.is_of_recorded_boot else {KERNEL_ITSELF}
        return self._from_symbols(evidence.recorded, symbols, modules, symbols.shift)

    def _unnamed(self, recorded: RecordedFile) -> OpenModule:
        is_withheld = any(one.reason in _WITHHOLDING for one in self._tried)
        status = Status.UNVERIFIED if is_withheld else Status.NO_KERNEL_SYMBOLS
        return OpenModule(ModuleRecord(recorded, status, tried=self._tried))

    def load_symbols(self) -> None:
        """Read the likeliest kallsyms, before the recording has said where its kernel lay."""
        if likeliest := next(self._kallsyms_candidates(), None):
            path, _ = likeliest
            with skipping(path):
                self._table.companion(KernelSymbols).read(path).source({KERNEL_ITSELF})

    def _from_symbols(
        self, recorded: RecordedFile, symbols: _PlacedKallsyms, modules: Set[str] | None, shift: int
    ) -> OpenModule:
        used = symbols.used
        grounds = Attempt(str(used.path), _NO_ID, Reason.ACCEPTED)
        verdict = policy.under_settings(
            Verdict(Status.OK, [grounds], trust=symbols.trust), self._settings
        )
        record = ModuleRecord(
            recorded, Status.NO_SYMBOLS, verdict.trust, used.path, self._tried, [used]
        )
        if verdict.status is not Status.OK:
            tried = [*verdict.tried, *self._tried]
            return OpenModule(replace(record, unnamed=verdict.status, tried=tried))
        return OpenModule(record, symbols.source(modules), _shifted(shift))

    def _archived_as(self, what: str) -> str:
        return f"{KERNEL_PATH}/{self._boot.fingerprint}/{what}"

    @lazy_property
    def _symbols(self) -> _PlacedKallsyms | None:
        for path, origin in self._kallsyms_candidates():
            try:
                return self._place(path, origin)
            except (Refusal, FileError) as error:
                self._refuse(_attempt(path, error))
        return None

    def _place(self, path: Path, origin: _KallsymsOrigin) -> _PlacedKallsyms:
        kept = self._table.companion(KernelSymbols)
        is_live = self._system.is_running and path == running_kernel.KALLSYMS
        table = kept.read_running() if is_live else kept.read(path)
        source = kept.running_source if is_live else table.source
        if origin is _KallsymsOrigin.GIVEN:
            kernel_fit.check_listed_kernel(table, self._recorded, self._system)
        shift = kernel_fit.kaslr_shift(table.address_of, self._system)
        if shift is None and origin not in _OF_RECORDED_BOOT:
            raise FileError(path, _NO_ANCHOR)
        if shift and origin is _KallsymsOrigin.SAME_HOST:
            raise Refusal("no build-id was recorded, and the kernel lay elsewhere")
        if shift and origin is _KallsymsOrigin.RECORDED:
            raise Refusal("it is from another boot than the recording")
        is_of_recorded_boot = origin in _OF_RECORDED_BOOT and not shift
        if origin is _KallsymsOrigin.GIVEN:
            if shift is not None:
                kernel_fit.check_length(table.address_of, self._system, shift)
            if is_of_recorded_boot and kernel_fit.has_moved_modules(table, self._system):
                is_of_recorded_boot = False
        if table.damage:
            self.warnings.append(f"{path}: {table.damage}, so the code around it stays unnamed")
        used = UsedFile("kallsyms", path, self._archived_as(origin), table.text)
        return _PlacedKallsyms(
            table, shift or 0, _TRUSTS[origin], is_of_recorded_boot, used, source
        )

    def _refuse(self, attempt: Attempt) -> None:
        self._tried.append(attempt)
        expected = self._settings.kallsyms, self._settings.vmlinux, self._system.kallsyms
        if Path(attempt.place) in expected:
            self.warnings.append(f"{attempt.place} was not used: {attempt.detail}")

    def _kallsyms_candidates(self) -> Iterator[tuple[Path, _KallsymsOrigin]]:
        sources = self._table.sources
        if self._settings.kallsyms:
            yield self._settings.kallsyms, _KallsymsOrigin.GIVEN
            return
        if self._system.is_running:
            yield running_kernel.KALLSYMS, _KallsymsOrigin.RECORDED
            return
        if self._system.kallsyms:
            yield self._system.kallsyms, _KallsymsOrigin.RECORDED
        for origin in _KallsymsOrigin:
            for path in _existing(sources.by_path(self._archived_as(origin))):
                yield path, origin
        for build_id in self._recorded.possible_ids:
            for path in _existing(sources.by_build_id(build_id, "kallsyms")):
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
        if (shift := kernel_fit.kaslr_shift(file.address_of, self._system)) is None:
            if not is_given:
                raise FileError(path, _NO_ANCHOR)
            # Whichever build it is, only the user can know that KASLR did not move it.
            verdict = verdict._replace(trust=None, tried=[Attempt(str(path), _NO_ANCHOR)])
        elif verdict.trust is not Trust.BUILD_ID:
            kernel_fit.check_length(file.address_of, self._system, shift)
        return policy.under_settings(verdict, self._settings), shift or 0

    def _open_vmlinux(self, recorded: RecordedFile) -> OpenModule | None:
        for path, is_given in self._vmlinux_candidates():
            try:
                verdict, shift = self._place_vmlinux(path, recorded, is_given=is_given)
            except (Refusal, FileError) as error:
                self._refuse(_attempt(path, error))
                continue
            if verdict.status is not Status.OK:
                self._tried.insert(0, verdict.tried[0])
                continue
            verdict = verdict._replace(tried=self._tried)
            module = self._table.load(recorded, verdict, lines=self._lines)
            if module.binary is None:
                self._tried = list(module.record.tried)
                continue
            record = replace(
                module.record, used=[UsedFile("binary", path, self._archived_as("vmlinux"))]
            )
            return replace(module, record=record, pieces=_shifted(shift))
        return None

    def _vmlinux_candidates(self) -> Iterator[tuple[Path, bool]]:
        sources = self._table.sources
        if self._settings.vmlinux:
            yield self._settings.vmlinux, True
            return
        for path in _existing(sources.by_path(self._archived_as("vmlinux"))):
            yield path, True
        if build_id := self._recorded.build_id:
            usual = [sources.by_path(path.format(self._system.release)) for path in _VMLINUX_PATHS]
            for path in _existing(chain(*usual, sources.by_build_id(build_id, "debuginfo"))):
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
                return replace(module, record=replace(module.record, used=used))
        place, detail = "the running kernel's vdso", "not shown to be the recorded one"
        tried = [Attempt(place, detail, Reason.NOT_RECORDED_SYSTEM)]
        return OpenModule(ModuleRecord(recorded, Status.MISSING_FILE, tried=tried))

    def _vdso_candidates(self, recorded: RecordedFile) -> Iterator[tuple[ObjectFile, bytes | None]]:
        may_be_ours = recorded.build_id or running_kernel.kernel_trust(self._recorded, self._system)
        if may_be_ours and (own := running_kernel.own_vdso()):
            yield own
        sources = self._table.sources
        by_id = [sources.by_build_id(build_id, "vdso") for build_id in recorded.possible_ids]
        for path in _existing(chain(sources.by_path(self._archived_as("vdso")), *by_id)):
            with skipping(path):
                file = open_object(path)
                _ = file.has_code, file.code_segments  # now, so that placing it cannot fail
                yield file, None

    def _open_module(self, evidence: Evidence) -> OpenModule:
        recorded, start = evidence.recorded, evidence.mappings[0].start
        name = kernel_fit.module_name(recorded.path)
        symbols = self._symbols
        shift = symbols.shift_of_module(name, evidence.mappings) if symbols else None
        listed = None
        if symbols and shift is not None:
            listed = self._from_symbols(recorded, symbols, {name}, shift)
            if not self._lines:
                return listed
        placed = [replace(mapping, bias=mapping.start) for mapping in evidence.mappings]
        evidence = replace(evidence, mappings=placed)
        module = self._table.open(evidence, lines=self._lines)
        if module.record.unnamed is Status.MISSING_FILE:
            tried = [*self._tried, *module.record.tried]
            module = OpenModule(ModuleRecord(recorded, Status.NO_KERNEL_SYMBOLS, tried=tried))
        if module.binary is None or (listed and module.record.trust is Trust.ASSUMED):
            return listed or module
        # Where its sections lay was worked out, and a kernel's options and processor may change it.
        if listed and symbols and shift is not None:
            bias = _common_bias(module.binary.symbols, symbols.table.source({name}))
            if bias is None:
                return listed
            record = replace(module.record, used=[*module.record.used, *listed.record.used])
            return replace(module, record=record, pieces=_shifted(bias + shift))
        with skipping(module.binary.file.path):
            if (sites := evidence.call_sites(module.binary.file)).fit in (Fit.POOR, Fit.NONE):
                outcome = f"the kernel placed its code otherwise, as only {sites}"
                tried = [
                    Attempt(str(module.binary.file.path), outcome, Reason.CONTRADICTED),
                    *self._tried,
                ]
                return OpenModule(ModuleRecord(recorded, Status.NO_KERNEL_SYMBOLS, tried=tried))
        if module.binary.file.processor not in _KNOWN_LAYOUTS:
            doubt = Attempt(str(module.binary.file.path), _UNKNOWN_LAYOUT)
            verdict = policy.under_settings(Verdict(Status.OK, [doubt]), self._settings)
            if verdict.status is not Status.OK:
                return OpenModule(ModuleRecord(recorded, verdict.status, tried=verdict.tried))
        return replace(module, pieces=_shifted(start))


def _attempt(path: Path, error: Refusal | FileError) -> Attempt:
    return (
        error.attempt_at(path) if isinstance(error, Refusal) else Attempt(error.path, error.cause)
    )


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


def _existing(paths: Iterator[Path]) -> Iterator[Path]:
    return filter(is_regular, paths)
