"""Turns a recording's stack copies into stacks."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import LAST, NONE, Mask
from symbolizer.columns.ids import renumber
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.splice import join_chains
from symbolizer.columns.strings import distinct_rows
from symbolizer.errors import FileError, blame
from symbolizer.model.changes import Mapping
from symbolizer.model.profile import Profile, Sites
from symbolizer.model.stack_copies import Cut
from symbolizer.model.status import Status
from symbolizer.native.recorder import Scanned
from symbolizer.native.unwinder import GENERATED, MISSING, UNMAPPED, Code, FileCode, SampleUnwinder
from symbolizer.resolve.modules import OpenModule
from symbolizer.resolve.placement import Layers
from symbolizer.resolve.regions import Regions

_USER_SPACE_END = 1 << 56


def unwind_profile(
    profile: Profile, regions: Regions, layers: Layers, module_of: Callable[[int], OpenModule]
) -> Profile:
    """The profile with its user stacks unwound. `module_of` opens the module of a region."""
    if profile.stack_copies is None:
        return profile
    samples, mappings = profile.samples, [region.mapping for region in regions.regions]
    unwinder = SampleUnwinder(
        layers.mappings,
        samples.pid,
        samples.clock,
        lambda region: code_in(module_of(region), mappings[region]),
        code_count=len(mappings),
        highest=max((m.end - 1 for m in mappings if 0 < m.end <= _USER_SPACE_END), default=0),
    )
    with blame(profile.path):
        for captures in profile.stack_copies.captures():
            unwinder.unwind(captures)
    sites, user_stacks = _with_sites_after(profile.sites, unwinder.recorder.finish())
    user_rows = np.where(unwinder.cuts == Cut.UNSUPPORTED, np.uint32(NONE), unwinder.stacks)
    stacks, rows = join_chains(
        profile.stacks, samples.stack, user_stacks, user_rows, sites.pid >= 0
    )
    del user_stacks  # as large as the result
    samples = replace(samples, stack=rows, cut=unwinder.cuts)
    return _with_stacks(replace(profile, samples=samples, sites=sites, stack_copies=None), stacks)


def _with_sites_after(old: Sites, scanned: Scanned) -> tuple[Sites, Ragged]:
    """One table of sites in which the old keep their numbers, and the scanned stacks over it."""
    new = Sites.of_scan(scanned)
    sites = Sites(
        np.append(old.address, new.address),
        np.append(old.pid, new.pid),
        np.append(old.flags, new.flags),
    )
    firsts, numbers = distinct_rows(sites.address, sites.pid, sites.flags)
    items = numbers[len(old) :][scanned.stacks.items]
    return sites.take(firsts), replace(scanned.stacks, items=items)


def cut_after(profile: Profile, refused: Mask) -> Profile:
    """End each unwound stack at its first frame in a file that may not be the recorded one.

    `refused` has a row for each site. Sites and stacks are numbered anew.
    """
    samples, stacks = profile.samples, profile.stacks
    if samples.cut is None:
        return profile
    is_refused = (refused & ~profile.sites.in_kernel)[stacks.items]
    before = np.concatenate([np.zeros(1, np.int64), np.cumsum(is_refused)])
    at_start = before[stacks.starts]
    kept = before[:-1] == np.repeat(at_start[:-1], stacks.lengths)
    is_cut = (at_start[1:] > at_start[:-1])[samples.stack] & (samples.cut != Cut.UNSUPPORTED)
    cut = np.where(is_cut, np.uint8(Cut.MISSING_FILE), samples.cut)
    stacks, rows = stacks.keeping(kept).distinct()
    samples = replace(samples, stack=rows[samples.stack], cut=cut)
    return _with_stacks(replace(profile, samples=samples), stacks)


def _with_stacks(profile: Profile, stacks: Ragged) -> Profile:
    """With these stacks, and only the sites in them."""
    used, items = renumber(stacks.items, len(profile.sites))
    return replace(profile, stacks=replace(stacks, items=items), sites=profile.sites.take(used))


def code_in(module: OpenModule, mapping: Mapping) -> Code:
    """What the unwinder may follow in a mapping."""
    from symbolizer.unwind.rules import frame_source

    if module.binary is None:
        without_file = {Status.UNMAPPED: UNMAPPED, Status.NO_JIT_MAP: GENERATED}
        return without_file.get(module.record.unnamed, MISSING)
    file, pieces = module.binary.file, module.pieces(mapping)
    try:
        source = frame_source(module.binary)
    except FileError:
        return MISSING
    if not pieces or not (file.has_code or file.section(".debug_frame")):
        return MISSING  # .eh_frame stays behind when a debug file is split off
    if mapping.bias is not None:  # such a mapping may hold data too
        ends = ((s.address, s.address + s.memory_size) for s in file.code_segments)
        pieces = [pieces[0]._replace(first=at, last=min(end - 1, LAST)) for at, end in ends]
    return FileCode(source.frames, module.symbols.tree, pieces, source.text)
