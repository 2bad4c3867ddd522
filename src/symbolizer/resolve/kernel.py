"""Opens a profile's Linux kernel, its modules and its vdso."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path, PurePosixPath

from symbolizer.columns.arrays import LAST
from symbolizer.compression import read_file
from symbolizer.elf import open_object
from symbolizer.errors import FileError, blame
from symbolizer.files import is_regular
from symbolizer.locks import lazy_property
from symbolizer.model.changes import KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.provenance import Attempt, UsedFile
from symbolizer.model.resolved import ModuleRecord
from symbolizer.model.status import Status, Trust
from symbolizer.resolve.binary_cache import BinaryCache
from symbolizer.resolve.modules import Boot, OpenModule, open_chosen
from symbolizer.resolve.search import Choice, Searches
from symbolizer.sources import running_kernel
from symbolizer.symbols.kallsyms import LARGEST_KALLSYMS, PAGE_SIZE, Kallsyms
from symbolizer.trust.geometry import Piece, pieces_of
from symbolizer.trust.policy import Evidence

_VMLINUX_PATHS = (
    "/usr/lib/debug/boot/vmlinux-{}",
    "/usr/lib/debug/lib/modules/{}/vmlinux",
    "/lib/modules/{}/build/vmlinux",
    "/boot/vmlinux-{}",
)
_NO_ANCHOR = "the recording does not say where the kernel lay, as happens under kptr_restrict"
_WITHHELD = "not verified by a build-id, so --strict withholds it"


class _KallsymsOrigin(StrEnum):
    GIVEN = "given"
    BY_BUILD_ID = "by-build-id"
    """Of the recorded build, but perhaps of another boot."""
    SAME_HOST = "same-host"


@dataclass(frozen=True)
class _PlacedKallsyms:
    table: Kallsyms
    shift: int
    origin: _KallsymsOrigin
    used: UsedFile

    @property
    def trust(self) -> Trust:
        return Trust.BUILD_ID if self.origin is _KallsymsOrigin.BY_BUILD_ID else Trust.ASSUMED

    @property
    def is_of_recorded_boot(self) -> bool:
        return self.origin is _KallsymsOrigin.GIVEN and self.shift == 0


class Kernel:
    def __init__(self, cache: BinaryCache, searches: Searches, boot: Boot, *, lines: bool) -> None:
        self._cache, self._searches, self._lines = cache, searches, lines
        self._system, self._recorded, self._fingerprint = boot
        self._settings = cache.settings
        self._tried: list[Attempt] = []
        self.warnings: list[str] = []

    def open(self, evidence: Evidence) -> OpenModule:
        if evidence.recorded.kind is Kind.VDSO:
            return self._open_vdso(evidence)
        if evidence.recorded.kind is Kind.KERNEL_MODULE:
            return self._open_module(evidence)
        if (self._settings.vmlinux or not self._settings.kallsyms) and (
            image := self._open_vmlinux(evidence.recorded)
        ):
            return image
        if (symbols := self._symbols) is None:
            return OpenModule(
                ModuleRecord(evidence.recorded, Status.NO_KERNEL_SYMBOLS, tried=self._tried)
            )
        # Modules and BPF programs lie elsewhere in each boot.
        return self._from_symbols(
            evidence.recorded, symbols, None if symbols.is_of_recorded_boot else "", symbols.shift
        )

    def _from_symbols(
        self, recorded: RecordedFile, symbols: _PlacedKallsyms, module: str | None, shift: int
    ) -> OpenModule:
        used = symbols.used
        record = ModuleRecord(
            recorded, Status.NO_SYMBOLS, symbols.trust, used.path, self._tried, [used]
        )
        if self._settings.strict and symbols.trust is Trust.ASSUMED:
            tried = [*self._tried, Attempt(str(used.path), _WITHHELD)]
            return OpenModule(replace(record, unnamed=Status.NO_KERNEL_SYMBOLS, tried=tried))
        return OpenModule(record, symbols.table.source(module), _shifted(shift))

    def _archived_as(self, what: str) -> str:
        return f"{KERNEL_PATH}/{self._fingerprint}/{what}"

    @lazy_property
    def _symbols(self) -> _PlacedKallsyms | None:
        for path, origin in self._kallsyms_candidates():
            try:
                text = read_file(path, LARGEST_KALLSYMS)
                with blame(path):
                    table = self._cache.kallsyms(text)
                anchor = self._system.kernel_anchor
                shift = self._shift(
                    path,
                    table.address_of(anchor[0]) if anchor else None,
                    origin is _KallsymsOrigin.GIVEN,
                )
                if shift and origin is _KallsymsOrigin.SAME_HOST:
                    raise FileError(path, "no build-id was recorded, and the kernel lay elsewhere")
                used = UsedFile("kallsyms", path, self._archived_as(origin), text)
                return _PlacedKallsyms(table, shift, origin, used)
            except FileError as error:
                self._refuse(error)
        return None

    def _refuse(self, error: FileError) -> None:
        self._tried.append(Attempt(error.path, error.cause))
        if Path(error.path) in (self._settings.kallsyms, self._settings.vmlinux):
            self.warnings.append(f"{error.path} was not used: {error.cause}")

    def _kallsyms_candidates(self) -> Iterator[tuple[Path, _KallsymsOrigin]]:
        sources = self._cache.sources
        if self._settings.kallsyms:
            yield self._settings.kallsyms, _KallsymsOrigin.GIVEN
            return
        for origin in _KallsymsOrigin:
            yield from (
                (path, origin) for path in _existing(sources.by_path(self._archived_as(origin)))
            )
        for build_id in self._recorded.possible_ids:
            for path in _existing(sources.by_build_id(build_id, "kallsyms")):
                yield path, _KallsymsOrigin.BY_BUILD_ID
        if trust := running_kernel.kernel_trust(self._recorded, self._system):
            yield (
                running_kernel.KALLSYMS,
                _KallsymsOrigin.BY_BUILD_ID
                if trust is Trust.BUILD_ID
                else _KallsymsOrigin.SAME_HOST,
            )
        else:
            self._tried.append(
                Attempt(str(running_kernel.KALLSYMS), "not shown to be the recorded kernel")
            )

    def _shift(self, path: Path, anchor_address: int | None, is_given: bool) -> int:
        """How far KASLR moved the recorded kernel from where a file has it."""
        if self._system.kernel_anchor is None or anchor_address is None:
            if is_given:
                return 0
            raise FileError(path, _NO_ANCHOR)
        name, recorded_address = self._system.kernel_anchor
        if (shift := recorded_address - anchor_address) % PAGE_SIZE:
            raise FileError(
                path, f"another build: its {name} is not where the recorded one's can be"
            )
        return shift

    def _open_vmlinux(self, recorded: RecordedFile) -> OpenModule | None:
        for path, is_given in self._vmlinux_candidates():
            try:
                file = open_object(path)
                if recorded.build_id and file.build_id not in recorded.possible_ids:
                    raise FileError(path, "another build than the recorded one")
                if not (is_given or file.has_symbol_table):
                    raise FileError(path, "it is stripped")
                if not recorded.build_id and self._settings.strict:
                    raise FileError(path, _WITHHELD)
                anchor = self._system.kernel_anchor
                shift = self._shift(path, file.address_of(anchor[0]) if anchor else None, is_given)
            except FileError as error:
                self._refuse(error)
                continue
            trust = Trust.BUILD_ID if recorded.build_id else Trust.ASSUMED
            choice = Choice(Status.OK, file, trust, self._tried)
            module = open_chosen(self._cache, recorded, choice, lines=self._lines)
            if module.binary is None:
                self._tried = list(module.record.tried)
                continue
            record = replace(
                module.record, used=[UsedFile("binary", path, self._archived_as("vmlinux"))]
            )
            return replace(module, record=record, pieces=_shifted(shift))
        return None

    def _vmlinux_candidates(self) -> Iterator[tuple[Path, bool]]:
        sources = self._cache.sources
        if self._settings.vmlinux:
            yield self._settings.vmlinux, True
            return
        yield from (
            (path, True) for path in _existing(sources.by_path(self._archived_as("vmlinux")))
        )
        for build_id in self._recorded.possible_ids[:1]:
            usual = (path.format(self._system.release) for path in _VMLINUX_PATHS)
            for paths in (*map(sources.by_path, usual), sources.by_build_id(build_id, "debuginfo")):
                yield from ((path, False) for path in _existing(paths))

    def _open_module(self, evidence: Evidence) -> OpenModule:
        recorded, mapping = evidence.recorded, evidence.mappings[0]
        name = PurePosixPath(recorded.path).name.strip("[]").partition(".ko")[0].replace("-", "_")
        listed = None
        if (symbols := self._symbols) and (start := symbols.table.start_of(name)) is not None:
            # A list from another boot serves only if it has the module where the recording does.
            reach = mapping.end - mapping.start if symbols.is_of_recorded_boot else PAGE_SIZE
            for shift in (0, symbols.shift):
                if not listed and all(
                    0 <= start + shift - m.start < reach for m in evidence.mappings
                ):
                    listed = self._from_symbols(recorded, symbols, name, shift)
        if listed and not self._lines:
            return listed
        placed = [replace(mapping, bias=mapping.start) for mapping in evidence.mappings]
        choice = self._searches.choose(replace(evidence, mappings=placed))
        module = open_chosen(self._cache, recorded, choice, lines=self._lines)
        if module.binary and not (listed and module.record.trust is Trust.ASSUMED):
            record = replace(
                module.record, used=[*module.record.used, *(listed.record.used if listed else ())]
            )
            return replace(module, record=record, pieces=lambda mapping: [Piece(mapping.start)])
        if module.record.unnamed is Status.MISSING_FILE:
            tried = [*self._tried, *module.record.tried]
            module = OpenModule(ModuleRecord(recorded, Status.NO_KERNEL_SYMBOLS, tried=tried))
        return listed or module

    def _open_vdso(self, evidence: Evidence) -> OpenModule:
        recorded, archived_as = evidence.recorded, self._archived_as("vdso")
        for file, content in self._vdso_candidates(recorded):
            # perf records one id for "[vdso]", though 32-bit processes have another image.
            fits = all(
                pieces_of(file, m) and (m.start >> 32 > 0) == (file.word_size == 8)
                for m in evidence.mappings
            )
            if fits and (file.build_id in recorded.possible_ids or not recorded.build_id):
                trust = Trust.BUILD_ID if recorded.build_id else Trust.ASSUMED
                if trust is Trust.ASSUMED and self._settings.strict:
                    break
                module = open_chosen(
                    self._cache, recorded, Choice(Status.OK, file, trust), lines=self._lines
                )
                used = [UsedFile("vdso", file.path, archived_as, content)]
                return replace(module, record=replace(module.record, used=used))
        tried = [Attempt("the running kernel's vdso", "not shown to be the recorded one")]
        return OpenModule(ModuleRecord(recorded, Status.MISSING_FILE, tried=tried))

    def _vdso_candidates(self, recorded: RecordedFile) -> Iterator[tuple[ObjectFile, bytes | None]]:
        sources = self._cache.sources
        if (recorded.build_id or running_kernel.kernel_trust(self._recorded, self._system)) and (
            own := running_kernel.own_vdso()
        ):
            yield own
        by_id = (sources.by_build_id(build_id, "vdso") for build_id in recorded.possible_ids)
        for paths in (sources.by_path(self._archived_as("vdso")), *by_id):
            for path in _existing(paths):
                with suppress(FileError):
                    file = open_object(path)
                    _ = file.build_id, file.has_code, file.code_segments
                    yield file, None


def _shifted(shift: int) -> Callable[[Mapping], list[Piece]]:
    return lambda _: [Piece(shift & LAST)]


def _existing(paths: Iterator[Path]) -> Iterator[Path]:
    return filter(is_regular, paths)
