"""The functions with the most samples."""

from dataclasses import dataclass

import numpy as np

from symbolizer.analysis.labels import function_labels
from symbolizer.model.resolved import Resolved


@dataclass(frozen=True, slots=True)
class Row:
    function: str
    module: str | None
    self: int
    total: int


def top(resolved: Resolved, count: int | None) -> list[Row]:
    profile = resolved.profile
    labels, site_labels = function_labels(resolved)
    weights = np.zeros(len(profile.stacks), np.uint64)
    np.add.at(weights, profile.samples.stack, profile.samples.counts)
    own, total, _ = profile.stacks.tally(site_labels, weights, len(labels))
    order = np.lexsort((total, own))[::-1][: np.count_nonzero(total)][:count]
    return [
        Row(labels[i].function, labels[i].module, own.item(i), total.item(i))
        for i in order.tolist()
    ]
