"""What each frame is called in reports and stacks."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from symbolizer.model.changes import DELETED, Kind, RecordedFile
from symbolizer.model.resolved import Resolved
from symbolizer.native.ragged import Ragged


class Label(NamedTuple):
    function: str
    """For an unnamed frame, `[libfoo.so]`, or `[unknown]` outside any file."""
    module: str | None


def placeholder(module: str | None) -> str:
    """What stands for an unnamed frame of a module."""
    if module is None or (
        module.startswith(("/", "[anon", "[heap", "[stack"))
        and RecordedFile.of_user_path(module).kind is Kind.ANONYMOUS
    ):
        return "[unknown]"
    name = PurePosixPath(module.removesuffix(DELETED)).name or "unknown"
    return name if name.startswith("[") else f"[{name}]"


def function_labels(resolved: Resolved) -> tuple[Sequence[Label], Ragged]:
    """The distinct labels, and each site's, innermost first. Every site has at least one."""
    locations = resolved.locations
    names, nameless = locations.names, len(locations.names.raw_names)
    lengths = np.maximum(names.chains.lengths, 1)
    function = np.full(int(lengths.sum()), nameless, np.uint64)
    function[np.repeat(names.chains.lengths > 0, lengths)] = names.function[names.chains.items]
    keys, ids = np.unique_inverse(
        np.repeat(locations.part, lengths).astype(np.uint64) << 32 | function
    )
    numbers: dict[Label, int] = {}
    texts = [*names.functions, ""]
    renumbered = []
    for key in keys.tolist():
        module = locations.parts[key >> 32].module
        label = Label(texts[key & 0xFFFFFFFF] or placeholder(module), module)
        renumbered.append(numbers.setdefault(label, len(numbers)))
    by_location = Ragged.of_lengths(lengths, np.array(renumbered, np.uint32)[ids])
    return list(numbers), by_location.take(resolved.site_location)
