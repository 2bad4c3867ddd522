"""Functions of one name in one binary, such as the static functions of two source files."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from symbolizer.analysis.labels import Frames, base_name
from symbolizer.analysis.module_names import JIT_FILE
from symbolizer.analysis.places import Place, match_places
from symbolizer.columns.arrays import LAST, U32, U64
from symbolizer.columns.ids import groups
from symbolizer.columns.numbering import Numbering
from symbolizer.columns.strings import Strings, distinct_rows
from symbolizer.model.locations import LocationColumns
from symbolizer.model.script_names import script_names_in

_KERNEL_HALF = 1 << 63


def namesakes_apart(locations: LocationColumns) -> Frames:
    """With labels such as `work [parse.c]` or, where source files do not tell, `work [0x1139]`."""
    frames, suffixes = Frames.of(locations), Numbering([""])
    suffix = namesake_suffixes(frames, locations, suffixes)
    if not len(rows := np.flatnonzero(suffix)):
        return frames
    firsts, kind = distinct_rows(frames.label[rows], suffix[rows])
    labels, label = Numbering(frames.labels), frames.label.copy()
    longer = (frames.labels[label[row]] + suffixes[suffix[row]] for row in rows[firsts].tolist())
    label[rows] = labels.numbers(longer)[kind]
    return replace(frames, label=label, labels=labels.items)


def namesake_suffixes(frames: Frames, locations: LocationColumns, suffixes: Numbering[str]) -> U32:
    """For each frame, the number of what its label lacks. Number 0 is for no suffix."""
    suffix = _script_suffixes(frames.raw_names, suffixes)[frames.raw_name]
    if locations.names.starts is None:
        return suffix
    build, start = _builds_and_starts(locations, frames)
    if not len(placed := np.flatnonzero(start != LAST)):
        return suffix
    symbols = placed[distinct_rows(frames.raw_name[placed], build[placed], start[placed])[0]]
    _, name = distinct_rows(frames.raw_name[symbols], build[symbols])
    if not len(shared := symbols[np.bincount(name)[name] > 1]):
        return suffix

    rows = np.flatnonzero(np.isin(frames.raw_name, frames.raw_name[shared]))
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
