"""The code of a build: the source that it was made from, and its instructions."""

import hashlib
import posixpath
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeAlias

from symbolizer.columns.strings import decode
from symbolizer.errors import FileError, blame, skipping
from symbolizer.files import is_regular, open_regular
from symbolizer.model.changes import Kind
from symbolizer.model.object_file import Processor
from symbolizer.model.resolved import ModuleRecord
from symbolizer.objects import open_object
from symbolizer.objects.source_checksums import SourceChecksums

FetchSource: TypeAlias = Callable[[bytes, str], Path | None]
"""Gives a source file, by its binary's build-id and its recorded path."""

LARGEST_SOURCE = 64 << 20
_MOST_UNSAMPLED_LINES, _CONTEXT_LINES = 200, 3
_LONGEST_INSTRUCTION = 15
_FURTHEST = 1 << 18
"""From its function's start, for an address that is decoded."""


class Build(NamedTuple):
    """A binary that has lines from some source file."""

    build_id: bytes | None
    record: ModuleRecord
    recorded_at: float | None


class SourceFile(NamedTuple):
    path: Path | None
    lines: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class SourceFinder:
    source_map: Sequence[tuple[str, str]] = ()
    """The start of a recorded path, and the folder that stands for it here."""
    fetch: FetchSource | None = None

    def find(self, recorded: str, builds: Sequence[Build]) -> SourceFile:
        """The first copy that nothing speaks against. No text is better than the wrong lines."""
        checksums, problems = list(_checksums(builds)), []
        mapped = self._mapped(recorded)
        for path in self._candidates(recorded, mapped, builds):
            try:
                content = _read(path)
            except FileError as error:
                problems.append(str(error))
                continue
            digests = _digests(content)
            agreements = {table.agree(recorded, digests) for table in checksums}
            # The age of a copy that was fetched, or that the user points to, says nothing.
            is_unproven = True not in agreements and path == Path(recorded) and path not in mapped
            if False in agreements:
                problems.append(
                    f"{path} has changed since the build: its checksum is not the recorded one"
                )
            elif is_unproven and _is_newer(path, builds):
                cure = f"if it is unchanged, pass --source-map {path.parent}={path.parent}"
                problems.append(f"{path} is newer than the binary that ran; {cure}")
            else:
                return SourceFile(path, _lines(content), [])
        advice = f"{recorded} was not found; pass --source-map OLD=NEW, or try --debuginfod"
        return SourceFile(None, [], problems or [advice])

    def _mapped(self, recorded: str) -> list[Path]:
        path = PurePosixPath(posixpath.normpath(recorded))
        by_length = sorted(self.source_map, key=lambda pair: -len(pair[0]))
        olds = ((posixpath.normpath(old), new) for old, new in by_length)
        return [Path(new, path.relative_to(old)) for old, new in olds if path.is_relative_to(old)]

    def _candidates(
        self, recorded: str, mapped: Sequence[Path], builds: Sequence[Build]
    ) -> Iterator[Path]:
        yield from filter(is_regular, [*mapped, Path(recorded)])
        for build_id, _, _ in builds:
            if self.fetch and build_id and (fetched := self.fetch(build_id, recorded)):
                yield fetched


def _is_newer(path: Path, builds: Sequence[Build]) -> bool:
    """Than a binary or, as that may be a fresh copy, than the recording."""
    times = [build.recorded_at for build in builds if build.recorded_at]
    with suppress(OSError):
        files = (build.record.file for build in builds)
        times += [Path(file).stat().st_mtime for file in files if file]
    with suppress(OSError):
        return any(path.stat().st_mtime > built_by for built_by in times)
    return False


def _checksums(builds: Sequence[Build]) -> Iterator[SourceChecksums]:
    for build_id, record, _ in builds:
        for path in {used.path for used in record.used if used.role in ("binary", "debug")}:
            with skipping(path):
                file = open_object(path)
                if file.has_dwarf and build_id in (None, file.build_id):
                    yield SourceChecksums(file)


def _read(path: Path) -> bytes:
    with open_regular(path) as stream, blame(path):
        if len(content := stream.read(LARGEST_SOURCE + 1)) > LARGEST_SOURCE:
            raise FileError(path, f"larger than the limit of {LARGEST_SOURCE >> 20} MiB for source")
        return content


def _digests(content: bytes) -> set[bytes]:
    """A checkout may have changed only how its lines end."""
    plain = content.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
    forms = content, plain, plain.replace(b"\n", b"\r\n")
    return {hashlib.md5(form, usedforsecurity=False).digest() for form in forms}


def _lines(content: bytes) -> list[str]:
    # Unlike that of text, this `splitlines` takes a form feed for no new line, as compilers do.
    return list(map(decode, content.removeprefix(BOM_UTF8).splitlines()))


def function_lines(lines: Sequence[str], sampled: Sequence[int], name: str) -> range:
    """The numbers of the lines that a function seems to take up, given some of them, in order.

    It starts at the least indented line nearby that has its name, and ends where the indent does.
    """
    first, last = sampled[0], sampled[-1]

    def indent(number: int) -> int:
        line = lines[number - 1].expandtabs()
        return len(line) - len(line.lstrip())

    named = re.compile(rf"\b{re.escape(name)}\b *(<.*>|\[.*\])? *\(")
    above = range(first, max(first - _MOST_UNSAMPLED_LINES, 0), -1)
    heads = [number for number in above if named.search(lines[number - 1])]
    if not heads:
        return range(max(first - _CONTEXT_LINES, 1), min(last + _CONTEXT_LINES, len(lines)) + 1)
    head = min(heads, key=indent)
    if head == last and lines[head - 1].rstrip().endswith("}"):
        return range(head, last + 1)
    below = range(last, min(last + _MOST_UNSAMPLED_LINES, len(lines)) + 1)
    ends = (n for n in below if lines[n - 1].lstrip().startswith("}") and indent(n) <= indent(head))
    return range(head, next(ends, min(last + _CONTEXT_LINES, len(lines))) + 1)


def instructions_at(build: Build, link_start: int, offsets: set[int]) -> dict[int, str]:
    """The instruction that holds each offset into one function, where that is known.

    A caller's address lies within its call, so decoding starts where the function does. A kernel
    patches its code as it runs, so its file does not tell.
    """
    paths = [used.path for used in build.record.used if used.role == "binary"]
    if not paths or build.record.recorded.kind is not Kind.FILE:
        return {}
    import capstone

    machines = {
        Processor.X86: (capstone.CS_ARCH_X86, capstone.CS_MODE_32),
        Processor.X86_64: (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
        Processor.AARCH64: (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
    }
    texts: dict[int, str] = {}
    with skipping(paths[0]):
        file = open_object(paths[0])
        if file.has_code and build.build_id == file.build_id and file.processor in machines:
            code = file.bytes_at(link_start, min(max(offsets), _FURTHEST) + _LONGEST_INSTRUCTION)
            decoded = capstone.Cs(*machines[file.processor]).disasm_lite(code.tobytes(), link_start)
            for start, size, mnemonic, operands in decoded:
                held = offsets.intersection(range(start - link_start, start - link_start + size))
                texts |= dict.fromkeys(held, f"{mnemonic} {operands}".rstrip())
    return texts
