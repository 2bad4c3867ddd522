"""The entry point of the library."""

import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeAlias

from symbolizer.api.module import Module
from symbolizer.elf import open_object
from symbolizer.errors import FileError, UsageError
from symbolizer.files import StrPath
from symbolizer.progress import Progress, silent
from symbolizer.resolve.binary_cache import BinaryCache
from symbolizer.settings import Settings
from symbolizer.sources.protocol import Request

if TYPE_CHECKING:
    from symbolizer.api.result import Result
    from symbolizer.api.space import AddressSpace
    from symbolizer.model.profile import Profile
    from symbolizer.sources.manifest import Manifest

ByProcess: TypeAlias = Mapping[int, StrPath] | Iterable[StrPath | tuple[int | None, StrPath]]


class Symbolizer:
    """Finds files, and keeps their names loaded. One instance serves many threads."""

    def __init__(
        self,
        search: StrPath | Iterable[StrPath] = (),
        sysroot: StrPath | None = None,
        cache_dir: StrPath | None = None,
        debuginfod: bool = False,
        strict: bool = False,
        *,
        maps: Mapping[str | int, StrPath] | None = None,
        kallsyms: StrPath | None = None,
        vmlinux: StrPath | None = None,
        jit_maps: StrPath | ByProcess = (),
        translations: StrPath | ByProcess = (),
        origins: StrPath | Iterable[StrPath | tuple[StrPath, int | None]] = (),
        sources: Iterable[Callable[[Request], StrPath | None]] = (),
        progress: Progress = silent,
    ) -> None:
        self.settings = Settings(
            search=tuple(
                map(_existing, [search] if isinstance(search, str | os.PathLike) else search)
            ),
            sysroot=None if sysroot is None else _existing(sysroot),
            cache_dir=None if cache_dir is None else Path(cache_dir).absolute(),
            debuginfod=debuginfod,
            strict=strict,
            maps=tuple(
                (name if isinstance(name, str) else hex(name), _existing(path))
                for name, path in (maps or {}).items()
            ),
            kallsyms=None if kallsyms is None else _existing(kallsyms),
            vmlinux=None if vmlinux is None else _existing(vmlinux),
            jit_maps=_by_process(jit_maps),
            translations=_by_process(translations),
            origins=_with_biases(origins),
            sources=tuple(sources),
            progress=progress,
        )
        self._cache = BinaryCache(self.settings)

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """A new Symbolizer with the `settings` of another."""
        symbolizer = cls()
        symbolizer.settings, symbolizer._cache = settings, BinaryCache(settings)
        return symbolizer

    def module(self, path: StrPath) -> Module:
        """Load one binary. Raises `Error` if it cannot be read."""
        binary = self._cache.binary(open_object(path).placed("linux"), os.path.realpath(path))
        return Module(os.fspath(path), binary)

    def address_space(self) -> "AddressSpace":
        """An empty address space, for a profiler to fill."""
        from symbolizer.api.space import AddressSpace

        return AddressSpace(self._cache)

    def symbolize(self, profile: "Profile | StrPath", lines: bool = False) -> "Result":
        """Name every frame of a recording, or of the one at a path."""
        from symbolizer.api.result import Result
        from symbolizer.formats import read_profile
        from symbolizer.model.profile import Profile
        from symbolizer.resolve.recording import resolve

        if not isinstance(profile, Profile):
            profile = read_profile(profile)
        return Result(resolve(profile, self._cache, lines=lines))

    def archive(self, profile: "Profile | StrPath", output: StrPath) -> "Manifest":
        """Write a `.tar.zst` with all that another machine needs to name this recording."""
        from symbolizer.sources.archive_writer import write_archive

        # What `strict` withholds here is packed too: the reader of the archive decides anew.
        with self.from_settings(replace(self.settings, strict=False)) as lenient:
            resolved = lenient.symbolize(profile, lines=True).resolved
            return write_archive(resolved, output, self.settings.progress)

    def close(self) -> None:
        """Let go of loaded names and temporary files."""
        self._cache.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _existing(path: StrPath) -> Path:
    if not Path(path).exists():
        raise FileError(path, "No such file or directory")
    return Path(path).absolute()


def _by_process(files: StrPath | ByProcess) -> tuple[tuple[int | None, Path], ...]:
    if isinstance(files, str | os.PathLike):
        files = [files]
    entries = files.items() if isinstance(files, Mapping) else files
    pairs = (entry if isinstance(entry, tuple) else (None, entry) for entry in entries)
    return tuple((_process_id(pid), _existing(path)) for pid, path in pairs)


def _process_id(pid: int | None) -> int | None:
    if pid is not None and not 0 <= operator.index(pid) < 1 << 31:
        raise UsageError(f"{pid} is not a process id")
    return pid


def _with_biases(
    files: StrPath | Iterable[StrPath | tuple[StrPath, int | None]],
) -> tuple[tuple[Path, int | None], ...]:
    entries = [files] if isinstance(files, str | os.PathLike) else files
    pairs = (entry if isinstance(entry, tuple) else (entry, None) for entry in entries)
    return tuple((_existing(path), bias) for path, bias in pairs)
