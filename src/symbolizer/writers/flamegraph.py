"""A flame graph as one HTML page that needs nothing else."""

import base64
import hashlib
import html
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import IO

import numpy as np

from symbolizer.analysis.selection import Weight
from symbolizer.analysis.summary import coverage
from symbolizer.columns import text
from symbolizer.columns.numbering import Numbering
from symbolizer.model.printable import printable
from symbolizer.model.resolved import Resolved
from symbolizer.writers.flamegraph_data import Function, recording_data

_SCRIPTS = [f"flamegraph{part}.js" for part in ("_tree", "_names", "_search", "_draw", "")]


def write(resolved: Resolved, stream: IO[bytes], weight: Weight) -> None:
    _write_page({"only": resolved}, stream, weight)


def write_change(before: Resolved, after: Resolved, stream: IO[bytes], weight: Weight) -> None:
    """Both in one graph, coloured by the change in each frame's share.

    Each has one event. A function has the same name and module in both.
    """
    _write_page({"before": before, "after": after}, stream, weight)


def _write_page(recordings: Mapping[str, Resolved], stream: IO[bytes], weight: Weight) -> None:
    functions: Numbering[Function] = Numbering()
    modules: Numbering[str] = Numbering()
    data = {
        "recordings": {
            side: recording_data(resolved, weight, functions)
            for side, resolved in recordings.items()
        },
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
        return files(__package__).joinpath(name).read_text("utf-8")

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
