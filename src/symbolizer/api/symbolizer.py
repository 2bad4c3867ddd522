"""The entry point of the library."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from symbolizer.api.arguments import (
    bias_of,
    build_id_of,
    flag,
    integer,
    path_of,
    paths_of,
    process_id,
)
from symbolizer.api.lookup_result import Locations
from symbolizer.api.module import Module
from symbolizer.errors import FileError, UsageError, WrongType
from symbolizer.files import StrPath
from symbolizer.model.changes import RecordedFile
from symbolizer.model.status import Trust
from symbolizer.modules.table import ModuleTable
from symbolizer.objects import open_object
from symbolizer.objects.binary import Binary
from symbolizer.settings import MEMORY_LIMIT, Progress, Settings, silent
from symbolizer.sources.protocol import Request

if TYPE_CHECKING:
    from symbolizer.api.result import Result
    from symbolizer.api.space import AddressSpace
    from symbolizer.model.profile import Profile
    from symbolizer.model.resolved import Resolved
    from symbolizer.sources.archive import Manifest


ByProcess: TypeAlias = Mapping[int, StrPath] | Iterable[StrPath | tuple[int | None, StrPath]]


class Symbolizer:
    """Finds binaries, checks that they are the ones that ran, and keeps their names loaded.

    Make one and reuse it. It serves many threads, survives `fork`, and closes at the end of a
    `with` block. It pickles as its settings, without `progress`; the functions in `sources` must
    then pickle too.

    - `search`: files, folders, packages, images and archives to look in. See docs/sources.md.
    - `sysroot`: the recording machine's root, as a folder, an image or a package.
    - `cache_dir`: the cache's folder; by default `SYMBOLIZER_CACHE_DIR`, or `~/.cache/symbolizer`.
    - `debuginfod`: download files from `DEBUGINFOD_URLS`. Nothing else uses the network.
    - `strict`: take names only from files that an id or their code proves. See docs/trust.md.
    - `assume`: take names also from files of which only the name agrees.
    - `maps`: `{name or start address: file}`, to choose a mapping's file by hand.
    - `kallsyms`, `vmlinux`: the recorded kernel's symbols or image. See docs/kernel.md.
    - `jit_maps`, `translations`: perf maps and jitdumps, and the logs of DynamoRIO or QEMU. Each is
      a path, a list of paths, or `{pid: path}`. See docs/jit.md.
    - `origins`: the guest programs of translated code, as paths or `(path, bias)` pairs.
    - `sources`: functions that take a `Request`, and return a path from your own store, or None.
    - `progress`: called as `progress(task, done, total)` during long work.
    - `memory_limit`: how many bytes the loaded names may take; by default 1 GiB.
    """

    def __init__(
        self,
        search: StrPath | Iterable[StrPath] = (),
        sysroot: StrPath | None = None,
        cache_dir: StrPath | None = None,
        debuginfod: bool = False,
        strict: bool = False,
        *,
        assume: bool = False,
        maps: Mapping[str | int, StrPath] | None = None,
        kallsyms: StrPath | None = None,
        vmlinux: StrPath | None = None,
        jit_maps: StrPath | ByProcess = (),
        translations: StrPath | ByProcess = (),
        origins: StrPath | Iterable[StrPath | tuple[StrPath, int | None]] = (),
        sources: Iterable[Callable[[Request], StrPath | None]] = (),
        progress: Progress = silent,
        memory_limit: int | None = None,
    ) -> None:
        if not (progress is None or callable(progress)):
            raise WrongType("progress must be a function of a task, and its done and total units")
        cache = None if cache_dir is None else Path(path_of(cache_dir, "cache_dir")).absolute()
        limit = MEMORY_LIMIT if memory_limit is None else memory_limit
        self._begin(
            Settings(
                search=tuple(_existing(path, "search") for path in paths_of(search, "search")),
                sysroot=None if sysroot is None else _existing(sysroot, "sysroot"),
                cache_dir=cache,
                debuginfod=flag(debuginfod, "debuginfod"),
                strict=flag(strict, "strict"),
                assume=flag(assume, "assume"),
                maps=_by_mapping({} if maps is None else maps),
                kallsyms=None if kallsyms is None else _existing(kallsyms, "kallsyms"),
                vmlinux=None if vmlinux is None else _existing(vmlinux, "vmlinux"),
                jit_maps=_by_process(jit_maps, "jit_maps"),
                translations=_by_process(translations, "translations"),
                origins=_with_biases(origins),
                sources=_stores(sources),
                progress=progress or silent,
                memory_limit=integer(limit, "memory_limit", low=1),
            )
        )

    def _begin(self, settings: Settings) -> None:
        self.settings, self._table = settings, ModuleTable(settings)

    def __reduce__(self) -> tuple[Any, ...]:
        """As its settings. `progress` belongs to this process, and stays behind."""
        return type(self).from_settings, (replace(self.settings, progress=silent),)

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """A new Symbolizer with the `settings` of another."""
        if not isinstance(settings, Settings):
            raise WrongType("settings must be the `settings` of another Symbolizer")
        symbolizer = cls()
        symbolizer._begin(settings)
        return symbolizer

    def module(self, path: StrPath | None = None, *, build_id: str | bytes | None = None) -> Module:
        """Load the binary at `path`, or seek the one with `build_id`, in hex or bytes.

        Raises `FileError` if there is none that can be read.
        """
        if build_id is not None:
            return self._module_of_build(
                build_id_of(build_id), "" if path is None else path_of(path)
            )
        name = path_of(path)

        def load() -> Binary:
            return self._table.binary(open_object(name).placed("linux"), os.path.realpath(name))

        return Module(name, load)

    def _module_of_build(self, build_id: bytes | None, path: str) -> Module:
        from symbolizer.modules.evidence import Evidence

        if build_id is None:
            raise UsageError("build_id is empty")
        evidence = Evidence(RecordedFile(path, build_id=build_id))
        found = self._table.open(evidence, lines=False)
        if (binary := found.binary) is None:
            tried = "".join(f"; {attempt}" for attempt in found.record.tried[:4])
            raise FileError(
                path or build_id.hex(), f"no usable file of this build was found{tried}"
            )
        name = path or str(found.record.file)
        return Module(name, lambda: self._table.binary(binary.file, name), Trust.BUILD_ID)

    def lookup(
        self,
        modules: Any,
        addresses: Any,
        file_offsets: bool = False,
        lines: bool = False,
        return_addresses: Any = False,
        *,
        paths: Any = None,
    ) -> Locations:
        """Name a table of rows, each a module and an address in it.

        Columns may be lists, or numpy, pandas or Arrow arrays. An unknown module or a null costs
        only its own rows.

        - `modules`: a column of ids or paths, or one for all rows. An id is a GNU build-id, Go's
          own, or the hash that agents send, as text or bytes. A string of 16 or more hex digits is
          an id, so pass a file of such a name as a `Path`. A path is sought as a recording's is, so
          `maps`, `search` and `sysroot` come first, and its trust is `assumed`.
        - `addresses`: link-time addresses or, with `file_offsets`, offsets into the file.
        - `lines`: add files, lines and inlined frames.
        - `return_addresses`: True, or a column, for addresses that follow a call. The byte before
          each is named. Leave it out if your agent has already subtracted 1.
        - `paths`: beside each id, the path at which its binary ran. It is sought there too.
        """
        from symbolizer.api.lookup_rows import lookup_rows

        return lookup_rows(
            self._table,
            modules,
            addresses,
            paths,
            file_offsets=flag(file_offsets, "file_offsets"),
            lines=flag(lines, "lines"),
            return_addresses=return_addresses,
        )

    def address_space(self, pid: int | None = None, comm: str | None = None) -> "AddressSpace":
        """An empty address space, for a profiler to fill. `pid` and `comm` label its samples."""
        from symbolizer.api.space import AddressSpace

        return AddressSpace(self._table, pid, comm)

    def symbolize(
        self, profile: "Profile | StrPath | Iterable[Profile | StrPath]", lines: bool = False
    ) -> "Result":
        """Name every frame of a recording, in any of the formats of docs/formats.md.

        - `profile`: a path, a binary stream or a `Profile`. A list or a folder is merged.
        - `lines`: add files, lines and inlined frames. Without it, only symbol tables are read.
        """
        from symbolizer.api.result import Result, merge

        lines = flag(lines, "lines")
        profiles, fetch_source = _recordings_of(profile), self._table.sources.source_file
        results = (Result(self._resolve(one, lines), fetch_source=fetch_source) for one in profiles)
        if len(profiles) == 1:
            return next(results)
        return merge(results)

    def _resolve(self, source: Any, lines: bool) -> "Resolved":
        from symbolizer.engine.preloading import Preloader
        from symbolizer.engine.recording import resolve
        from symbolizer.formats import open_recording, read_recording
        from symbolizer.model.profile import Profile

        if isinstance(source, Profile):
            return resolve(source, self._table, lines=lines)
        source = source if hasattr(source, "read") else path_of(source, "profile")
        with closing(Preloader(self._table)) as preloader:
            profile = read_recording(open_recording(source), preloader.start)
            return resolve(profile, self._table, lines=lines)

    def archive(self, profile: "Profile | StrPath", output: StrPath) -> "Manifest":
        """Write a `.tar.zst` with all that another machine needs to name `profile`.

        `profile` may be a folder of recordings. The reader passes the archive in `search`.
        """
        from symbolizer.sources.archive import write_archive

        # What `strict` withholds here is packed too: the reader of the archive decides anew.
        with self.from_settings(replace(self.settings, strict=False)) as lenient:
            recordings = (lenient._resolve(one, lines=True) for one in _recordings_of(profile))
            return write_archive(recordings, path_of(output, "output"), self.settings.progress)

    def forget(self, build_id: str | bytes) -> None:
        """Drop a build's names and remembered misses, so that the next lookup seeks it anew.

        Any of its ids will do. A `Module` or `AddressSpace` keeps the names that it has.
        """
        if (known := build_id_of(build_id)) is None:
            raise UsageError("build_id is empty")
        self._table.forget(known)

    def close(self) -> None:
        """Free the loaded names, and remove temporary files."""
        self._table.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _recordings_of(given: Any) -> list[Any]:
    """Each profile, stream or path, with the recordings of a folder in its place."""
    from symbolizer.model.profile import Profile

    is_one = isinstance(given, Profile) or hasattr(given, "read")
    recordings: list[Any] = []
    for one in [given] if is_one else paths_of(given, "profile"):
        if isinstance(one, str | bytes | os.PathLike) and os.path.isdir(one):  # noqa: PTH112
            from symbolizer.formats.folders import recordings_in

            recordings += recordings_in([path_of(one)])
        else:
            recordings.append(one)
    if not recordings:
        raise UsageError("profile must be a recording or several, but there is none")
    return recordings


def _existing(path: StrPath, what: str) -> Path:
    if not os.path.exists((name := path_of(path, what)) or "."):  # noqa: PTH110 (Path.exists raises)
        raise FileError(name, "No such file or directory")
    return Path(name).absolute()


def _by_mapping(maps: Mapping[str | int, StrPath]) -> tuple[tuple[str, Path], ...]:
    if isinstance(maps, list | tuple) and not maps:
        return ()
    if not isinstance(maps, Mapping):
        raise WrongType("maps must be a dict from a mapping's name or start address to a path")
    return tuple(
        (
            hex(integer(name, "maps")) if hasattr(name, "__index__") else path_of(name, "maps"),
            _existing(path, "maps"),
        )
        for name, path in maps.items()
    )


def _by_process(files: StrPath | ByProcess, what: str) -> tuple[tuple[int | None, Path], ...]:
    entries: Iterable[Any] = files.items() if isinstance(files, Mapping) else paths_of(files, what)
    pairs = (entry if _is_pair(entry) else (None, entry) for entry in entries)
    return tuple(
        (None if pid is None else process_id(pid, f"a pid in {what}"), _existing(path, what))
        for pid, path in pairs
    )


def _with_biases(files: Any) -> tuple[tuple[Path, int | None], ...]:
    entries: Iterable[Any] = (
        files.items() if isinstance(files, Mapping) else paths_of(files, "origins")
    )
    pairs = (entry if _is_pair(entry) else (entry, None) for entry in entries)
    return tuple((_existing(path, "origins"), bias and bias_of(bias)) for path, bias in pairs)


def _is_pair(entry: object) -> bool:
    return isinstance(entry, tuple) and len(entry) == 2


def _stores(sources: Any) -> tuple[Callable[[Request], StrPath | None], ...]:
    listed = [sources] if callable(sources) else paths_of(sources, "sources")
    if not all(map(callable, listed)):
        raise WrongType("sources must be functions from a request to a path; paths go in search")
    return tuple(listed)
