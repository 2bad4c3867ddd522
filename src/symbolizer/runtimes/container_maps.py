"""Finds the perf map of a process in a container, which is named by the pid that it has there."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from symbolizer.errors import FileError
from symbolizer.model.changes import Kind
from symbolizer.model.profile import Sites
from symbolizer.runtimes.jit_search import JitSearch
from symbolizer.runtimes.jit_trust import holds_any, is_placed_at_random

if TYPE_CHECKING:
    from symbolizer.runtimes.jit import JitCode

_MOST_MAPS = 32


def maps_by_place(
    search: JitSearch, sites: Sites, pids: Collection[int], read: Callable[[Path], "JitCode"]
) -> Iterator[tuple[int, Path, "JitCode"]]:
    """For each of these processes, the one map that covers most of its sampled anonymous code."""
    fitting: dict[int, list[tuple[Path, JitCode]]] = {}
    for path in search.stray_maps()[:_MOST_MAPS]:
        with suppress(FileError):
            code = read(path)
            for pid in search.holders(code.first):
                at_random = list(filter(is_placed_at_random, search.mappings_of(pid)))
                # At a fixed address, the map of any earlier run would fit too.
                is_its_own = path.name == "perf-1.map" or holds_any(at_random, np.sort(code.first))
                if pid in pids and is_its_own and _covers_most(code, search, sites, pid):
                    fitting.setdefault(pid, []).append((path, code))
    for pid, ((path, code), *others) in fitting.items():
        if all(np.array_equal(code.first, other.first) for _, other in others):
            yield pid, path, code


def _covers_most(code: "JitCode", search: JitSearch, sites: Sites, pid: int) -> bool:
    addresses = sites.address[sites.pid == pid]
    is_anonymous = np.zeros(len(addresses), bool)
    for mapping in search.mappings_of(pid):
        is_anonymous[(addresses >= mapping.start) & (addresses <= mapping.end - 1)] = (
            mapping.file.kind is Kind.ANONYMOUS
        )
    addresses = addresses[is_anonymous]
    begun = np.searchsorted(np.sort(code.first), addresses, side="right")
    ended = np.searchsorted(np.sort(code.last), addresses)
    return 2 * int(np.count_nonzero(begun > ended)) > len(addresses)
