"""pprof's `ignore`, `hide` and `show`, which match a frame's function, source file or module."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from symbolizer.analysis.labels import Frames
from symbolizer.columns.arrays import LAST, NONE, Mask
from symbolizer.columns.ragged import Ragged
from symbolizer.model.profile import NO_HOOKS
from symbolizer.model.resolved import Resolved
from symbolizer.model.script_names import script_names_in


def filter_frames(resolved: Resolved, *, ignore: str, hide: str, show: str) -> Resolved:
    """Without the samples that have an ignored frame, and the frames hidden or not shown."""
    frames, profile = Frames.of(resolved.locations), resolved.profile
    if ignore:
        in_location = frames.by_location.keeping(_matching(frames, ignore)).lengths > 0
        is_ignored = profile.stacks.holds(in_location[resolved.site_location])
        resolved = resolved.with_samples(~is_ignored[profile.samples.stack])
    hidden = np.zeros(len(frames.label), bool)
    if hide:
        hidden |= _matching(frames, hide)
    if show:
        hidden |= ~_matching(frames, show)
    return _without_frames(resolved, frames, hidden) if hidden.any() else resolved


def _matching(frames: Frames, pattern: str) -> Mask:
    """A script's function is matched by its whole name too, so `py::` finds Python's."""
    search = re.compile(pattern).search

    def matches(texts: Iterable[str | None]) -> Mask:
        return np.array([bool(text and search(text)) for text in texts], bool)

    scripts = [row for row in script_names_in(frames.raw_names) if search(frames.raw_names[row])]
    by_name = matches(frames.labels)[frames.label] | np.isin(frames.raw_name, scripts)
    by_name |= matches(frames.files)[frames.file]
    found: Mask = (frames.named & by_name) | matches(frames.modules)[frames.module]
    return found


def _without_frames(resolved: Resolved, frames: Frames, hidden: Mask) -> Resolved:
    """Their weight goes to their callers. A sample that is left without a frame goes too."""
    locations, profile = resolved.locations, resolved.profile
    chains = locations.names.chains
    is_gone = frames.by_location.keeping(~hidden).lengths == 0
    # A location that goes whole keeps its names, for what is said of the recording's files.
    leaves_chain = hidden & ~np.repeat(is_gone, frames.by_location.lengths)
    in_chains = np.repeat(chains.lengths > 0, frames.by_location.lengths)
    names = replace(locations.names, chains=chains.keeping(~leaves_chain[in_chains]))
    if names.starts is not None:
        lost_holder = leaves_chain[~frames.inlined]
        names = replace(names, starts=np.where(lost_holder, np.uint64(LAST), names.starts))
        site_offset = np.where(lost_holder[resolved.site_location], NONE, resolved.site_offset)
        resolved = replace(resolved, site_offset=site_offset.astype(np.uint32))
    by_site = Ragged.where(~is_gone[resolved.site_location])
    stacks, stack = profile.stacks.take(profile.samples.stack, by_site)
    samples = replace(profile.samples, stack=stack).take(stack != 0)
    return replace(
        resolved,
        profile=replace(profile, samples=samples, stacks=stacks, hooks=NO_HOOKS),
        locations=replace(locations, names=names),
    )
