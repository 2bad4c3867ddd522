"""A flame graph as one HTML page that needs nothing else."""

import base64
import hashlib
import html
import json
from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from string import Template
from typing import IO, Any, NamedTuple

import numpy as np

from symbolizer.analysis.kinds import CODES, location_codes, mark_names
from symbolizer.analysis.namesakes import namesakes_apart
from symbolizer.analysis.paths import CallTree, from_threads
from symbolizer.analysis.selection import Weight
from symbolizer.analysis.summary import coverage
from symbolizer.columns import text
from symbolizer.columns.arrays import U32, Indexes, Mask
from symbolizer.columns.ids import Numbering, renumber
from symbolizer.columns.strings import distinct_rows
from symbolizer.model.printable import printable
from symbolizer.model.resolved import Resolved
from symbolizer.model.status import STATUSES, Status

_SCRIPTS = [f"flamegraph{part}.js" for part in ("_tree", "_names", "_search", "_draw", "")]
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


class _Function(NamedTuple):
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


def write(resolved: Resolved, stream: IO[bytes], weight: Weight) -> None:
    _write_page({"only": resolved}, stream, weight)


def write_change(before: Resolved, after: Resolved, stream: IO[bytes], weight: Weight) -> None:
    """Both in one graph, coloured by the change in each frame's share.

    Each has one event. A function has the same name and module in both.
    """
    _write_page({"before": before, "after": after}, stream, weight)


def _write_page(recordings: Mapping[str, Resolved], stream: IO[bytes], weight: Weight) -> None:
    functions: Numbering[_Function] = Numbering()
    modules: Numbering[str] = Numbering()
    data = {
        "recordings": {side: _columns(one, weight, functions) for side, one in recordings.items()},
        "functions": {
            "name": [printable(function.name) for function in functions.items],
            "module": modules.numbers(printable(function.module) for function in functions.items),
        },
        "modules": modules.items,
    }
    head, tail = _page([*recordings.values()]).encode().split(b"<!--data-->")
    stream.write(head)
    _write_json(data, stream)
    stream.write(tail)


def _columns(resolved: Resolved, weight: Weight, functions: Numbering[_Function]) -> object:
    """One recording as `Recording` in flamegraph_tree.js reads it. It adds to `functions`."""
    profile, frames = resolved.profile, namesakes_apart(resolved.locations)

    def traits_of(code: int, inlined: bool, status_number: int, part_number: int) -> _Traits:
        status, part = STATUSES[status_number], resolved.locations.parts[part_number]
        if status is not Status.OK:
            return _Traits(CODES[code], inlined, status, f"{status}: {_CAUSES[status]}")
        notes = part.trust and f"trust: {part.trust}", mark_names(part.marks)
        return _Traits(CODES[code], inlined, note=", ".join(filter(None, notes)))

    def function_of(label: int, module: int) -> _Function:
        return _Function(frames.labels[label], frames.modules[module] or "")

    traits = Numbering([_Traits("thread")])
    codes = np.repeat(location_codes(resolved), frames.by_location.lengths)
    frame_traits = _numbers(traits, traits_of, codes, frames.inlined, frames.status, frames.part)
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
        _numbers(functions, function_of, frames.label[rows], frames.module[rows]),
        functions.numbers(_Function(comms.items[comm], "", is_thread=True) for comm in threads),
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


def _numbers(
    table: Numbering[Any], item_of: Callable[..., object], *columns: Indexes | Mask
) -> U32:
    """The number of each row's item, which is made once for each distinct row."""
    firsts, ids = distinct_rows(*columns)
    rows = zip(*(column[firsts].tolist() for column in columns), strict=True)
    return table.numbers(starmap(item_of, rows))[ids]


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


def _write_json(value: object, stream: IO[bytes]) -> None:
    """With arrays written a chunk at a time, and no `<` that could end the script element."""
    if isinstance(value, np.ndarray):
        stream.write(b"[")
        for chunk in text.chunks(len(value)):
            commas = text.runs(b",", np.sign(chunk))
            stream.write(text.paste(commas, text.numbers(value[chunk])).join().data)
        stream.write(b"]")
    elif isinstance(value, dict):
        for place, (key, member) in enumerate(value.items()):
            stream.write(b'%s"%s":' % (b",\n" if place else b"{", key.encode()))
            _write_json(member, stream)
        stream.write(b"}")
    else:
        stream.write(json.dumps(value, separators=(",", ":")).replace("<", r"\u003c").encode())


def _page(recordings: Sequence[Resolved]) -> str:
    def source(name: str) -> str:
        return Path(__file__).with_name(name).read_text("utf-8")

    script = "\n".join(map(source, _SCRIPTS))
    title = " → ".join(resolved.profile.path.name for resolved in recordings)
    return Template(source("flamegraph.html")).substitute(
        title=html.escape(printable(title)),
        summary=html.escape(printable(" → ".join(map(_summary, recordings)))),
        style=source("flamegraph.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _summary(resolved: Resolved) -> str:
    profile = resolved.profile
    events = "".join(f" of {event.name}" for event in profile.events[:1])
    return "; ".join(filter(None, (f"{len(profile):,} samples{events}", coverage(resolved).line())))
