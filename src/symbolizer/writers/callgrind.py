"""The callgrind format, for KCachegrind and `callgrind_annotate`."""

import re
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import IO

import numpy as np

from symbolizer.analysis.labels import Frames
from symbolizer.analysis.paths import CallTree, from_threads
from symbolizer.analysis.selection import Weight, each_event, sampled_events, weight_for
from symbolizer.columns import text
from symbolizer.columns.arrays import U32, Indexes
from symbolizer.columns.ids import add_up
from symbolizer.columns.stack_tree import StackTree
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.model.printable import printable
from symbolizer.model.resolved import Resolved

_UNKNOWN = "???"


def write(resolved: Resolved, stream: IO[bytes], chosen: Weight | None) -> None:
    profile, frames = resolved.profile, Frames.of(resolved.locations)
    # A place is a line of a function. Threads are functions too, so that every root has a caller.
    places, by_location = frames.group(frames.label, frames.module, frames.file, frames.line)
    firsts, function = distinct_rows(
        *(c[places] for c in (frames.label, frames.module, frames.file))
    )
    rows = zip(
        *(column[places[firsts]].tolist() for column in (frames.module, frames.file, frames.label)),
        strict=True,
    )
    named = [(frames.modules[m], frames.files[f], frames.labels[n]) for m, f, n in rows]
    named += [(None, "", f"[thread {comm}]") for comm in profile.comms]
    threads = np.arange(len(profile.comms), dtype=np.uint32)
    function = np.append(function, threads + np.uint32(len(firsts)))
    line = np.append(frames.line[places], np.zeros_like(threads))

    by_site, threads = by_location.take(resolved.site_location), threads + np.uint32(len(places))
    trees = [
        from_threads(one, by_site, weight_for(one, chosen), threads) for one in each_event(resolved)
    ]
    is_used = np.zeros(len(named), bool)
    for paths in trees:
        is_used[function[paths.tree.site[1:]]] = True
    function = (np.cumsum(is_used, dtype=np.uint32) - is_used)[function]

    events = [profile.events[number].name for number in sampled_events(profile)] or ["samples"]
    stream.write(_header(resolved, events, [int(paths.weights.sum()) for paths in trees]).encode())
    references = _define(stream, list(compress(named, is_used)))
    for column, paths in enumerate(trees):
        for part in _costs(paths, function, line, references, b" 0" * column + b" "):
            stream.write(part.join().data)


def _header(resolved: Resolved, events: Sequence[str], totals: Sequence[int]) -> str:
    """An event's name must be a word that starts with a letter."""
    words: dict[str, str] = {}
    for event in events:
        word = re.sub(r"^(?![A-Za-z])", "e", re.sub(r"[^A-Za-z0-9]+", "_", event).strip("_"))
        while word in words:
            word += "_"
        words[word] = event
    lines = [
        *("# callgrind format", "version: 1", "creator: symbolizer"),
        f"cmd: {resolved.profile.path}",
        "positions: line",
        *(f"event: {word} : {event}" for word, event in words.items()),
        f"events: {' '.join(words)}",
        f"summary: {' '.join(map(str, totals or [0]))}",
    ]
    return "".join(f"{printable(line)}\n" for line in lines)


def _define(stream: IO[bytes], functions: Sequence[tuple[str | None, str, str]]) -> list[Strings]:
    """Give each object, file and function a number, and return each function's three."""
    known: tuple[dict[object, int], ...] = {}, {}, {}
    numbers = []
    for function in functions:
        lines = []
        for kind, seen, name in zip(("ob", "fl", "fn"), known, function, strict=True):
            key = function if kind == "fn" else name
            spelled = "" if key in seen else f" {printable(name or '').strip() or _UNKNOWN}"
            numbers.append(seen.setdefault(key, len(seen) + 1))
            lines.append(f"{kind}=({numbers[-1]}){spelled}\n")
        stream.write("".join(lines).encode())
    return [text.numbers(column) for column in np.array(numbers, int).reshape(-1, 3).T]


def _costs(
    paths: CallTree, function: U32, line: U32, references: Sequence[Strings], gap: bytes
) -> Iterator[Strings]:
    """The own cost of each place, and then the cost of each call from one."""

    def naming(keys: Sequence[bytes], functions: Indexes) -> Iterator[Strings | bytes]:
        for key, numbers in zip(keys, references, strict=True):
            yield from (key + b"=(", numbers.take(functions), b")\n")

    tree = paths.tree
    own = tree.leading(paths.ends, paths.weights, len(function))
    costly = np.flatnonzero(own)
    for chunk in text.chunks(len(costly)):
        place = costly[chunk]
        yield text.paste(
            *naming((b"ob", b"fl", b"fn"), function[place]),
            *(text.numbers(line[place]), gap, text.numbers(own[place]), b"\n"),
        )
    nodes = np.flatnonzero(tree.parent[1:]) + 1
    caller, callee = tree.site[tree.parent[nodes]], function[tree.site[nodes]]
    firsts, call = distinct_rows(caller, callee)
    totals = paths.totals()[nodes]
    calls = add_up(call, totals, len(firsts))
    # Readers add up the calls into a function, so a sample must be charged to only one of them.
    functions = StackTree(tree.parent, tree.at_leaves(function))
    is_recursive = functions.has_caller(functions.site, len(references[0]))
    costs = add_up(call, totals * ~is_recursive[nodes], len(firsts))
    for chunk in text.chunks(len(firsts)):
        site = caller[firsts[chunk]]
        yield text.paste(
            *naming((b"ob", b"fl", b"fn"), function[site]),
            *naming((b"cob", b"cfi", b"cfn"), callee[firsts[chunk]]),
            *(b"calls=", text.numbers(calls[chunk]), b" 0\n"),
            *(text.numbers(line[site]), gap, text.numbers(costs[chunk]), b"\n"),
        )
