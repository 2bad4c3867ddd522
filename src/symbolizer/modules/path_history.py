"""What this host's file system says of the file at a recorded path."""

import os
from pathlib import Path
from typing import NamedTuple

from symbolizer.model.changes import DELETED, RecordedFile
from symbolizer.model.profile import System


class PathHistory(NamedTuple):
    is_original: bool = False
    """It has the recorded inode, and was not written since."""
    is_stand_in: bool = False
    """It already lay there when the recording ended, but another file was mapped."""
    change: str | None = None
    """Why it need not be the file that ran."""

    @classmethod
    def of(cls, path: Path, recorded: RecordedFile, system: System) -> "PathHistory":
        if recorded.path.endswith(DELETED):
            return cls(change="the file that ran was deleted")
        try:
            status = path.stat()
        except (OSError, ValueError):
            return cls()
        if system.recorded_at is None:
            return cls()
        here = os.major(status.st_dev), os.minor(status.st_dev), status.st_ino
        # overlayfs and btrfs tell stat of another device than they tell perf.
        same_inode = recorded.inode[2:] == here[2:]
        same_disk = recorded.inode[:2] == here[:2] and system.hostname == os.uname().nodename
        # Package managers and `mv` keep a file's old modification time, but not its inode.
        changed_at = status.st_mtime if same_inode else max(status.st_mtime, status.st_ctime)
        if changed_at > system.recorded_at:
            return cls(change="it changed after the recording")
        if same_disk and not same_inode:
            return cls(is_stand_in=True, change="another file was mapped under its name")
        return cls(is_original=same_inode)
