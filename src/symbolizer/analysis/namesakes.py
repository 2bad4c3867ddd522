"""Functions of one name: which differ within a binary, and which are one across recordings."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from symbolizer.analysis.labels import Frames, base_name
from symbolizer.analysis.module_names import is_jit_file, matching
from symbolizer.columns.arrays import LAST, U32, U64, Indexes, Mask
from symbolizer.columns.ids import Numbering, groups, renumber
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.model.locations import LocationColumns
from symbolizer.model.resolved import Resolved
from symbolizer.model.script_names import ScriptName, script_names_in

_KERNEL_HALF = 1 << 63


def namesakes_apart(locations: LocationColumns) -> Frames:
    """With labels such as `work [parse.c]` or, where source files do not tell, `work [0x1139]`."""
    frames, suffixes = Frames(locations), Numbering([""])
    suffix = namesake_suffixes(frames, locations, suffixes)
    if len(rows := np.flatnonzero(suffix)):
        firsts, kind = distinct_rows(frames.label[rows], suffix[rows])
        labels = Numbering(frames.labels)
        longer = (labels[frames.label[row]] + suffixes[suffix[row]] for row in rows[firsts])
        frames.label[rows], frames.labels = labels.numbers(longer)[kind], labels.items
    return frames


def namesake_suffixes(frames: Frames, locations: LocationColumns, suffixes: Numbering[str]) -> U32:
    """For each frame, the number of what its label lacks. Number 0 is for no suffix."""
    suffix = _script_suffixes(frames.raw_names, suffixes)[frames.raw_name]
    if (locations.names.all_starts == LAST).all():
        return suffix
    start = np.repeat(locations.names.all_starts, frames.by_location.lengths)
    start[frames.inlined | ~frames.named] = LAST
    rows = _with_several_starts(np.arange(len(start)), frames, start, frames.module)
    if not len(rows):
        return suffix
    build = np.zeros(len(start), np.uint32)
    build[rows], is_fixed = _builds(locations, frames.part[rows], start[rows])
    start[rows[~is_fixed]] = LAST
    rows = _with_several_starts(rows, frames, start, build)
    for _, among in groups(distinct_rows(frames.raw_name[rows], frames.module[rows])[1]):
        own = rows[among]
        firsts, kind = distinct_rows(build[own], start[own], frames.file[own])
        places = [
            (build.item(row), start.item(row), base_name(frames.files[frames.file[row]]))
            for row in own[firsts].tolist()
        ]
        suffix[own] = suffixes.numbers(_suffixes(places))[kind]
    return suffix


def _script_suffixes(raw_names: Strings, suffixes: Numbering[str]) -> U32:
    """For each name, and one more. They go by file and line, as in `(anonymous) [a.js:7]`."""
    rows_by_place = defaultdict[str, defaultdict[Place, list[int]]](lambda: defaultdict(list))
    for row, name in script_names_in(raw_names).items():
        rows_by_place[name.function][Place.of_script(name)].append(row)
    suffix = np.zeros(len(raw_names) + 1, np.uint32)
    for rows in rows_by_place.values():
        if len(rows) > 1:
            for tag, places in match_places([rows]):
                own = [row for place in places for row in rows[place]]
                suffix[own] = suffixes.number(f" [{tag}]" if tag else "")
    return suffix


def _with_several_starts(rows: Indexes, frames: Frames, start: U64, binary: U32) -> Indexes:
    """Those of these frames whose name has two starts in some binary."""
    placed = rows[start[rows] != LAST]
    symbols = placed[distinct_rows(frames.raw_name[placed], binary[placed], start[placed])[0]]
    _, name = distinct_rows(frames.raw_name[symbols], binary[symbols])
    is_shared = np.zeros(len(frames.raw_names) + 1, bool)
    is_shared[frames.raw_name[symbols[np.bincount(name)[name] > 1]]] = True
    return rows[is_shared[frames.raw_name[rows]]]


def _builds(locations: LocationColumns, part_ids: U32, starts: U64) -> tuple[U32, Mask]:
    """For each of some functions, a number for its binary, and whether it has only that start.

    It may have several if a JIT compiles it again, if a merge holds several builds without ids,
    and in the kernel, which moves with each boot.
    """
    used, places = renumber(part_ids, len(locations.parts))
    parts = [locations.parts[number] for number in used.tolist()]
    is_fixed = np.array(
        [
            not is_jit_file(part.module or "")
            and (locations.is_of_one_run or part.build_id is not None)
            for part in parts
        ],
        bool,
    )[places]
    if not locations.is_of_one_run:
        is_fixed &= starts < _KERNEL_HALF
    builds = Numbering[object]().numbers((part.module, part.build_id) for part in parts)
    return builds[places], is_fixed


def _suffixes(places: list[tuple[int, int, str]]) -> list[str]:
    """For each build, start and source file at which one name was seen.

    An inlined copy, or the function in another build, goes with the namesake of its source file.
    """
    files_by_build: dict[int, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for build, start, file in places:
        if start != LAST:
            files_by_build[build][start].update([file] if file else [])
    by_symbol, telling_files = dict[tuple[int, int], str](), set[str]()
    for build, files_by_start in files_by_build.items():
        if len(files_by_start) == 1:
            continue
        files = {start: min(own) for start, own in files_by_start.items() if len(own) == 1}
        if len(set(files.values())) == len(files_by_start):
            telling_files.update(files.values())
            by_symbol |= {(build, start): file for start, file in files.items()}
        else:
            by_symbol |= {(build, start): hex(start) for start in files_by_start}
    tags = (
        by_symbol.get((build, start), file if file in telling_files else "")
        for build, start, file in places
    )
    return [f" [{tag}]" if tag else "" for tag in tags]


class Place(NamedTuple):
    """What tells a function from its namesakes. What is unknown is empty or 0."""

    file: str = ""
    line: int = 0
    column: int = 0
    link_address: int = 0
    build_id: str = ""

    @classmethod
    def of_script(cls, name: ScriptName) -> Self:
        return cls(name.file, name.line, name.column)

    @property
    def position(self) -> tuple[int, int, int]:
        return self.line, self.column, self.link_address


def match_places(recordings: Collection[Collection[Place]]) -> Iterator[tuple[str, list[Place]]]:
    """The sets of places that are one function, each with a tag that tells it from the others.

    `recordings` has, for each, the places of the functions of one name. They are all one unless a
    recording has two. Then they are matched by the ends of their paths, and within a file by order.
    """
    all_files = [{place.file for place in places} for places in recordings]
    same_files = matching(all_files, key=lambda file: "")
    endings = {file: ending for ending, files in same_files.items() for file in files}
    in_files = defaultdict[str, defaultdict[int, list[Place]]](lambda: defaultdict(list))
    for number, own in enumerate(recordings):
        for place in sorted(own):
            in_files[endings[place.file]][number].append(place)
    for ending, in_file in in_files.items():
        functions = _match_in_file(list(in_file.values()))
        lines = Counter(places[0].line for places in functions)
        for places in functions:
            first, tag = places[0], ending
            if len(functions) > 1 and first.line:
                column = f":{first.column}" if lines[first.line] > 1 else ""
                tag = f"{ending or first.file.rpartition('/')[2]}:{first.line}{column}"
            elif len(functions) > 1:
                tag = hex(first.link_address)
            yield tag, places


def _match_in_file(recordings: Sequence[Sequence[Place]]) -> list[list[Place]]:
    """Those that moved are matched in order if each recording has as many, or else added up."""
    everywhere = sorted({place for places in recordings for place in places})
    if all(len(places) == 1 for places in recordings):
        return [everywhere]
    positions = [{place.position for place in places} for places in recordings]
    builds = {place.build_id for place in everywhere}
    is_one_build = len(builds) == 1 and all(builds)
    unmoved = set.union(*positions) if is_one_build else set.intersection(*positions)
    moved = [[place for place in places if place.position not in unmoved] for places in recordings]
    is_aligned = len(set(map(len, moved))) == 1
    order = {place: number for places in moved for number, place in enumerate(places)}
    functions = defaultdict[object, list[Place]](list)
    for place in everywhere:
        if place.position in unmoved:
            functions[place.position].append(place)
        else:
            functions[order[place] if is_aligned else None].append(place)
    return list(functions.values())


class ScriptMatcher:
    """Gives a script's function one place in all recordings, so that a merge adds it up."""

    def __init__(self) -> None:
        self._recordings = defaultdict[str, set[frozenset[Place]]](set)

    def add(self, resolved: Resolved) -> None:
        places = defaultdict[str, set[Place]](set)
        for name in script_names_in(resolved.locations.names.raw_names).values():
            places[name.function].add(Place.of_script(name))
        for function, own in places.items():
            self._recordings[function].add(frozenset(own))

    def update(self, other: "ScriptMatcher") -> None:
        for function, recordings in other._recordings.items():
            self._recordings[function] |= recordings

    def with_common_places(self, recordings: Sequence[Resolved]) -> Iterator[Resolved]:
        """Each place becomes the first of its set, in raw names only. Frames keep their own."""
        firsts = {
            (function, place): first
            for function, seen in self._recordings.items()
            if len(seen) > 1
            for _, (first, *others) in match_places(seen)
            for place in others
        }
        for one in recordings:
            names = one.locations.names
            if firsts:
                raw_names = names.raw_names.decoded()
                for row, name in script_names_in(names.raw_names).items():
                    if place := firsts.get((name.function, Place.of_script(name))):
                        position = "".join(f":{n}" for n in (place.line, place.column) if n)
                        raw_names[row] = f"{name.head}{place.file}{position}"
                names = replace(names, raw_names=Strings.of(raw_names))
            yield replace(one, locations=replace(one.locations, names=names))
