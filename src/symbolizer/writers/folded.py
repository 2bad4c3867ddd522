"""Folded stacks: `comm;root;...;leaf COUNT`."""

from typing import IO

from symbolizer.analysis.labels import UNKNOWN, Frames
from symbolizer.analysis.selection import Weight
from symbolizer.columns import text
from symbolizer.columns.ids import add_up
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.model.printable import printable
from symbolizer.model.resolved import Resolved


def write(resolved: Resolved, stream: IO[bytes], weight: Weight) -> None:
    profile, samples = resolved.profile, resolved.profile.samples
    frames = Frames.of(resolved.locations)
    words, word_ids = Strings.of(f";{_word(label)}" for label in frames.labels).distinct()
    comms, comm_ids = Strings.of(_word(comm or UNKNOWN) for comm in profile.comms).distinct()
    by_site = Ragged(frames.by_location.starts, word_ids[frames.label]).take(resolved.site_location)
    stacks = profile.stacks.compose(by_site, reverse=True)
    comm = comm_ids[samples.comm]
    firsts, line = distinct_rows(comm, stacks.numbers()[samples.stack])
    sums = add_up(line, weight.of(samples), len(firsts))
    firsts, sums = firsts[sums > 0], sums[sums > 0]
    for lines in text.chunks(len(firsts)):
        rows, tails = firsts[lines], text.paste(b" ", text.numbers(sums[lines]), b"\n")
        text.write_records(
            stream, comms.take(comm[rows]), stacks, samples.stack[rows], words, tails
        )


def _word(name: str) -> str:
    # The format has no escapes; the FlameGraph scripts make the same exchange.
    return printable(name).replace(";", ":")
