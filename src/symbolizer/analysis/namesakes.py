"""Functions of one name in one binary, such as the static functions of two source files."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from symbolizer.analysis.labels import Frames, base_name
from symbolizer.analysis.module_names import JIT_FILE
from symbolizer.analysis.places import Place, match_places
from symbolizer.columns.arrays import LAST, NONE, U32, U64
from symbolizer.columns.ids import groups
from symbolizer.columns.numbering import Numbering
from symbolizer.columns.strings import distinct_rows
from symbolizer.model.locations import LocationColumns
from symbolizer.model.script_names import script_names_in

_KERNEL_HALF = 1 << 63


def namesakes_apart(locations: LocationColumns) -> Frames:
    """With labels such as `work [parse.c]` or, where source files do not tell, `work [0x1139]`."""
    return with_namesakes_apart(Frames.of(locations), locations)


def with_namesakes_apart(frames: Frames, locations: LocationColumns) -> Frames:
    return _scripts_apart(_symbols_apart(frames, locations))


def _scripts_apart(frames: Frames) -> Frames:
    """By the file and line in their raw names, as in `run [a.js]` or `(anonymous) [a.js:7]`."""
    rows_by_place = defaultdict[str, defaultdict[Place, list[int]]](lambda: defaultdict(list))
    for row, name in script_names_in(frames.raw_names).items():
        rows_by_place[name.function][Place.of_script(name)].append(row)
    shared = {function: rows for function, rows in rows_by_place.items() if len(rows) > 1}
    if not shared:
        return frames
    labels, by_raw_name = Numbering(frames.labels), np.full(len(frames.raw_names) + 1, NONE)
    for function, rows in shared.items():
        for tag, places in match_places([rows]):
            label = labels.number(f"{function} [{tag}]" if tag else function)
            by_raw_name[[row for place in places for row in rows[place]]] = label
    tagged = by_raw_name[frames.raw_name].astype(np.uint32)
    return replace(
        frames, label=np.where(tagged == NONE, frames.label, tagged), labels=labels.items
    )


def _symbols_apart(frames: Frames, locations: LocationColumns) -> Frames:
    build, start = _builds_and_starts(locations, frames)
    placed = np.flatnonzero(start != LAST)
    symbols = placed[distinct_rows(frames.raw_name[placed], build[placed], start[placed])[0]]
    _, name = distinct_rows(frames.raw_name[symbols], build[symbols])
    shared = symbols[np.bincount(name)[name] > 1]
    if not len(shared):
        return frames

    rows = np.flatnonzero(np.isin(frames.raw_name, frames.raw_name[shared]))
    labels, label = Numbering(frames.labels), frames.label.copy()
    for _, among in groups(distinct_rows(frames.raw_name[rows], frames.module[rows])[1]):
        own = rows[among]
        firsts, kind = distinct_rows(build[own], start[own], frames.file[own])
        places = [
            (build.item(row), start.item(row), base_name(frames.files[frames.file[row]]))
            for row in own[firsts].tolist()
        ]
        function = frames.labels[frames.label[own[0]]]
        label[own] = labels.numbers(function + suffix for suffix in _suffixes(places))[kind]
    return replace(frames, label=label, labels=labels.items)


def frames_to_search(locations: LocationColumns, name: str) -> Frames:
    """A plain name means all the namesakes, and a label with a suffix means one of them."""
    return namesakes_apart(locations) if name.endswith("]") else Frames.of(locations)


def _builds_and_starts(locations: LocationColumns, frames: Frames) -> tuple[U32, U64]:
    """For each frame, a number for its binary, and its function's link-time address or `LAST`.

    It is `LAST` too where one function could have several: a JIT compiles it again, a merge may
    hold several builds without ids, and the kernel moves with each boot.
    """
    parts, starts = locations.parts, locations.names.all_starts
    is_fixed = np.array(
        [
            not JIT_FILE.search(part.module or "")
            and (locations.is_of_one_run or part.build_id is not None)
            for part in parts
        ],
        bool,
    )[locations.part]
    if not locations.is_of_one_run:
        is_fixed &= starts < _KERNEL_HALF
    start = np.repeat(np.where(is_fixed, starts, np.uint64(LAST)), frames.by_location.lengths)
    start[frames.inlined | ~frames.named] = LAST
    builds = Numbering[object]().numbers((part.module, part.build_id) for part in parts)
    return builds[frames.part], start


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
