"""The stacks of a profiler that embeds the library, as a `Profile`."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from symbolizer.api.arguments import Integers, as_uint64, times_for, unsigned_column
from symbolizer.columns.arrays import LAST, U64
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackTree
from symbolizer.columns.strings import distinct_rows
from symbolizer.engine.layers import is_in_kernel
from symbolizer.errors import UsageError, WrongType
from symbolizer.model.profile import Event, Profile, Samples, Sites
from symbolizer.native.recorder import KERNEL_PID, MAX_DEPTH, SITE_KERNEL, SITE_RETURN

Stacks: TypeAlias = Iterable[Integers] | tuple[Integers, Integers]


def profile_of(
    stacks: Stacks, times: Integers | int | None, weights: Integers | None, pid: int, comm: str
) -> Profile:
    addresses, lengths = _flattened(stacks)
    count, frames = len(lengths), Ragged.of_lengths(lengths, np.arange(len(addresses)))
    in_kernel = is_in_kernel(addresses)
    # The first user frame after the kernel's is where the thread was stopped, not a caller.
    is_return = np.append(False, in_kernel[1:] >= in_kernel[:-1])[: len(addresses)]
    is_return[frames.starts[:-1][lengths > 0]] = False
    flags = np.zeros(len(addresses), np.uint8)
    flags[in_kernel] |= SITE_KERNEL
    flags[is_return] |= SITE_RETURN
    firsts, site = distinct_rows(addresses, flags)
    tree, stack = StackTree.of_rows(replace(frames, items=site))
    clock = times_for(count, times, "stacks")
    period = np.ones(count, np.uint64)
    if weights is not None:
        period = unsigned_column(weights, "weights").copy()
    if len(period) != count:
        raise UsageError(f"there are {count} stacks but {len(period)} weights")
    pids, zeros = np.full(count, pid, np.int32), np.zeros(count, np.uint32)
    samples = Samples(
        time=np.zeros(count, np.uint64) if clock is None else clock.copy(),
        clock=np.full(count, LAST, np.uint64) if clock is None else clock.copy(),
        pid=pids,
        tid=pids,
        cpu=np.full(count, -1, np.int32),
        event=zeros,
        period=period,
        stack=stack,
        comm=zeros,
    )
    owners = np.where(in_kernel[firsts], KERNEL_PID, max(pid, 0)).astype(np.int32)
    event = Event(
        "samples" if weights is None else "weight",
        has_chains=True,
        weighs_by_period=weights is not None,
    )
    sites = Sites(addresses[firsts], owners, flags[firsts])
    return Profile(Path("<samples>"), "address-space", [event], samples, tree, sites, [comm])


def _flattened(stacks: Any) -> tuple[U64, U64]:
    """All addresses, and how many each stack has."""
    if isinstance(stacks, tuple) and len(stacks) == 2:
        addresses, lengths = as_uint64(stacks[0], "stacks"), as_uint64(stacks[1], "stacks")
        if lengths.max(initial=0) <= MAX_DEPTH and lengths.sum() == len(addresses):
            return addresses, lengths
        if lengths.max(initial=0) <= min(len(addresses), MAX_DEPTH) or lengths.max() > 1 << 63:
            raise UsageError("stacks is (addresses, lengths), but the lengths do not add up")
    try:
        listed = stacks.to_pylist() if hasattr(stacks, "to_pylist") else list(stacks)
        lengths = np.fromiter(map(len, listed), np.uint64, len(listed))
    except TypeError as error:
        raise WrongType(
            f"stacks must be a list of lists, or (addresses, lengths): {error}"
        ) from error
    if lengths.max(initial=0) > MAX_DEPTH:
        raise UsageError(f"stacks has one that is deeper than the limit of {MAX_DEPTH:,} frames")
    if not set(map(type, listed)).isdisjoint((str, bytes)):
        raise WrongType("stacks must be a list of lists of integers, not of text")
    return as_uint64(list(chain.from_iterable(listed)), "stacks"), lengths
