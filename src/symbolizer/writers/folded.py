"""Folded stacks: `comm;root;...;leaf COUNT`."""

from typing import IO

import numpy as np

from symbolizer.analysis.labels import function_labels
from symbolizer.model.resolved import Resolved
from symbolizer.native.ragged import Ragged
from symbolizer.native.strings import Strings, distinct_rows

_ESCAPES = str.maketrans({";": ":", "\n": " ", "\r": " "})


def write(resolved: Resolved, stream: IO[bytes]) -> None:
    profile, samples = resolved.profile, resolved.profile.samples
    labels, site_labels = function_labels(resolved)
    words = [*(f";{label.function.translate(_ESCAPES)}" for label in labels)]
    texts, ids = Strings.of([*words, *(c.translate(_ESCAPES) for c in profile.comms)]).distinct()
    site_texts = Ragged(site_labels.starts, ids[site_labels.items])
    stacks, stack_ids = profile.stacks.compose(site_texts, reverse=True).distinct()
    comm, stack = ids[len(labels) + samples.comm], stack_ids[samples.stack]
    firsts, line = distinct_rows(comm, stack)
    counts = np.zeros(len(firsts), np.uint64)
    np.add.at(counts, line, samples.counts)
    for row, count in zip(firsts.tolist(), counts.tolist(), strict=True):
        stream.write(
            texts.join(np.append(comm[row], stacks[stack[row]])).tobytes() + b" %d\n" % count
        )
