"""Times symbolizer and its peer in one run, and keeps the ratio for the closing table."""

import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.tools import ROOT, need

SYMBOLIZER = (sys.executable, "-m", "symbolizer")
LIBJVM = next(
    Path("/usr/lib/jvm").glob("java-17-openjdk-*/lib/server/libjvm.so"), Path("/libjvm.so")
)
_AS_INSTALLED = {"PYTHONDONTWRITEBYTECODE": ""}


def kept(name, make):
    """A large input, made by `make(path)` on first use and kept for later runs."""
    folder = Path(os.environ.get("SYMBOLIZER_BENCH_DATA", ROOT / "build" / "bench"))
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / name).exists():
        make(folder / f"{name}.part")
        (folder / f"{name}.part").rename(folder / name)
    return folder / name


@dataclass
class Process:
    """A whole command to time, with its output thrown away. By default the cache is empty."""

    command: tuple
    stdin: Path | None = None
    cache: Path | None = None
    env: dict = field(default_factory=dict)
    peak_mib: float = 0

    def __call__(self):
        with (
            tempfile.TemporaryDirectory() as scratch,
            Path(self.stdin or os.devnull).open() as stdin,
        ):
            # GNU time, because a child forked from here would count this process's memory.
            peak = Path(scratch, "peak")
            command = [need("/usr/bin/time"), "-f%M", "-o", peak, need(str(self.command[0]))]
            cache = str(self.cache or Path(scratch, "cache"))
            done = subprocess.run(
                [*command, *map(str, self.command[1:])],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=os.environ | _AS_INSTALLED | {"SYMBOLIZER_CACHE_DIR": cache} | self.env,
            )
            assert done.returncode == 0, done.stderr.decode()[-2000:]
            self.peak_mib = max(self.peak_mib, int(peak.read_text()) / 1024)


def drain(results):
    """Were they kept, a pass of the garbage collector would fall into some rows and not others."""
    deque(results, maxlen=0)


def best_of(rounds, work):
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
