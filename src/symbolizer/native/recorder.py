"""Collects the samples, stacks and sites that a reader's scan finds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import NONE, Records
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackBuilder, StackTree, join_chains
from symbolizer.columns.strings import distinct_rows
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, record_type
from symbolizer.threads import used_behind

KERNEL_PID: int = lib.SYM_KERNEL_PID
SITE_KERNEL: int = lib.SYM_SITE_KERNEL
SITE_RETURN: int = lib.SYM_SITE_RETURN
SITE_LINK: int = lib.SYM_SITE_LINK
TAG_SHIFT: int = lib.SYM_TAG_SHIFT
MAX_DEPTH: int = lib.SYM_MAX_DEPTH
SWITCH_IN: int = lib.SYM_SWITCH_IN
SWITCH_TO_SLEEP: int = lib.SYM_SWITCH_TO_SLEEP

_BATCH_SIZE = 1 << 16
_SITE, _SAMPLE = record_type("sym_site"), record_type("sym_sample")
_DEFERRED = record_type("sym_deferred")


class Scanned(NamedTuple):
    """`samples` and `sites` are record arrays with the fields of `sym_sample` and `sym_site`."""

    samples: Records
    stacks: StackTree
    sites: Records
    switches: Records = np.empty(0, _SAMPLE)
    """When threads left or took a processor; see `sym_recorder`."""

    def with_distinct_sites(self) -> "Scanned":
        """After a change to the sites: with equal ones merged, and only those that stacks hold."""
        stacks, used = self.stacks.renumber_sites(len(self.sites))
        sites = self.sites[used]
        firsts, numbers = distinct_rows(sites["address"], sites["pid"], sites["flags"])
        samples = self.samples.copy()
        stacks, samples["stack"] = stacks.take(samples["stack"], Ragged.of_columns(numbers))
        return self._replace(samples=samples, stacks=stacks, sites=sites[firsts])


class Recorder:
    """Owns a `sym_recorder`; a scanner passes `c` to its C loop."""

    def __init__(self) -> None:
        self.c: Any = ffi.gc(ffi.new("sym_recorder *"), lib.sym_recorder_free)

    def __len__(self) -> int:
        return int(self.c.samples.length)

    @property
    def other_count(self) -> int:
        """How many switches and deferred chains it holds."""
        return int(self.c.switches.length + self.c.deferred.length)

    @contextmanager
    def flushing_behind(self) -> Iterator[Callable[[], None]]:
        """Gives a `flush` that waits for enough stacks, and leaves those to another thread."""

        def look_up(batch: Any) -> None:
            check(lib.sym_recorder_look_up(self.c, batch), "the call tree")

        def flush() -> None:
            waiting = self.c.waiting
            if waiting.stacks.length + waiting.frames.length >= _BATCH_SIZE:
                batch = ffi.gc(ffi.new("sym_stack_batch *", waiting), lib.sym_stack_batch_free)
                self.c.waiting = ffi.new("sym_stack_batch *")[0]
                hand_over(batch)

        with used_behind(look_up, most_waiting=4) as hand_over:
            yield flush

    def finish(self, *, cookies_are_times: bool = False) -> Scanned:
        """Hand over all that was recorded, and start afresh.

        Each sample is joined to its deferred user chain. simpleperf's go by the sample's time.
        """
        check(lib.sym_recorder_flush(self.c), "the call tree")
        samples, nodes = adopt(self.c.samples, _SAMPLE), adopt(self.c.stack_nodes, np.uint32)
        samples["stack"] = nodes.take(samples["stack"])
        stacks = StackBuilder(ffi.addressof(self.c, "stacks")).finish()
        sites, switches = adopt(self.c.sites, _SITE), adopt(self.c.switches, _SAMPLE)
        scanned = Scanned(samples, stacks, sites, switches)
        waiting, chains = adopt(self.c.deferring, _DEFERRED), adopt(self.c.deferred, _DEFERRED)
        lib.sym_recorder_free(self.c)
        if cookies_are_times:
            waiting = np.empty(len(samples), _DEFERRED)
            waiting["cookie"], waiting["tid"] = samples["time"], samples["tid"]
            waiting["row"] = np.arange(len(samples))
        if not (len(waiting) and len(chains)):
            return scanned
        chains["row"] = nodes.take(chains["row"])
        return _joined(scanned, waiting, chains)


def _joined(scanned: Scanned, waiting: Records, chains: Records) -> Scanned:
    """Each waiting sample takes the longest chain with its cookie, unless its own is as long."""
    stacks, own = scanned.stacks, scanned.samples["stack"].copy()
    in_user = scanned.sites["pid"] >= 0
    lengths = stacks.count(stacks.at_leaves(in_user))
    chains = chains[np.argsort(-lengths[chains["row"]], kind="stable")]
    both = np.concatenate([chains, waiting])
    firsts, ids = distinct_rows(both["cookie"], both["tid"])
    partner = firsts[ids[len(chains) :]]
    has_chain = partner < len(chains)
    rows, found = waiting["row"][has_chain], chains["row"][partner[has_chain]]
    user = np.full(len(own), NONE, np.uint32)
    user[rows] = np.where(lengths[found] > lengths[own[rows]], found, NONE)
    stacks, scanned.samples["stack"] = join_chains(stacks, own, stacks, user, in_user)
    return scanned._replace(stacks=stacks)
