"""perf's build-id cache, as in `~/.debug` and in what `perf archive` packs."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Self

from symbolizer.files import is_regular
from symbolizer.model.changes import KERNEL_PATH
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.sources.protocol import Artifact, Priority, Source, build_id_link

_FILE_NAMES = {
    "executable": ("elf",),
    "debuginfo": ("debug", "elf"),
    "kallsyms": ("kallsyms",),
    "vdso": ("vdso",),
}
_HEX_ID = re.compile(r"([0-9a-f]{2}){4,64}")


class PerfCache(Source):
    priority = Priority.MACHINE

    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    def of_user(cls) -> Self:
        own = os.path.expanduser("~/.debug")  # noqa: PTH111 (pathlib raises without a home)
        return cls(Path(os.environ.get("PERF_BUILDID_DIR") or own))

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterable[Path]:
        entry = f"{self.root}/{build_id_link(build_id)}"
        if os.path.isdir(entry):  # noqa: PTH112 (never raises)
            paths = [f"{entry}/{name}" for name in _FILE_NAMES[artifact]]
        else:  # Before perf 4.8, the entry was the file itself.
            paths = [entry]
        return [Path(path) for path in paths if is_regular(path)]

    def misses(self, build_ids: Sequence[bytes]) -> Iterable[Attempt]:
        if build_ids:
            yield Attempt(str(self.root), "not in perf's build-id cache", Reason.LACKS_BUILD_ID)


def cached_kallsyms_id(path: PurePosixPath | Path) -> bytes | None:
    """The kernel's build-id, if this is where perf's build-id cache keeps its kallsyms."""
    if path.name == "kallsyms":
        name = path.parent.name
    else:  # before perf 4.8
        name = path.name if path.parent.name == KERNEL_PATH else ""
    return bytes.fromhex(name) if _HEX_ID.fullmatch(name) else None
