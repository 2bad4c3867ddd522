"""Collects the samples, stacks and sites that a reader's scan finds."""

from typing import Any, NamedTuple

import numpy as np

from symbolizer.columns.arrays import U32, Records
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.stack_tree import StackBuilder, StackTree
from symbolizer.columns.strings import distinct_rows
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check, record_type

KERNEL_PID: int = lib.SYM_KERNEL_PID
SITE_KERNEL: int = lib.SYM_SITE_KERNEL
SITE_RETURN: int = lib.SYM_SITE_RETURN
SITE_LINK: int = lib.SYM_SITE_LINK
TAG_SHIFT: int = lib.SYM_TAG_SHIFT
MAX_DEPTH: int = lib.SYM_MAX_DEPTH

_SITE, _SAMPLE = record_type("sym_site"), record_type("sym_sample")


class Scanned(NamedTuple):
    """`samples` and `sites` are record arrays with the fields of `sym_sample` and `sym_site`."""

    samples: Records
    stacks: StackTree
    sites: Records

    def with_distinct_sites(self) -> "Scanned":
        """After a change to the sites: with equal ones merged, and only those that stacks hold."""
        stacks, used = self.stacks.renumber_sites(len(self.sites))
        sites = self.sites[used]
        firsts, numbers = distinct_rows(sites["address"], sites["pid"], sites["flags"])
        samples = self.samples.copy()
        stacks, samples["stack"] = stacks.take(samples["stack"], Ragged.of_columns(numbers))
        return Scanned(samples, stacks, sites[firsts])


class Recorder:
    """Owns a `sym_recorder`; a scanner passes `c` to its C loop."""

    def __init__(self) -> None:
        self.c: Any = ffi.gc(ffi.new("sym_recorder *"), lib.sym_recorder_free)

    def __len__(self) -> int:
        return int(self.c.samples.length)

    def flush(self) -> None:
        """Look up the stacks that wait, so that they take no more memory."""
        check(lib.sym_recorder_flush(self.c), "the call tree")

    def finish(self, *other_stacks: U32) -> Scanned:
        """Hand over all that was recorded, and start afresh.

        `other_stacks` are columns from `sym_record_stack`, which are changed to nodes in place.
        """
        self.flush()
        samples, nodes = adopt(self.c.samples, _SAMPLE), adopt(self.c.stack_nodes, np.uint32)
        for column in (samples["stack"], *other_stacks):
            column[:] = nodes.take(column)
        stacks = StackBuilder(ffi.addressof(self.c, "stacks")).finish()
        scanned = Scanned(samples, stacks, adopt(self.c.sites, _SITE))
        lib.sym_recorder_free(self.c)
        return scanned
