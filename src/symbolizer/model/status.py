"""Why an address has a name or lacks one, and why a file is believed."""

from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    UNMAPPED = "unmapped"
    """No mapping held the address at that time."""
    MISSING_FILE = "missing-file"
    """No candidate file was found."""
    WRONG_BUILD = "wrong-build"
    """Candidates were found, and all were refused."""
    NO_SYMBOLS = "no-symbols"
    """The right file has no name for this address."""
    NO_JIT_MAP = "no-jit-map"
    """Generated code that no JIT map covers."""
    NO_KERNEL_SYMBOLS = "no-kernel-symbols"
    """No kallsyms or vmlinux of that kernel."""
    BAD_FILE = "bad-file"
    """The file could not be read."""


STATUSES = tuple(Status)
"""A column of statuses holds positions in this tuple."""


class Trust(StrEnum):
    BUILD_ID = "build-id"
    """The file's build-id is the recorded one."""
    CALL_SITES = "call-sites"
    """No id was recorded, but the recorded return addresses follow calls in this file."""
    INSTRUCTIONS = "instructions"
    """No id was recorded, but each sampled address is the start of an instruction in this file."""
    ASSUMED = "assumed"
    """Only the name and the segment geometry agree."""
