"""A debuginfod client, with the environment and the cache of elfutils' own."""

import codecs
import logging
import os
import posixpath
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from symbolizer.errors import Error, FileError
from symbolizer.files import atomic_output
from symbolizer.locks import ForkSafeLock
from symbolizer.model.provenance import Attempt
from symbolizer.objects.elf import open_object
from symbolizer.progress import Progress
from symbolizer.sources import debuginfod_cache
from symbolizer.sources.protocol import Artifact, Source, Turn

if TYPE_CHECKING:
    from symbolizer.sources.download import Downloader

LARGEST_DOWNLOAD = 16 << 30
_FIRST_PAUSE = 0.25
_NOT_THERE = "it does not have this build"
_HEADER = re.compile(rb"([\w!#$%&'*+.^`|~-]+):\s*([^\0-\x1f]+)")

_log = logging.getLogger(__name__)


class _Query(NamedTuple):
    build_id: bytes
    what: str
    """The end of its URL."""
    target: Path
    is_right: Callable[[Path], bool]


class Debuginfod(Source):
    turn = Turn.NETWORK

    def __init__(self, progress: Progress) -> None:
        if find_spec("httpx") is None:
            raise Error("debuginfod needs the package `httpx`, which is missing")
        self._progress = progress
        self._servers = _servers(os.environ.get("DEBUGINFOD_URLS", ""))
        if not self._servers:
            _log.warning("DEBUGINFOD_URLS names no server, so only its cache is searched")
        self._cache = debuginfod_cache.cache_folder()
        self._headers = _headers(os.environ.get("DEBUGINFOD_HEADERS_FILE"))
        self._retries = _number("DEBUGINFOD_RETRY_LIMIT", 2)
        self._limits = (
            _number("DEBUGINFOD_MAXSIZE", 0) or LARGEST_DOWNLOAD,
            _number("DEBUGINFOD_MAXTIME", 0),
            _number("DEBUGINFOD_TIMEOUT", 90),
        )
        self._downloaders: dict[int, Downloader] = {}
        self._unreachable: dict[str, str] = {}
        self._outcomes: dict[tuple[str, bytes], str] = {}
        self._asked: set[Path] = set()
        self._locks: dict[Path, ForkSafeLock] = {}

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        target = self._cache / build_id.hex() / artifact
        query = _Query(build_id, artifact, target, partial(_has_id, build_id))
        if artifact in ("executable", "debuginfo") and self._fetch(query):
            yield target

    def source_file(self, build_id: bytes, path: str) -> Path | None:
        if not path.startswith("/"):
            return None
        names = debuginfod_cache.source_names(path)
        target, *aliases = (self._cache / build_id.hex() / name for name in names)
        if cached := next(filter(_has_content, (target, *aliases)), None):
            return cached
        what = f"source{quote(os.fsencode(posixpath.normpath(path)))}"
        if not self._fetch(_Query(build_id, what, target, _has_content)):
            return None
        for alias in aliases:
            with suppress(OSError, ValueError):
                alias.hardlink_to(target)
        return target

    def misses(self, build_ids: Sequence[bytes]) -> list[Attempt]:
        """What each server said when this build was not to be had."""
        remembered = f"not asked, as {self._cache} remembers a recent miss"
        return [
            Attempt(_shown(url), self._outcomes.get((url, build_id), remembered))
            for build_id in build_ids[:1]
            for url in self._servers
        ]

    def close(self) -> None:
        if downloader := self._downloaders.pop(os.getpid(), None):
            downloader.close()

    def _fetch(self, query: _Query) -> bool:
        """Whether the file is now in the cache."""
        target = query.target
        with self._locks.setdefault(target, ForkSafeLock()):
            if query.is_right(target):
                return True
            if target in self._asked or debuginfod_cache.is_recent_miss(target):
                return False
            answers = set()
            for server in self._servers:
                if (outcome := self._unreachable.get(server) or self._ask(server, query)) is None:
                    return True
                self._outcomes[server, query.build_id] = outcome
                answers.add(outcome)
            if answers == {_NOT_THERE}:
                debuginfod_cache.remember_miss(target)
            else:
                self._asked.add(target)
            return False

    def _ask(self, server: str, query: _Query) -> str | None:
        """Download the file, or say why not."""
        from symbolizer.sources.download import DownloadError, NotThere

        for attempt in range(self._retries + 1):
            time.sleep(_FIRST_PAUSE * min(attempt, 8))
            try:
                if self._save(f"{server}/buildid/{query.build_id.hex()}/{query.what}", query):
                    return None
                problem = "refused: it sent a file that is not this build"
            except NotThere:
                return _NOT_THERE
            except DownloadError as error:
                problem = str(error)
                if error.may_pass and attempt < self._retries:
                    continue
                if error.is_silence:  # or a dead server would cost every file its time-out
                    self._unreachable[server] = problem
            except (FileError, OSError) as error:
                problem = str(error)
            break
        _log.warning("debuginfod %s, build %s: %s", _shown(server), query.build_id.hex(), problem)
        return problem

    def _save(self, url: str, query: _Query) -> bool:
        task = f"Downloading {query.build_id.hex()[:8]}"

        def advance(size: int, total: int) -> None:
            self._progress(task, size, max(total, size + 1))

        query.target.parent.mkdir(parents=True, exist_ok=True)
        unchecked = query.target.with_name(f".download.{os.urandom(6).hex()}")
        try:
            with atomic_output(unchecked) as output:
                self._downloader().get(url, output, advance)
            if is_right := query.is_right(unchecked):
                unchecked.replace(query.target)
            return is_right
        finally:
            unchecked.unlink(missing_ok=True)
            self._progress(task, 1, 1)

    def _downloader(self) -> "Downloader":
        """One for each process, as a forked child must not share its parent's connections."""
        from symbolizer.sources.download import Downloader, DownloadLimits

        if (pid := os.getpid()) not in self._downloaders:
            made = Downloader(DownloadLimits(*self._limits), self._headers)
            self._downloaders.setdefault(pid, made)
        return self._downloaders[pid]


def _servers(setting: str) -> list[str]:
    """Fedora puts tags such as `ima:enforcing` between the URLs. A bare host means http."""
    words = (word for word in setting.split() if not word.startswith("ima:"))
    urls = (word if re.match(r"\w+:/", word) else f"http://{word}" for word in words)
    return list(dict.fromkeys(url.rstrip("/") for url in urls))


def _headers(path: str | None) -> list[tuple[bytes, bytes]]:
    """The `Name: value` lines of a file."""
    try:
        text = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8) if path else b""
    except OSError as error:
        _log.warning("DEBUGINFOD_HEADERS_FILE %s: %s", path, error.strerror)
        return []
    headers = []
    for number, line in enumerate(text.splitlines(), 1):
        if header := _HEADER.fullmatch(line.strip()):
            headers.append((header[1], header[2]))
        elif line.strip():
            _log.warning("%s: line %d is no header, and is not sent", path, number)
    return headers


def _number(variable: str, default: int) -> int:
    try:
        return max(int(os.environ.get(variable, "")), 0)
    except ValueError:
        return default


def _shown(url: str) -> str:
    """Without the user and password that it may hold."""
    return re.sub(r"//[^/]*@", "//", url)


def _has_id(build_id: bytes, path: Path) -> bool:
    with suppress(FileError):
        file = open_object(path)
        _ = file.sections  # They come last, so this fails for a file that is cut short.
        return file.build_id == build_id
    return False


def _has_content(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return path.stat().st_size > 0
    return False
