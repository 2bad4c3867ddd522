"""What this host's file system says of the file at a recorded path."""

import fcntl
import os
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from symbolizer.model.changes import DELETED, RecordedFile
from symbolizer.model.profile import System

_FS_IOC_GETVERSION = 0x8008_7601
_CLOCK_OFFSET, _CLOCK_DRIFT = 1.0, 1e-3
"""How far perf's clock may lag behind the monotonic one: in seconds, and for each second."""
_CHANGED = "it changed after the recording"


class PathHistory(NamedTuple):
    is_original: bool = False
    """It has the recorded inode, and was not written since."""
    is_stand_in: bool = False
    """It already lay there when the recording ended, but another file was mapped."""
    change: str | None = None
    """Why it need not be the file that ran."""
    is_newer: bool = False
    """Its content was written after the recording, as by a rebuild and not by a reinstall."""

    @classmethod
    def of(
        cls, path: Path, recorded: RecordedFile, system: System, uptime: float = 0
    ) -> "PathHistory":
        """`uptime` is the time of the recording's last sample, in seconds since the boot."""
        if recorded.path.endswith(DELETED):
            return cls(change="the file that ran was deleted")
        try:
            status = path.stat()
        except (OSError, ValueError):
            return cls()
        # overlayfs and btrfs tell stat of another device than they tell perf.
        same_inode = recorded.inode[2:3] == (status.st_ino,)
        same_host = system.hostname == os.uname().nodename
        same_device = recorded.inode[:2] == (os.major(status.st_dev), os.minor(status.st_dev))
        # Package managers and `mv` keep a file's old modification time, but not its inode.
        changed_at = status.st_mtime if same_inode else max(status.st_mtime, status.st_ctime)
        if system.recorded_at is not None:
            if changed_at > system.recorded_at:
                return cls(change=_CHANGED, is_newer=status.st_mtime > system.recorded_at)
            if same_host and same_device and not same_inode:
                return cls(is_stand_in=True, change="another file was mapped under its name")
        if not same_inode:
            return cls()
        # A copy of a recording has a later time, and one in a pipe has none.
        ended_by = _latest_time_of(uptime) if same_host and uptime else None
        if ended_by and status.st_mtime > ended_by:
            return cls(change=_CHANGED, is_newer=True)
        if _is_inode_reused(path, status, recorded):
            return cls(change=_CHANGED)
        return cls(is_original=system.recorded_at is not None or ended_by is not None)


def _latest_time_of(uptime: float) -> float | None:
    """When this boot had been up for so long, if it has. In any earlier boot, it was earlier."""
    ago = time.clock_gettime(time.CLOCK_MONOTONIC) - uptime
    slack = _CLOCK_OFFSET + _CLOCK_DRIFT * uptime
    return time.time() - ago + slack if ago > -slack else None


def _is_inode_reused(path: Path, status: os.stat_result, recorded: RecordedFile) -> bool:
    """ext4 and xfs give a new file the number of a deleted one, but another generation.

    False where that cannot be told: on other systems, and on file systems such as overlayfs.
    """
    if len(recorded.inode) < 4 or sys.platform != "linux" or not stat.S_ISREG(status.st_mode):
        return False
    with suppress(OSError), path.open("rb") as file:
        answer = fcntl.ioctl(file, _FS_IOC_GETVERSION, bytes(8))
        return int.from_bytes(answer[:4], sys.byteorder) != recorded.inode[3]
    return False
