"""The layout of `pmcstat -G`: a tree of callers for each sampled function."""

from typing import IO

import numpy as np

from symbolizer.analysis.labels import UNKNOWN
from symbolizer.analysis.namesakes import namesakes_apart
from symbolizer.analysis.paths import from_leaves
from symbolizer.analysis.selection import Weight, each_event, weight_for
from symbolizer.columns import text
from symbolizer.columns.arrays import U64, Indexes
from symbolizer.columns.strings import Strings
from symbolizer.model.printable import printable
from symbolizer.model.resolved import Resolved

MOST_DEPTH = 1024
"""Each level is indented further, so the text grows with the square of the depth."""
_COUNT_COLUMNS = 10


def write(resolved: Resolved, stream: IO[bytes], chosen: Weight | None) -> None:
    frames = namesakes_apart(resolved.locations)
    firsts, by_location = frames.group(frames.label, frames.module)
    by_site = by_location.take(resolved.site_location)
    # Each function's name alone, and then with its file, as the end of a line.
    labels = Strings.of(map(printable, frames.labels)).take(frames.label[firsts])
    module = frames.module[firsts]
    modules = Strings.of(printable(module or UNKNOWN) for module in frames.modules).take(module)
    words = Strings.concatenate([labels, text.paste(labels, b" @ ", modules)])
    for one in each_event(resolved):
        weight = weight_for(one, chosen)
        calls = from_leaves(one, by_site, weight, MOST_DEPTH)
        tree, totals = calls.tree, calls.totals()
        totals[0] -= calls.own()[0]
        event = one.profile.events[0]
        heading = f"@ {event.name} [{totals[0]} {weight.unit(event)}]"
        stream.write(f"{printable(heading)}\n".encode())
        order = tree.depth_first(~totals)[1:]
        for chunk in text.chunks(len(order)):
            nodes = order[chunk]
            label, above = tree.site[nodes], tree.site[order[chunk - 1]]
            depth = tree.lengths[nodes] - 1
            shows_file = (depth == 0) | (module[label] != module[above])
            heads = _heads(depth, totals[nodes], totals[tree.parent[nodes]])
            names = words.take(np.where(shows_file, label + len(labels), label))
            stream.write(text.paste(heads, names, b"\n").blob.data)
        stream.write(b"\n")


def _heads(depth: Indexes, total: U64, whole: U64) -> Strings:
    hundredths = np.rint(total / whole.clip(1) * 1e4).clip(max=9999).astype(np.uint32)
    units, decimals = (text.numbers(part, 2, pad=b"0") for part in np.divmod(hundredths, 100))
    counts, indent = text.numbers(total), text.runs(b" ", depth)
    return text.fill(
        b"{}{}{}{}%  [{}]{}{}",
        text.runs(b"\n", (depth == 0).view(np.uint8)),
        indent,
        text.only(total != whole, text.fill(b"{}.{}", units, decimals)),
        text.only(total == whole, text.repeated(b"100.0", len(total))),
        counts,
        text.runs(b" ", (_COUNT_COLUMNS - 1 - counts.sizes.view(np.int32)).clip(1)),
        indent,
    )
