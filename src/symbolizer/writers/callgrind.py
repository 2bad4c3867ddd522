"""The callgrind format, for KCachegrind and `callgrind_annotate`."""

import re
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import IO

import numpy as np

from symbolizer.analysis.namesakes import namesakes_apart
from symbolizer.analysis.paths import CallTree, from_threads
from symbolizer.analysis.selection import Weight, each_event, event_names, weight_for
from symbolizer.columns import text
from symbolizer.columns.arrays import U32, Indexes
from symbolizer.columns.ids import add_up
from symbolizer.columns.stack_tree import StackTree
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.model.printable import printable
from symbolizer.model.resolved import Resolved

_UNKNOWN = "???"


def write(resolved: Resolved, stream: IO[bytes], chosen: Weight | None) -> None:
    profile, frames = resolved.profile, namesakes_apart(resolved.locations)
    # A place is a line of a function. Threads are functions too, so that every root has a caller.
    places, by_location = frames.group(frames.label, frames.module, frames.file, frames.line)
    label, module, file = frames.label[places], frames.module[places], frames.file[places]
    firsts, function = distinct_rows(label, module, file)
    named = [
        (frames.modules[module[row]], frames.files[file[row]], frames.labels[label[row]])
        for row in firsts.tolist()
    ]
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

    events = event_names(resolved) or ["samples"]
    stream.write(_header(resolved, events, [int(paths.weights.sum()) for paths in trees]).encode())
    references = _define(stream, list(compress(named, is_used)))
    for column, paths in enumerate(trees):
        other_events = b" 0" * column
        for part in _costs(paths, function, line, references, other_events):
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
        "# callgrind format",
        "version: 1",
        "creator: symbolizer",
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
    paths: CallTree, function: U32, line: U32, references: Sequence[Strings], other_events: bytes
) -> Iterator[Strings]:
    """The own cost of each place, and then the cost of each call from one."""

    def naming(template: bytes, functions: Indexes) -> Strings:
        return text.fill(template, *(numbers.take(functions) for numbers in references))

    def charge(places: Indexes, call: Strings | bytes, costs: Indexes) -> Strings:
        owner = naming(b"ob=({})\nfl=({})\nfn=({})\n", function[places])
        lines = text.numbers(line[places])
        return text.paste(owner, call, lines, other_events + b" ", text.numbers(costs), b"\n")

    tree = paths.tree
    own = tree.leading(paths.ends, paths.weights, len(function))
    costly = np.flatnonzero(own)
    for chunk in text.chunks(len(costly)):
        yield charge(costly[chunk], b"", own[costly[chunk]])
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
        target = naming(b"cob=({})\ncfi=({})\ncfn=({})\n", callee[firsts[chunk]])
        call_lines = text.fill(b"{}calls={} 0\n", target, text.numbers(calls[chunk]))
        yield charge(caller[firsts[chunk]], call_lines, costs[chunk])
