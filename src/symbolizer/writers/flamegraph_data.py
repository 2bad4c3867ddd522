"""One recording as the columns that `Recording` in flamegraph_tree.js reads."""

from typing import NamedTuple

import numpy as np

from symbolizer.analysis.kinds import CODES, location_codes, mark_names
from symbolizer.analysis.labels import Frames
from symbolizer.analysis.namesakes import namesakes_apart
from symbolizer.analysis.paths import CallTree, from_threads
from symbolizer.analysis.selection import Weight
from symbolizer.columns.arrays import U32, Indexes
from symbolizer.columns.ids import renumber
from symbolizer.columns.numbering import Numbering
from symbolizer.columns.strings import distinct_rows
from symbolizer.model.printable import printable
from symbolizer.model.resolved import Resolved
from symbolizer.model.status import STATUSES, Status

_CAUSES = {
    Status.UNMAPPED: "No mapping held the address at that time.",
    Status.MISSING_FILE: "The file was not found.",
    Status.WRONG_BUILD: "Only other builds of the file were found.",
    Status.NO_SYMBOLS: "The file has no name for this address.",
    Status.NO_JIT_MAP: "No JIT map covers this generated code.",
    Status.NO_KERNEL_SYMBOLS: "No kallsyms or vmlinux of that kernel was found.",
    Status.BAD_FILE: "The file could not be read.",
    Status.UNVERIFIED: "A file was found, but nothing shows that it is the one that ran.",
}


class Function(NamedTuple):
    """Frames that agree in this are drawn as one."""

    name: str
    module: str
    is_thread: bool = False


class _Traits(NamedTuple):
    kind: str
    inlined: bool = False
    status: str = ""
    """Empty where the frame is named."""
    note: str = ""


def recording_data(
    resolved: Resolved, weight: Weight, functions: Numbering[Function]
) -> dict[str, object]:
    """It adds to `functions`."""
    profile, frames = resolved.profile, namesakes_apart(resolved.locations)
    traits = Numbering([_Traits("thread")])
    frame_traits = _number_traits(resolved, frames, traits)
    firsts, by_location = frames.group(
        frames.label, frames.module, frame_traits, frames.file, frames.line
    )
    # The tree's labels are the distinct frames, and then the threads' names.
    comms: Numbering[str] = Numbering()
    thread_labels = comms.numbers(profile.comms) + np.uint32(len(firsts))
    paths = from_threads(resolved, by_location.take(resolved.site_location), weight, thread_labels)
    used, node_frames = renumber(paths.tree.site[1:], len(firsts) + len(comms))
    rows, threads = firsts[used[used < len(firsts)]], used[used >= len(firsts)] - len(firsts)

    def with_threads(column: U32) -> U32:
        return np.pad(column, (0, len(threads)))

    function = np.append(
        _number_functions(frames, rows, functions),
        functions.numbers(Function(comms.items[comm], "", is_thread=True) for comm in threads),
    )
    files, file = renumber(frames.file[rows], len(frames.files))
    return {
        "unit": weight.unit(profile.events[0]) if profile.events else "samples",
        "traits": [one._asdict() for one in traits.items],
        "files": ["", *(printable(frames.files[number]) for number in files)],
        "frames": {
            "function": function,
            "traits": with_threads(frame_traits[rows]),
            "file": with_threads(file + np.uint32(1)),
            "line": with_threads(frames.line[rows]),
        },
        "stacks": _stacks(paths, node_frames),
    }


def _number_traits(resolved: Resolved, frames: Frames, traits: Numbering[_Traits]) -> U32:
    codes = np.repeat(location_codes(resolved), frames.by_location.lengths)

    def of_frame(frame: int) -> _Traits:
        status, part = STATUSES[frames.status[frame]], resolved.locations.parts[frames.part[frame]]
        kind, inlined = CODES[codes[frame]], bool(frames.inlined[frame])
        if status is not Status.OK:
            return _Traits(kind, inlined, status, f"{status}: {_CAUSES[status]}")
        notes = part.trust and f"trust: {part.trust}", mark_names(part.marks)
        return _Traits(kind, inlined, note=", ".join(filter(None, notes)))

    firsts, ids = distinct_rows(codes, frames.inlined, frames.status, frames.part)
    return traits.numbers(map(of_frame, firsts.tolist()))[ids]


def _number_functions(frames: Frames, rows: Indexes, functions: Numbering[Function]) -> U32:
    labels, modules = frames.label[rows], frames.module[rows]
    firsts, ids = distinct_rows(labels, modules)
    pairs = zip(labels[firsts].tolist(), modules[firsts].tolist(), strict=True)
    return functions.numbers(
        Function(frames.labels[label], frames.modules[module] or "") for label, module in pairs
    )[ids]


def _stacks(paths: CallTree, node_frames: U32) -> dict[str, Indexes]:
    """Root first, each without the frames that it shares with the stack before it."""
    tree, own = paths.tree, paths.own()
    nodes = tree.depth_first(tree.site)[1:]
    lasts = np.flatnonzero(own[nodes])
    added = np.diff(lasts, prepend=-1)
    return {
        "shared": tree.lengths[nodes[lasts]] - added,
        "added": added,
        "weight": own[nodes[lasts]],
        "frames": node_frames[nodes - 1],
    }
