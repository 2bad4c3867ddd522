"""A debuginfod client, with the environment and the cache layout of elfutils' own."""

import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from symbolizer.elf import open_object
from symbolizer.errors import Error, FileError
from symbolizer.files import atomic_output
from symbolizer.locks import ForkSafeLock
from symbolizer.model.provenance import Attempt
from symbolizer.progress import Progress
from symbolizer.sources.protocol import Artifact, Source, Turn

if TYPE_CHECKING:
    import httpx

LARGEST_DOWNLOAD = 16 << 30
_LEAST_BYTES_PER_TIMEOUT = 100 << 10
_FIRST_PAUSE = 0.25
_NOT_THERE = "it does not have this build"

_log = logging.getLogger(__name__)


class _Failure(Exception):
    """A server's answer that asking again will not change."""


class Debuginfod(Source):
    turn = Turn.NETWORK

    def __init__(self, progress: Progress) -> None:
        if find_spec("httpx") is None:
            raise Error("debuginfod needs the package `httpx`, which is missing")
        self._progress = progress
        self._servers = [url.rstrip("/") for url in os.environ.get("DEBUGINFOD_URLS", "").split()]
        if not self._servers:
            _log.warning("DEBUGINFOD_URLS names no server, so only its cache is searched")
        self._cache = _cache_folder()
        self._timeout = _number(os.environ.get("DEBUGINFOD_TIMEOUT"), 90)
        self._retries = _number(os.environ.get("DEBUGINFOD_RETRY_LIMIT"), 2)
        self._most_seconds = _number(os.environ.get("DEBUGINFOD_MAXTIME"), 0)
        self._most_bytes = _number(os.environ.get("DEBUGINFOD_MAXSIZE"), 0) or LARGEST_DOWNLOAD
        self._unreachable: dict[str, str] = {}
        self._outcomes: dict[tuple[str, bytes], str] = {}
        self._asked: set[Path] = set()
        self._locks: dict[Path, ForkSafeLock] = {}

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        if artifact in ("executable", "debuginfo") and (path := self.fetch(build_id, artifact)):
            yield path

    def fetch(self, build_id: bytes, artifact: str) -> Path | None:
        """The cached or downloaded `executable` or `debuginfo`, which has this build-id."""
        target = self._cache / build_id.hex() / artifact
        with self._locks.setdefault(target, ForkSafeLock()):
            if _has_id(target, build_id):
                return target
            if target in self._asked or self._is_recent_miss(target):
                return None
            answers = []
            for server in self._servers:
                if (outcome := self._ask(server, build_id, target)) is None:
                    return target
                self._outcomes[server, build_id] = outcome
                answers.append(outcome)
            if set(answers) == {_NOT_THERE}:
                with suppress(OSError, FileError):  # An empty file stands for a miss.
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with atomic_output(target):
                        pass
            else:
                self._asked.add(target)
            return None

    def misses(self, build_ids: Sequence[bytes]) -> list[Attempt]:
        """What each server said when this build was not to be had."""
        remembered = f"not asked, as {self._cache} remembers a recent miss"
        return [
            Attempt(_shown(url), self._outcomes.get((url, build_id), remembered))
            for build_id in build_ids[:1]
            for url in self._servers
        ]

    def _is_recent_miss(self, target: Path) -> bool:
        setting = None
        with suppress(OSError, ValueError):
            setting = (self._cache / "cache_miss_s").read_text()
        with suppress(OSError):
            status = target.stat()
            return not status.st_size and time.time() - status.st_mtime < _number(setting, 600)
        return False

    def _ask(self, server: str, build_id: bytes, target: Path) -> str | None:
        """Download to `target`, or say why not."""
        import httpx

        if server in self._unreachable:
            return self._unreachable[server]
        url = f"{server}/buildid/{build_id.hex()}/{target.name}"
        for attempt in range(self._retries + 1):
            time.sleep(_FIRST_PAUSE * min(attempt, 8))
            try:
                with httpx.stream(
                    "GET", url, follow_redirects=True, timeout=self._timeout or None
                ) as response:
                    if response.status_code == httpx.codes.NOT_FOUND:
                        return _NOT_THERE
                    self._save(response.raise_for_status(), build_id, target)
                    return None
            except httpx.HTTPStatusError as error:
                problem = f"it answered with HTTP status {error.response.status_code}"
                if error.response.is_client_error and error.response.status_code != 429:
                    break
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                problem = f"no answer ({error or type(error).__name__})"
                # A dead server would otherwise cost every file its time-out.
                if isinstance(error, httpx.TimeoutException) or attempt == self._retries:
                    self._unreachable[server] = problem
                    break
            except (_Failure, FileError, OSError) as error:
                problem = str(error)
                break
        _log.warning("debuginfod %s, build %s: %s", _shown(server), build_id.hex(), problem)
        return problem

    def _save(self, response: "httpx.Response", build_id: bytes, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        total = _number(response.headers.get("content-length"), 0)
        task, size, started = f"Downloading {build_id.hex()[:8]}", 0, time.monotonic()
        unchecked = target.with_name(f".{target.name}.{os.urandom(6).hex()}")
        try:
            with atomic_output(unchecked) as output:
                for chunk in response.iter_bytes():
                    size += output.write(chunk)
                    self._check_limits(size, total, time.monotonic() - started)
                    done = response.num_bytes_downloaded
                    self._progress(task, done, max(total, done + 1))
            if not _has_id(unchecked, build_id):
                raise _Failure("refused: it sent a file that is not this build")
            unchecked.replace(target)
        finally:
            unchecked.unlink(missing_ok=True)
            self._progress(task, total, total)

    def _check_limits(self, size: int, total: int, seconds: float) -> None:
        if max(size, total) > self._most_bytes:
            raise _Failure(f"the file is larger than the limit of {self._most_bytes:,} bytes")
        if 0 < self._most_seconds < seconds:
            raise _Failure(f"the download took more than {self._most_seconds} s")
        if self._timeout and size < seconds // self._timeout * _LEAST_BYTES_PER_TIMEOUT:
            raise _Failure(f"it sent less than 100 KiB in {self._timeout} s")


def _shown(url: str) -> str:
    """Without the user and password that it may hold."""
    return re.sub(r"//[^/]*@", "//", url)


def _has_id(path: Path, build_id: bytes) -> bool:
    with suppress(FileError):
        file = open_object(path)
        _ = file.sections  # They come last, so this fails for a file that is cut short.
        return file.build_id == build_id
    return False


def _number(text: str | None, default: int) -> int:
    try:
        return max(int(text or ""), 0)
    except ValueError:
        return default


def _cache_folder() -> Path:
    if chosen := os.environ.get("DEBUGINFOD_CACHE_PATH"):
        return Path(chosen).absolute()
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises for a user without one)
    if (old := home / ".debuginfod_client_cache").is_dir():
        return old
    return Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache") / "debuginfod_client"
