"""The running Linux kernel, which may be used only for recordings that it made."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from symbolizer.elf import build_id_in_notes, object_of_bytes
from symbolizer.errors import FileError
from symbolizer.model.changes import RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.profile import System
from symbolizer.model.status import Trust

KALLSYMS = Path("/proc/kallsyms")


def kernel_build_id() -> bytes | None:
    with suppress(OSError):
        order = "<" if sys.byteorder == "little" else ">"
        return build_id_in_notes(Path("/sys/kernel/notes").read_bytes(), order, 4)
    return None


def kernel_trust(kernel: RecordedFile, system: System) -> Trust | None:
    """Why the running kernel is taken for the recorded one; None if it is not.

    Pipe and `-z` recordings have no build-ids. For those, the host's name, release and machine
    must all agree, and the caller checks that the kernel lies at the recorded address.
    """
    if kernel.build_id:
        return Trust.BUILD_ID if kernel_build_id() in kernel.possible_ids else None
    host = os.uname()
    here = host.nodename, host.release, host.machine
    return Trust.ASSUMED if (system.hostname, system.release, system.machine) == here else None


def own_vdso() -> tuple[ObjectFile, bytes] | None:
    """The vdso that this process has, and its bytes."""
    with suppress(OSError, FileError):
        maps = Path("/proc/self/maps").read_bytes()
        if found := re.search(rb"^(\w+)-(\w+) .* \[vdso\]$", maps, re.MULTILINE):
            start, end = int(found[1], 16), int(found[2], 16)
            with Path("/proc/self/mem").open("rb", buffering=0) as memory:
                image = os.pread(memory.fileno(), end - start, start)
            return object_of_bytes("[vdso]", image), image
    return None
