"""The running Linux kernel, which may be used only for recordings that it made."""

import os
import re
import sys
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

from symbolizer.errors import skipping
from symbolizer.model.changes import RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.profile import System
from symbolizer.model.status import Trust
from symbolizer.objects import object_of_bytes
from symbolizer.objects.elf import build_id_in_notes

KALLSYMS = Path("/proc/kallsyms")
MODULES = Path("/proc/modules")
MODULE_FOLDERS = Path("/sys/module")
_NOTES = Path("/sys/kernel/notes")


class LoadedModule(NamedTuple):
    name: str
    size: str
    address: str
    inode: int | None
    """That of its folder in sysfs, which is new each time that it is loaded."""


def loaded_modules() -> frozenset[LoadedModule]:
    """Not those that are being loaded, whose symbols include code that is about to be freed."""
    inodes, lines = {}, []
    with skipping(MODULES):
        lines = list(map(str.split, MODULES.read_text("latin-1").splitlines()))
    with skipping(MODULE_FOLDERS), os.scandir(MODULE_FOLDERS) as folders:
        inodes = {folder.name: folder.inode() for folder in folders}
    return frozenset(
        LoadedModule(name, size, address, inodes.get(name))
        for name, size, _, _, state, address, *_ in lines
        if state == "Live"
    )


def kernel_build_id() -> bytes | None:
    with skipping(_NOTES):
        order = "<" if sys.byteorder == "little" else ">"
        return build_id_in_notes(_NOTES.read_bytes(), order, 4)
    return None


def kernel_trust(kernel: RecordedFile, system: System) -> Trust | None:
    """Why the running kernel is taken for the recorded one; None if it is not.

    Pipe and `-z` recordings have no build-ids. For those, the host's name, release and machine
    must all agree, it must have run since then, and the caller checks that the kernel lies at the
    recorded address.
    """
    if system.is_running:
        return Trust.BUILD_ID
    if kernel.build_id:
        return Trust.BUILD_ID if kernel_build_id() in kernel.possible_ids else None
    host = os.uname()
    here = host.nodename, host.release, host.machine
    if (system.hostname, system.release, system.machine) != here or sys.platform != "linux":
        return None
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return Trust.ORIGINAL if booted_at <= (system.recorded_at or booted_at) else None


def own_vdso() -> tuple[ObjectFile, bytes] | None:
    """The vdso that this process has, and its bytes."""
    with skipping("[vdso]"):
        if image := _own_vdso_image():
            return object_of_bytes("[vdso]", image), image
    return None


@cache
def _own_vdso_image() -> bytes | None:
    maps = Path("/proc/self/maps").read_bytes()
    if not (found := re.search(rb"^(\w+)-(\w+) .* \[vdso\]$", maps, re.MULTILINE)):
        return None
    start, end = int(found[1], 16), int(found[2], 16)
    with Path("/proc/self/mem").open("rb", buffering=0) as memory:
        return os.pread(memory.fileno(), end - start, start)
