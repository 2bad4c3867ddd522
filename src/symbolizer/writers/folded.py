"""Folded stacks: `comm;root;...;leaf COUNT`."""

from typing import IO

import numpy as np

from symbolizer.analysis.labels import UNKNOWN
from symbolizer.analysis.namesakes import namesakes_apart
from symbolizer.analysis.paths import weighed_groups
from symbolizer.analysis.selection import Weight
from symbolizer.columns import text
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings
from symbolizer.model.printable import printable
from symbolizer.model.resolved import Resolved


def write(resolved: Resolved, stream: IO[bytes], weight: Weight) -> None:
    profile, samples = resolved.profile, resolved.profile.samples
    frames = namesakes_apart(resolved.locations)
    words, word_ids = Strings.of(f";{_word(label)}" for label in frames.labels).distinct()
    comms, comm_ids = Strings.of(_word(comm or UNKNOWN) for comm in profile.comms).distinct()
    by_site = Ragged(frames.by_location.starts, word_ids[frames.label]).take(resolved.site_location)
    tree, stack = profile.stacks.take(samples.stack, by_site)
    comm = comm_ids[samples.comm]
    firsts, sums = weighed_groups(weight.of(samples), comm, stack)
    for lines in text.chunks(len(firsts)):
        rows, tails = firsts[lines], text.paste(b" ", text.numbers(sums[lines]), b"\n")
        stacks = tree.rows(stack[rows], root_first=True)
        picks = np.arange(len(rows), dtype=np.uint32)
        text.write_records(stream, comms.take(comm[rows]), stacks, picks, words, tails)


def _word(name: str) -> str:
    # The format has no escapes; the FlameGraph scripts make the same exchange.
    return printable(name).replace(";", ":")
