"""The door for a recording: its changes become layers."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeGuard, TypeVar

import numpy as np

from symbolizer.columns.arrays import Indexes
from symbolizer.engine.layers import Layer, Layers, Regions
from symbolizer.engine.opener import Opener
from symbolizer.engine.steps import evidence_in, resolve_in_layers
from symbolizer.model.changes import (
    Change,
    CodeSymbol,
    Exec,
    Fork,
    Kind,
    Mapping,
    RecordedFile,
    Unmap,
    timeline_write,
)
from symbolizer.model.object_file import FileFinder
from symbolizer.model.profile import Profile
from symbolizer.model.provenance import Candidate, Origin
from symbolizer.model.resolved import Resolved
from symbolizer.model.status import PROVEN
from symbolizer.modules.modules import Boot
from symbolizer.modules.policy import judge
from symbolizer.modules.table import ModuleTable
from symbolizer.native.timeline import INHERIT, NO_WRITES, WRITE, Timeline, Writes
from symbolizer.runtimes.generated_code import GeneratedCode
from symbolizer.runtimes.jit_table import AnnouncedCode
from symbolizer.settings import Settings

T = TypeVar("T")

_HUGE_PAGE = 2 << 20


def resolve(profile: Profile, table: ModuleTable, *, lines: bool) -> Resolved:
    profile = replace(profile, inputs=profile.inputs.with_files(_given_paths(table.settings)))
    if stored := profile.hooks.stored_result(profile):
        return stored
    opener = Opener(table, Boot(profile.system), lines=lines)
    profile = profile.hooks.place_files(profile, opener)
    generated = GeneratedCode(profile, table, lines=lines)
    layers = _layers_of(profile, generated, opener)
    opener.boot = _boot(profile, layers.mappings.table)
    return profile.hooks.prune(resolve_in_layers(profile, layers, opener, generated.notes))


def _given_paths(settings: Settings) -> list[Path]:
    paths = [*settings.search, settings.sysroot, settings.kallsyms, settings.vmlinux]
    paths += [path for _, path in (*settings.maps, *settings.jit_maps, *settings.translations)]
    paths += [path for path, _ in settings.origins]
    return [path for path in paths if path]


def _boot(profile: Profile, regions: Regions) -> Boot:
    files = (region.mapping.file for region in regions.items)
    boot = Boot(profile.system, fingerprint=profile.fingerprint)
    return boot._replace(kernel=next((f for f in files if f.kind is Kind.KERNEL), boot.kernel))


def _layers_of(profile: Profile, generated: GeneratedCode, finder: FileFinder) -> Layers:
    def layer(table: T, writes: list[Writes]) -> Layer[T]:
        """Forks, execs and unmaps act on every layer."""
        if not any(map(len, writes)):
            return Layer(table)
        lifecycle = (c for c in profile.changes if isinstance(c, Unmap | Fork | Exec))
        rows = [row for change in lifecycle if (row := timeline_write(change, 0))]
        joined = np.concatenate([np.array(rows, WRITE), *writes])
        writes.clear()  # a JIT may have millions, which the timeline copies again
        return Layer(table, Timeline(joined))

    regions, announced = Regions(), AnnouncedCode([""])
    pinned = np.array([regions.number(mapping) for mapping in profile.pinned], np.uint32)
    symbols = (change for change in profile.changes if isinstance(change, CodeSymbol))
    rows = [
        row for one in symbols if (row := timeline_write(one, announced.number(one.name or "")))
    ]
    jit, translations = layer(*generated.jit_files()), layer(*generated.translations(finder))
    changes = [*_with_replaced_text(profile, finder), *generated.guest_mappings]
    return Layers(
        mappings=Layer(regions, _mapping_timeline(changes, regions) if changes else NO_WRITES),
        announced=layer(announced, [np.array(rows, WRITE)]),
        jit=jit,
        translations=translations,
        pinned_regions=pinned,
    )


def _mapping_timeline(changes: Iterable[Change], regions: Regions) -> Timeline:
    """The number of the region at each address of each process, over time."""
    rows = []
    for change in changes:
        if isinstance(change, CodeSymbol):
            continue
        region = regions.number(change) if isinstance(change, Mapping) else 0
        if row := timeline_write(change, region):
            rows.append(row)
    writes = np.array(rows, WRITE)
    writes = writes[np.argsort(writes["time"], kind="stable")]
    anonymous = Kind.ANONYMOUS
    is_anonymous = np.array([region.mapping.file.kind is anonymous for region in regions.items])
    is_anonymous[0] = False
    mapped = np.where(writes["value"] & INHERIT, 0, writes["value"])
    if len(anonymous_rows := np.flatnonzero(is_anonymous[mapped])):
        _find_moved_text(writes, anonymous_rows, regions)
    return Timeline(writes)


def _find_moved_text(writes: Writes, anonymous: Indexes, regions: Regions) -> None:
    """Give each anonymous write that replaces a file's text that file's region.

    The writes are in order of time.
    """
    turns = np.arange(1, len(writes) + 1, dtype=np.uint32)
    by_turn = writes.copy()
    by_turn["time"] = turns
    by_turn["value"] = np.where(writes["value"] & INHERIT, writes["value"], turns)
    pids, firsts, lasts = (writes[name][anonymous] for name in ("pid", "first", "last"))
    replaced = Timeline(by_turn).values(pids, firsts, anonymous.astype(np.uint64))
    values = writes["value"]
    for row, turn, first, last in zip(
        *(column.tolist() for column in (anonymous, replaced, firsts, lasts)), strict=True
    ):
        if turn:
            values[row] = regions.number_over(values.item(turn - 1), values.item(row), first, last)


def _with_replaced_text(profile: Profile, finder: FileFinder) -> Iterator[Change]:
    """The changes, with the mappings of text that was moved to huge pages before recording began.

    Each is put in before the anonymous mapping that replaced it.
    """
    if not any(map(_may_be_huge_pages, profile.changes)):
        yield from profile.changes
        return
    files = [c for c in profile.changes if isinstance(c, Mapping) and c.file.kind is Kind.FILE]
    ending = {(one.time, one.pid, one.end): one for one in files}
    starting = {(one.time, one.pid, one.start): one for one in files}
    is_proven: dict[Mapping, bool] = {}
    for change in profile.changes:
        if _may_be_huge_pages(change):
            before = ending.get((change.time, change.pid, change.start))
            after = starting.get((change.time, change.pid, change.end))
            for whole in _wholes(before, change, after):
                # The workers of a server share their text, and need not each have many samples.
                if not is_proven.get(shared := whole._replace(pid=0)):
                    is_proven[shared] = _code_proves(profile, change, whole, finder)
                if is_proven[shared]:
                    yield whole
                    break
        yield change


def _may_be_huge_pages(change: Change) -> TypeGuard[Mapping]:
    if not isinstance(change, Mapping) or change.start % _HUGE_PAGE or change.end % _HUGE_PAGE:
        return False
    return change.file.kind is Kind.ANONYMOUS


def _wholes(before: Mapping | None, gap: Mapping, after: Mapping | None) -> Iterator[Mapping]:
    """What the loader may have mapped, if the gap was part of a neighbour."""
    if after and after.offset >= gap.end - gap.start:
        after = after._replace(start=gap.start, offset=after.offset - (gap.end - gap.start))
    else:
        after = None
    if before and after and before.file == after.file:
        if before.start - before.offset == after.start - after.offset:
            yield before._replace(end=after.end)
        return
    if before:
        yield before._replace(end=gap.end)
    if after:
        yield after


def _code_proves(profile: Profile, gap: Mapping, whole: Mapping, finder: FileFinder) -> bool:
    """By the addresses in the gap alone. A build-id says nothing of what lies there now."""
    sites = profile.sites
    inside = (sites.pid == gap.pid) & (sites.address >= gap.start) & (sites.address < gap.end)
    if not inside.any() or isinstance(file := finder.find(whole.file), RecordedFile):
        return False
    mapping = whole._replace(file=RecordedFile(gap.file.path))
    evidence = evidence_in(profile, mapping, inside, is_translated=np.zeros_like(inside))
    return judge(file, Candidate(file.path, Origin.NAMESAKE), evidence).trust in PROVEN
