"""A batch's outputs: where each goes, when it is out of date, and when it must not be replaced.

An output may be the only copy of its names, so a rerun that would lose some keeps it.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from symbolizer.analysis.module_names import is_jit_file
from symbolizer.cache.folder import Subfolder
from symbolizer.columns.ids import add_up
from symbolizer.columns.strings import distinct_rows
from symbolizer.errors import FileError, UsageError, blame
from symbolizer.files import is_regular, open_regular
from symbolizer.formats.folders import candidates, is_collection, may_be_recording
from symbolizer.formats.receipts import FOLDER, NamedFrames, Naming, Receipt, digest, stamp
from symbolizer.model.resolved import ModuleRecord, Resolved
from symbolizer.model.status import STATUSES, Status, Trust
from symbolizer.modules.policy import is_withheld
from symbolizer.settings import Settings
from symbolizer.sources.folder import walk
from symbolizer.sources.machine import PerfCache
from symbolizer.sources.packed.formats import is_packed_folder
from symbolizer.writers import Format

_LONGEST_STEM = 200
_RECEIPT = re.compile(rf"/{re.escape(FOLDER)}/[^/]+\Z")
_LINES = "lines in "


class Output(NamedTuple):
    path: Path
    format: Format
    folder: Path
    """The one that has its receipt."""
    name: str
    """Within `folder`."""


class Task(NamedTuple):
    path: Path
    source: Path
    """`path`, for a worker that has another working folder."""
    is_expected: bool
    """It was given, or is named like a recording, so it is a failure if it is none."""
    output: Output | None = None


def plan(
    paths: Sequence[Path], folder: Path | None, writer: Format, merged: Path | None
) -> list[Task]:
    """Outputs mirror the profiles' paths below the folder that holds them all."""
    real_folder = cache(os.path.realpath)

    def absolute(path: Path) -> Path:
        return Path(real_folder(path.parent), path.name) if path.name != ".." else path.resolve()

    own = {os.path.realpath(path) for path in (folder, merged) if path}
    found = candidates(paths, own)
    if folder is None:
        return [Task(path, absolute(path), expected) for path, expected in found.values()]
    bases = [absolute(path if is_collection(path) else path.parent) for path in paths]
    common = os.path.commonpath(bases) if bases else ""
    taken = {os.path.relpath(real, folder).casefold() for real in (*found, *own)}
    tasks = []
    for real, (path, is_expected) in found.items():
        relative = Path(os.path.relpath(absolute(path), common))
        stem = relative.parent / os.fsdecode(os.fsencode(relative.name)[:_LONGEST_STEM])
        name = f"{stem}{writer.suffix}"
        for attempt in count():
            earlier = Receipt.load(folder, name)
            is_anothers = name.casefold() in taken or (earlier and earlier.source != real)
            if not is_anothers and _may_replace(folder, name):
                break
            name = f"{stem}-{digest(real)[:12]}{attempt or ''}{writer.suffix}"
        taken.add(name.casefold())
        output = Output(folder / name, writer, folder, name)
        tasks.append(Task(path, absolute(path), is_expected, output))
    return tasks


def plan_merge(path: Path, writer: Format, given: Sequence[Path]) -> Output:
    """What is wrong with it is told before the work, and not after."""
    real = Path(os.path.realpath(path))
    if str(real) in map(os.path.realpath, given):
        raise UsageError(f"{path} is itself to be read; choose another name for the merged file")
    if os.path.isdir(path):  # noqa: PTH112 (pathlib raises where it may not look)
        raise FileError(path, "Is a directory")
    receipt = Receipt.of_output(real)
    if (receipt and not receipt.is_merge) or not _may_replace(real.parent, real.name):
        raise UsageError(
            f"{path} exists, and is no merge that a batch wrote; remove it, or choose another name"
        )
    with blame(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    return Output(path, writer, real.parent, real.name)


def _may_replace(folder: Path, name: str) -> bool:
    """Whether nothing lies there but what a batch wrote, or what is left of that."""
    path = folder / name
    if not is_regular(path) or not path.stat().st_size or Receipt.of_file(folder, name):
        return True
    if not Receipt.exists(folder, name):
        return False
    # Either the receipt is damaged, or someone has changed the output.
    return not Receipt.load(folder, name) or not may_be_recording(path)


def own_cache(settings: Settings) -> tuple[str, ...]:
    """What the paths in our own cache start with. Its folder may hold a user's files too."""
    roots = settings.cache_folder.absolute(), os.path.realpath(settings.cache_folder)
    return tuple(f"{root}/{name}/" for root in roots for name in Subfolder)


def survey(settings: Settings, folder: Path, merged: Path | None) -> str:
    """A digest of the files that the settings lead to, and of the installed debug files."""
    roots = [*settings.search, settings.kallsyms, settings.vmlinux]
    roots += [path for _, path in (*settings.maps, *settings.jit_maps, *settings.translations)]
    roots += [path for path, _ in settings.origins]
    roots += [root / "usr/lib/debug" for root in (Path("/"), settings.sysroot) if root]
    if (sysroot := settings.sysroot) and (is_regular(sysroot) or is_packed_folder(sysroot)):
        roots.append(sysroot)
    roots.append(PerfCache.of_user().root / ".build-id")
    own = {os.path.realpath(path) for path in (folder, merged, *own_cache(settings)) if path}

    def files(root: Path) -> Iterable[str]:
        if not os.path.isdir(root):  # noqa: PTH112 (pathlib raises where it may not look)
            return [str(root)]
        found = walk(os.path.realpath(root), own)
        return (path for path in found if path not in own and not _RECEIPT.search(path))

    stamps = [stamp(files(root)) for root in roots if root]
    pairings = settings.maps, settings.jit_maps, settings.translations, settings.origins
    return digest(stamps, settings.sysroot, pairings, bool(settings.sources))


def naming_of(resolved: Resolved, recording: Path) -> Naming:
    """How many frames of each recorded file have names and lines, and on what trust."""
    locations, location = resolved.locations, resolved.site_location
    chains = locations.names.chains
    has_line = chains.keeping(locations.names.line[chains.items] > 0).lengths[location] > 0
    has_name = locations.status[location] == STATUSES.index(Status.OK)
    module = np.array([region.module for region in resolved.regions])[resolved.site_region]
    firsts, group = distinct_rows(module, locations.part[location], has_name, has_line)
    sums = add_up(group, resolved.profile.site_frames, len(firsts))

    totals, named = Counter[str](), Counter[tuple[str, str, str]]()
    for site, frames in zip(firsts.tolist(), sums.tolist(), strict=True):
        file = _title(resolved.modules[module[site]])
        trust = locations.parts[locations.part[location[site]]].trust or ""
        totals[file] += frames
        if has_name[site]:
            named["names in ", file, trust] += frames
        if has_line[site]:
            named[_LINES, file, trust] += frames
    return Naming(
        content=_content_digest(recording),
        named=[
            NamedFrames(what + file, trust, frames, totals[file])
            for (what, file, trust), frames in named.items()
        ],
    )


def lost_names(earlier: Receipt, now: Receipt, settings: Settings, *, lines: bool) -> list[str]:
    """What an output's recordings had proven and now lack, as in `names in /bin/app`."""
    if not earlier.namings:  # The first receipts tell only the share of all frames.
        is_worse = now.samples == earlier.samples and now.named_share < earlier.named_share
        return ["names"] if is_worse else []
    by_content = {naming.content: naming for naming in now.namings.values() if naming.content}
    return [
        loss
        for before in earlier.namings.values()
        if before.content in by_content
        for loss in _lost(before, by_content[before.content], settings, lines=lines)
    ]


def _lost(before: Naming, now: Naming, settings: Settings, *, lines: bool) -> list[str]:
    proven, named = Counter[str](), Counter[str]()
    for one in before.named:
        is_proven = one.trust and one.trust != Trust.ASSUMED
        is_wanted = lines or not one.subject.startswith(_LINES)
        if is_proven and is_wanted and not is_withheld(Trust(one.trust), settings):
            proven[one.subject] += one.frames
    for one in now.named:
        named[one.subject] += one.frames
    old_totals, totals = ({one.subject: one.total for one in side.named} for side in (before, now))
    # Stacks that unwind differently move the count or the share. Lost names lower both.
    return [
        subject
        for subject, frames in proven.items()
        if named[subject] < frames
        and named[subject] * old_totals[subject] < frames * totals.get(subject, 1)
    ]


def why_kept(losses: list[str]) -> str:
    more = f" and {len(losses) - 1:,} more" if losses[1:] else ""
    return f"it is kept, as it has {losses[0]}{more} that are missing now; --force replaces it"


def _title(module: ModuleRecord) -> str:
    path = module.recorded.path
    if is_jit_file(path):  # `perf inject` makes thousands
        return "generated code"
    return path or (module.recorded.build_id or b"").hex()


def _content_digest(recording: Path) -> str:
    """Empty for a pipe, which cannot be read again."""
    path = recording / "data" if recording.is_dir() else recording
    if not is_regular(path):
        return ""
    with open_regular(path) as stream, blame(path):
        return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()
