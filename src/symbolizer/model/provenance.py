"""Where files were sought, and which ones gave names."""

from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from symbolizer.model.status import Trust


class Reason(StrEnum):
    """What came of looking in one place. Code decides by this, and never by the sentence."""

    ACCEPTED = "accepted"
    ASSUMED = "assumed"
    UNVERIFIED = "unverified"
    """Too little speaks for it, so it needs `assume`."""
    WITHHELD = "withheld"
    """Nothing proves it, as `strict` demands."""

    OTHER_BUILD = "other-build"
    """Its build-id is not the recorded one."""
    CONTRADICTED = "contradicted"
    """Its code, layout, processor or system speaks against it."""
    UNPROVEN = "unproven"
    """It is refused though nothing speaks against its code, so `--map` can insist on it."""
    AMBIGUOUS = "ambiguous"
    """Another build fits as well, so only `--map` can decide."""

    NO_SUCH_FILE = "no-such-file"
    LACKS_BUILD_ID = "lacks-build-id"
    """A folder or cache has no file of the recorded build-id."""
    NOT_THERE = "not-there"
    """Any other ordinary miss, such as that of a server or of a file without DWARF."""
    NOT_RECORDED_SYSTEM = "not-recorded-system"
    """It belongs to the running system, which is not shown to be the recorded one."""
    NOT_SOUGHT = "not-sought"
    """The profile is an export, which keeps the names as they were."""
    FAILED = "failed"
    """Something went wrong, as with a damaged file or a server that does not answer."""

    # Why a JIT's or translator's log leaves code unnamed.
    FREED_CODE = "freed-code"
    NO_GUEST = "no-guest"
    REUSED_ADDRESSES = "reused-addresses"
    SAMPLES_ONLY = "samples-only"
    NO_TRACES = "no-traces"


REFUSALS = (Reason.OTHER_BUILD, Reason.CONTRADICTED, Reason.UNPROVEN, Reason.AMBIGUOUS)
_SENTENCES = {
    Reason.ACCEPTED: "accepted: {}",
    Reason.ASSUMED: "assumed: {}",
    Reason.UNVERIFIED: "withheld without --assume: {}",
    Reason.WITHHELD: "withheld by --strict: {}",
    Reason.OTHER_BUILD: "refused: {}",
    Reason.CONTRADICTED: "refused: {}",
    Reason.UNPROVEN: "refused: {}",
    Reason.AMBIGUOUS: "refused: {}",
    Reason.NO_SUCH_FILE: "no such file",
    Reason.NOT_SOUGHT: "it keeps the names as they were; name the original to find more",
    Reason.FREED_CODE: "it lacks code that was freed, whose place other methods have taken",
    Reason.NO_GUEST: "its guest addresses lie in no program that --origin has placed",
    Reason.REUSED_ADDRESSES: (
        "it gives some sampled addresses to several pieces of code, and has no times"
    ),
    Reason.SAMPLES_ONLY: "-prof_pcs does not say where a trace leaves its first basic block",
    Reason.NO_TRACES: "it is empty; DynamoRIO writes it only when the process exits normally",
}
"""For the other reasons, the detail is the whole sentence."""


class Attempt(NamedTuple):
    """A place where a file was sought, and what came of it."""

    place: str
    detail: str = ""
    """What the reason's sentence needs, such as the cause of a failure."""
    reason: Reason = Reason.FAILED

    @property
    def outcome(self) -> str:
        return _SENTENCES.get(self.reason, "{}").format(self.detail)

    def __str__(self) -> str:
        return f"{self.place}: {self.outcome}"


class UsedFile(NamedTuple):
    """A file that names came from."""

    role: str
    """`binary`, `debug`, `jit`, `translation`, `kallsyms` or `vdso`."""
    path: Path | str
    """Text for the thousands of files of `perf inject --jit`, as a `Path` is slow to make."""
    sought_as: str
    """The path that `SearchOrder.by_path` is asked for to find it."""
    content: bytes | None = None
    """Its bytes, where `path` cannot be read again, as with the running kernel's files."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Only an archive needs the content, and that is made where the recording is named."""
        return UsedFile, (self.role, self.path, self.sought_as)


class Origin(IntEnum):
    """How a file came to be a candidate. Of two that are equally likely, the higher is taken."""

    HOST = 0
    """It lies at the recorded path on this machine, and the user said nothing of it."""
    NAMESAKE = 1
    """It has the recorded name, somewhere in a search folder."""
    ROOTED = 2
    """It lies at the recorded path under a search folder or the sysroot."""
    ORIGINAL = 3
    """As `HOST`, but with the recorded inode, and unchanged."""
    PASSED = 4
    """It has the recorded name, and is itself a search path."""
    ARCHIVED = 5
    """An archive of this recording pairs it with the module."""
    BY_HAND = 6
    """`--map` pairs it with the module."""


class Candidate(NamedTuple):
    """A path that may have the file that ran. It is unchecked, and need not exist."""

    path: Path
    origin: Origin
    needs_proof: bool = False
    """Its name and geometry are not enough."""
    archived_trust: Trust | None = None
    """Its trust where the archive that holds it was made."""
