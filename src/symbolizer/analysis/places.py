"""Which functions of one name are the same one in different recordings."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from symbolizer.analysis.module_names import matching
from symbolizer.columns.strings import Strings
from symbolizer.model.resolved import Resolved
from symbolizer.model.script_names import ScriptName, script_names_in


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

    def common_places(self) -> dict[tuple[str, Place], Place]:
        """For each function and place that is not the first of its set, that first."""
        return {
            (function, place): first
            for function, recordings in self._recordings.items()
            if len(recordings) > 1
            for _, (first, *others) in match_places(recordings)
            for place in others
        }


def with_script_places(resolved: Resolved, places: dict[tuple[str, Place], Place]) -> Resolved:
    """It changes raw names only. Each frame keeps its own file and line."""
    if not places:
        return resolved
    names = resolved.locations.names
    raw_names = names.raw_names.decoded()
    for row, name in script_names_in(names.raw_names).items():
        if place := places.get((name.function, Place.of_script(name))):
            position = "".join(f":{number}" for number in (place.line, place.column) if number)
            raw_names[row] = f"{name.head}{place.file}{position}"
    names = replace(names, raw_names=Strings.of(raw_names))
    return replace(resolved, locations=replace(resolved.locations, names=names))
