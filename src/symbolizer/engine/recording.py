"""The door for a recording: its changes become layers."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from symbolizer.columns.arrays import Indexes
from symbolizer.engine.layers import Layer, Layers
from symbolizer.engine.moved_text import with_replaced_text
from symbolizer.engine.opener import Opener
from symbolizer.engine.regions import Regions
from symbolizer.engine.steps import resolve_in_layers
from symbolizer.model.changes import (
    Change,
    CodeSymbol,
    Exec,
    Fork,
    Kind,
    Mapping,
    Unmap,
    timeline_write,
)
from symbolizer.model.object_file import FileFinder
from symbolizer.model.profile import Profile
from symbolizer.model.resolved import Resolved
from symbolizer.modules.modules import Boot
from symbolizer.modules.table import ModuleTable
from symbolizer.native.timeline import INHERIT, WRITE, Timeline, Writes
from symbolizer.runtimes.generated_code import GeneratedCode
from symbolizer.runtimes.jit_table import AnnouncedCode
from symbolizer.settings import Settings

T = TypeVar("T")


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
        return Layer(table, Timeline(np.concatenate([np.array(rows, WRITE), *writes])))

    regions, announced = Regions(), AnnouncedCode([""])
    pinned = np.array([regions.number(mapping) for mapping in profile.pinned], np.uint32)
    symbols = (change for change in profile.changes if isinstance(change, CodeSymbol))
    rows = [
        row for one in symbols if (row := timeline_write(one, announced.number(one.name or "")))
    ]
    jit, translations = layer(*generated.jit_files()), layer(*generated.translations(finder))
    changes = [*with_replaced_text(profile, finder), *generated.guest_mappings]
    return Layers(
        mappings=Layer(regions, _mapping_timeline(changes, regions)),
        announced=layer(announced, [np.array(rows, WRITE)]),
        jit=jit,
        translations=translations,
        pinned_regions=pinned,
    )


def _mapping_timeline(changes: Iterable[Change], regions: Regions) -> Timeline:
    """The number of the region at each address of each process, over time."""
    rows, anonymous = [], []
    for change in changes:
        if isinstance(change, Mapping):
            region, is_anonymous = regions.number(change), change.file.kind is Kind.ANONYMOUS
        elif isinstance(change, CodeSymbol):
            continue
        else:
            region, is_anonymous = 0, False
        if row := timeline_write(change, region):
            rows.append(row)
            anonymous.append(is_anonymous)
    writes = np.array(rows, WRITE)
    order = np.argsort(writes["time"], kind="stable")
    writes = writes[order]
    if any(anonymous):
        _find_moved_text(writes, np.flatnonzero(np.array(anonymous)[order]), regions)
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
