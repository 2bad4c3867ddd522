"""Why an address has a name or lacks one, and why a file is believed."""

from enum import StrEnum


class Status(StrEnum):
    """Whether an address has a name, or why not. It compares equal to its string."""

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
    UNVERIFIED = "unverified"
    """A file was found, but too little speaks for it, so its names are withheld."""


STATUSES = tuple(Status)
"""A column of statuses holds positions in this tuple."""
DISTRUSTED = (STATUSES.index(Status.WRONG_BUILD), STATUSES.index(Status.UNVERIFIED))
"""The positions of those where a file is at hand, from which no other tool should take names."""


class Trust(StrEnum):
    """Why a file is believed to be the one that ran. See docs/trust.md."""

    BUILD_ID = "build-id"
    """The file's build-id is the recorded one."""
    CALL_SITES = "call-sites"
    """No id was recorded, but the recorded return addresses follow calls in this file."""
    INSTRUCTIONS = "instructions"
    """No id was recorded, but each sampled address is the start of an instruction in this file."""
    ORIGINAL = "original"
    """It is the very file that ran: it lies where it ran, and has not changed since."""
    ASSUMED = "assumed"
    """The user said that it is the file that ran, and nothing speaks against that."""


PROVEN = (Trust.BUILD_ID, Trust.CALL_SITES, Trust.INSTRUCTIONS)
"""The trusts that rest on a file's content."""
