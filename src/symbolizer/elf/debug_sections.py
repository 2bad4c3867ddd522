"""A file's DWARF sections, made ready to decode."""

import numpy as np

from symbolizer.columns.arrays import U8
from symbolizer.elf import constants as c
from symbolizer.elf.headers import ElfHeaders, SectionHeader
from symbolizer.elf.relocations import linked
from symbolizer.errors import FileError
from symbolizer.model.object_file import Linking
from symbolizer.threads import cores

LARGEST_DWARF = 3 << 30
_NAMES = (
    *("info", "abbrev", "str", "line_str", "str_offsets"),
    *("addr", "line", "ranges", "rnglists", "aranges"),
)
_SPLIT_NAMES = ("info", "abbrev", "str", "str_offsets", "rnglists")
_WORTH_A_THREAD = 1 << 20


def named(file: ElfHeaders, name: str) -> list[SectionHeader]:
    """The sections that are named `.debug_NAME` or `.zdebug_NAME`, but for grouped type units."""
    names = f".debug_{name}", f".zdebug_{name}"
    return [
        s
        for s in file.sections
        if s.name in names
        and s.size
        and s.type != c.SHT_NOBITS
        and not s.flags & c.SH_FLAGS.SHF_GROUP
    ]


def read(file: ElfHeaders) -> dict[str, U8]:
    """Those of a binary, a debug file or dwz's shared file."""
    chosen = {name: found[0] for name in _NAMES if (found := named(file, name))}
    contents = _contents(file, list(chosen.values()))
    if file.linking is Linking.UNLINKED:
        contents = [linked(file, *pair) for pair in zip(chosen.values(), contents, strict=True)]
    return dict(zip(chosen, contents, strict=True))


def read_split(file: ElfHeaders) -> dict[str, U8]:
    """Those of a `.dwo` or `.dwp` file."""
    chosen = {name: found for name in _SPLIT_NAMES if (found := named(file, f"{name}.dwo"))}
    parts = iter(_contents(file, [section for found in chosen.values() for section in found]))
    # gcc gives each type unit a `.debug_info.dwo` section of its own.
    return {
        name: next(parts) if len(found) == 1 else np.concatenate([next(parts) for _ in found])
        for name, found in chosen.items()
    }


def _contents(file: ElfHeaders, sections: list[SectionHeader]) -> list[U8]:
    if sum(map(file.expanded_size, sections)) > LARGEST_DWARF:
        raise FileError(file.path, "the debug information is larger than the limit of 3 GiB")
    if cores() == 1 or sum(section.size for section in sections) < _WORTH_A_THREAD:
        return list(map(file.content_of, sections))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(file.content_of, sections))
