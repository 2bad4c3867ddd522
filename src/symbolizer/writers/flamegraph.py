"""A flame graph as one HTML page that needs nothing else."""

import base64
import hashlib
import html
import json
from importlib.resources import files
from string import Template
from typing import IO

import numpy as np

from symbolizer.analysis.kinds import CODES, location_codes, mark_names
from symbolizer.analysis.labels import Frames
from symbolizer.analysis.paths import from_threads
from symbolizer.analysis.selection import Weight
from symbolizer.analysis.summary import coverage
from symbolizer.columns import text
from symbolizer.columns.strings import Strings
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
}


def write(resolved: Resolved, stream: IO[bytes], weight: Weight) -> None:
    profile, frames = resolved.profile, Frames.of(resolved.locations)
    notes = [
        ", ".join(filter(None, (part.trust and f"trust: {part.trust}", mark_names(part.marks))))
        for part in resolved.locations.parts
    ]
    note = Strings.of(notes).numbers()[frames.part]
    code = np.repeat(location_codes(resolved), frames.by_location.lengths)
    columns = frames.label, frames.module, code, frames.inlined, frames.status, note
    firsts, by_location = frames.group(*columns)
    rows = zip(*(c[firsts].tolist() for c in (*columns[:-1], frames.part)), strict=True)
    # Each box is [name, module, colour, cause, note].
    boxes = [
        [
            printable(frames.labels[label]),
            printable(frames.modules[module] or ""),
            "inlined" if inlined else CODES[kind],
            "" if STATUSES[status] is Status.OK else STATUSES[status],
            notes[part],
        ]
        for label, module, kind, inlined, status, part in rows
    ]
    comms, threads = Strings.of(map(printable, profile.comms)).distinct()
    by_site = by_location.take(resolved.site_location)
    tree = from_threads(resolved, by_site, weight, threads + np.uint32(len(boxes)))
    boxes += [[comm, "", "thread", "", ""] for comm in (*comms.decoded(), "all")]
    box = np.append(len(boxes) - 1, tree.label[1:])
    ranks = np.argsort(sorted(range(len(boxes)), key=boxes.__getitem__))
    order = tree.walk(ranks[box])

    event = profile.events[0] if profile.events else None
    facts = {"boxes": boxes, "causes": _CAUSES, "unit": weight.unit(event) if event else "samples"}
    before, after = _page(resolved).encode().split(b"<!--data-->")
    stream.write(
        before + json.dumps(facts, separators=(",", ":")).replace("<", r"\u003c")[:-1].encode()
    )
    for name, column in (b"box", box), (b"depth", tree.depths()), (b"total", tree.totals()):
        stream.write(b',"%s":[%d' % (name, column[0]))
        for chunk in text.chunks(len(order) - 1):
            stream.write(text.paste(b",", text.numbers(column[order[chunk + 1]])).join().data)
        stream.write(b"]")
    stream.write(b"}" + after)


def _page(resolved: Resolved) -> str:
    page, style, script = (
        files(__package__).joinpath(f"flamegraph.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    profile = resolved.profile
    events = "".join(f" of {event.name}" for event in profile.events[:1])
    summary = filter(None, (f"{len(profile):,} samples{events}", coverage(resolved).line()))
    return Template(page).substitute(
        title=html.escape(printable(profile.path.name)),
        summary=html.escape(printable("; ".join(summary))),
        style=style,
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
