"""Which modules of different recordings are one."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TypeAlias

from symbolizer.analysis.labels import UNKNOWN, base_name
from symbolizer.model.changes import DELETED
from symbolizer.model.resolved import Resolved

_JIT_FILE_NAME = re.compile(r"perf-\d+\.map|jitted-\d+-\d+\.so")
_ANONYMOUS = "//anon"
# A digit that ends a word, as in libx264 or sha256sum, is no version.
_VERSION = re.compile(
    r"""
    (?: (?:^|[-_.]) (?=[a-f]*\d) [0-9a-f]{7,}+  # a commit, or cargo's and auditwheel's hashes
      | (?:^|[-_.]) v?\d++ (?:\.\d++)*+ [a-z]?  # libssl.so.1.0.2k, libLLVM-15, cpython-313t
      | (?<!\d) \d++ (?:\.\d++)++ [a-z]?        # python3.13
    ) (?:[-~]?(?:alpha|beta|rc)\d*)? (?![a-z0-9])
    """,
    re.VERBOSE,
)
_MINOR_VERSION = re.compile(r"(?<=\d)(?:\.\d+)+")
_MOST_FOLDERS = 16

Key: TypeAlias = Callable[[str], str]


class ModuleMatcher:
    """Modules are one if their SONAMEs or file names agree but for versions.

    Two that one recording has stay apart, and are then matched by their folders too.
    """

    def __init__(self) -> None:
        self._recordings: set[frozenset[str]] = set()
        self._sonames: dict[str, str] = {}

    def add(self, resolved: Resolved) -> None:
        paths = {part.module for part in resolved.locations.parts}
        self._recordings.add(frozenset(filter(None, map(without_process, paths))))
        # By file name, since an export of the same library has no SONAME.
        for record in resolved.modules:
            if record.soname:
                self._sonames[base_name(record.recorded.path)] = record.soname

    def update(self, other: "ModuleMatcher") -> None:
        self._recordings |= other._recordings
        self._sonames |= other._sonames

    def names(self) -> dict[str | None, str]:
        """What to call each module: its path or, if it has several, what those share."""
        names: dict[str | None, str] = {}
        for name, paths in matching(self._recordings, self._library).items():
            if "/" not in name and len(set(map(base_name, paths))) == 1:
                name = base_name(paths[0])
            names |= dict.fromkeys(paths, name if len(paths) > 1 else paths[0])
        return names

    def _library(self, path: str) -> str:
        if path == _ANONYMOUS:
            return path
        return without_versions(self._sonames.get(base_name(path), base_name(path))) or path


def is_jit_file(path: str) -> bool:
    return _JIT_FILE_NAME.fullmatch(path, path.rfind("/") + 1) is not None


@lru_cache(1 << 10)
def without_process(module: str | None) -> str | None:
    """A JIT's files are named after its process, so they all count as one module."""
    return _ANONYMOUS if module and is_jit_file(module) else module


def is_called(module: str | None, names: Iterable[str]) -> bool:
    """Whether one of these is its path, the end of that, or its file name without a version."""
    path, name = (module or UNKNOWN).removesuffix(DELETED), base_name(module or UNKNOWN)
    spellings = path, _with_major_version(name), without_versions(name)
    return any(wanted in spellings or path.endswith(f"/{wanted}") for wanted in names)


def with_module_names(resolved: Resolved, names: Mapping[str | None, str]) -> Resolved:
    parts = [
        part._replace(module=names.get(without_process(part.module)))
        for part in resolved.locations.parts
    ]
    return replace(resolved, locations=replace(resolved.locations, parts=parts))


def without_versions(name: str) -> str:
    return _VERSION.sub("", name)


def _plain_ending(depth: int, path: str) -> str:
    """Its last parts, without versions and without folders that are only a version."""
    parts = map(without_versions, path.removesuffix(DELETED).split("/")[-_MOST_FOLDERS:])
    return "/".join(list(filter(None, parts))[-depth:])


def _with_major_version(path: str) -> str:
    return _MINOR_VERSION.sub("", base_name(path))


def _ending(depth: int, path: str) -> str:
    return "/".join(path.removesuffix(DELETED).split("/")[-depth:])


_FINER_KEYS: Sequence[Key] = (
    *(partial(_plain_ending, depth) for depth in range(1, _MOST_FOLDERS)),
    _with_major_version,
    *(partial(_ending, depth) for depth in range(1, _MOST_FOLDERS)),
)


def matching(recordings: Collection[Collection[str]], key: Key) -> dict[str, list[str]]:
    """The sets of paths that are one, by the key that they share.

    `recordings` has the paths of each recording. A set that holds two paths of one recording is
    divided by the first of `_FINER_KEYS` that tells those apart.
    """
    sets: dict[str, list[str]] = {}
    for shared, paths in _divided(recordings, key, _FINER_KEYS):
        sets[paths[0] if shared in sets else shared] = paths
    return sets


def _divided(
    recordings: Collection[Collection[str]], key: Key, finer_keys: Sequence[Key]
) -> Iterator[tuple[str, list[str]]]:
    keys = {path: key(path) for path in set[str]().union(*recordings)}
    rivals: defaultdict[str, list[list[str]]] = defaultdict(list)
    for paths in recordings:
        for shared, own in _grouped(paths, keys.__getitem__).items():
            rivals[shared].append(own)
    for shared, paths in _grouped(keys, keys.__getitem__).items():
        clashes = [own for own in rivals[shared] if len(own) > 1]
        for place, finer in enumerate(finer_keys if clashes else ()):
            if any(len(set(map(finer, own))) > 1 for own in clashes):
                yield from _divided(rivals[shared], finer, finer_keys[place + 1 :])
                break
        else:
            yield shared, paths


def _grouped(paths: Iterable[str], key: Key) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for path in sorted(paths):
        groups[key(path)].append(path)
    return groups
