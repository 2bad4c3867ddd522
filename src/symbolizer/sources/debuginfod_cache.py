"""The cache of elfutils' debuginfod client, which gdb and perf share."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from symbolizer.errors import FileError
from symbolizer.files import atomic_output

_MISS_SECONDS = 600
_LONGEST_ESCAPED_PATH = 117


def cache_folder() -> Path:
    if chosen := os.environ.get("DEBUGINFOD_CACHE_PATH"):
        return Path(chosen).absolute()
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises for a user without one)
    if (old := home / ".debuginfod_client_cache").is_dir():
        return old
    return Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache") / "debuginfod_client"


def source_names(path: str) -> list[str]:
    """What a source file is called there: by today's elfutils, and then by older ones."""
    raw, djb2 = os.fsencode(path), 5381
    for char in memoryview(raw).cast("b"):
        djb2 = (djb2 * 33 + char) % (1 << 32)
    tail = re.sub(rb"[^\w.-]", b"#", raw)[-_LONGEST_ESCAPED_PATH:].decode()
    escaped = path.replace("#", "#_").replace("/", "##")
    return [f"source-{djb2:08x}-{tail}", f"source-{escaped}", f"source{escaped}"]


def remember_miss(target: Path) -> None:
    """An empty file stands for a miss."""
    with suppress(OSError, FileError):
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_output(target):
            pass


def is_recent_miss(target: Path) -> bool:
    seconds = _MISS_SECONDS
    with suppress(OSError, ValueError):
        seconds = int((target.parent.parent / "cache_miss_s").read_text())
    with suppress(OSError):
        status = target.stat()
        return not status.st_size and time.time() - status.st_mtime < seconds
    return False
