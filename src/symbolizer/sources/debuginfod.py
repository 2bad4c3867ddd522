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

from symbolizer.errors import Error, FileError, TransientErrors
from symbolizer.files import PRIVATE, atomic_output, close_cache_to_others, make_private_folder
from symbolizer.locks import file_locked
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.objects import open_object
from symbolizer.objects.file_ids import has_id
from symbolizer.settings import Progress, user_cache_home
from symbolizer.sources.protocol import Artifact, Priority, Source

if TYPE_CHECKING:
    from symbolizer.sources.download import Downloader

LARGEST_DOWNLOAD = 16 << 30
_FIRST_PAUSE = 0.25
_LONGEST_WAIT_SECONDS = 600
_MISS_SECONDS = 600
_LONGEST_ESCAPED_PATH = 117
_CACHE_ENTRY = re.compile("[0-9a-f]{8,}|cache_clean_interval_s|cache_miss_s|max_unused_age_s")
_HEADER = re.compile(rb"([\w!#$%&'*+.^`|~-]+):\s*([^\0-\x1f]+)")

_log = logging.getLogger(__name__)


class _Query(NamedTuple):
    build_id: bytes
    what: str
    """The end of its URL."""
    target: Path
    is_right: Callable[[Path], bool]


class Debuginfod(Source):
    priority = Priority.NETWORK

    def __init__(self, progress: Progress) -> None:
        if find_spec("httpx") is None:
            raise Error("debuginfod needs the package `httpx`, which is missing")
        self._progress = progress
        self._servers = _servers(os.environ.get("DEBUGINFOD_URLS", ""))
        if not self._servers:
            _log.warning("DEBUGINFOD_URLS names no server, so only its cache is searched")
        self._cache = _cache_folder()
        close_cache_to_others(self._cache, _CACHE_ENTRY.fullmatch)
        self._headers = _headers(os.environ.get("DEBUGINFOD_HEADERS_FILE"))
        self._retries = _number("DEBUGINFOD_RETRY_LIMIT", 2)
        self._downloaders: dict[int, Downloader] = {}
        self._unreachable: dict[str, Attempt] = {}
        self._misses: dict[tuple[str, bytes], Attempt] = {}
        self._failed: set[Path] = set()

    def by_build_id(self, build_id: bytes, artifact: Artifact) -> Iterator[Path]:
        target = self._cache / build_id.hex() / artifact
        query = _Query(build_id, artifact, target, partial(_has_id, build_id))
        if artifact in ("executable", "debuginfo") and self._fetch(query):
            yield target

    def source_file(self, build_id: bytes, path: str) -> Path | None:
        if not path.startswith("/"):
            return None
        names = source_names(path)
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
        if not build_ids:
            return []
        remembered = f"not asked, as {self._cache} remembers a recent miss"
        return [
            self._misses.get((server, build_ids[0]))
            or Attempt(_shown(server), remembered, Reason.NOT_THERE)
            for server in self._servers
        ]

    def forget(self, build_id: bytes) -> None:
        self._unreachable.clear()
        for artifact in ("executable", "debuginfo"):
            self._failed.discard(target := self._cache / build_id.hex() / artifact)
            with suppress(OSError):
                if _is_recent_miss(target):
                    target.unlink()

    def close(self) -> None:
        if downloader := self._downloaders.pop(os.getpid(), None):
            downloader.close()

    def _fetch(self, query: _Query) -> bool:
        """Whether the file is now in the cache. Whoever else wants it waits for this download."""
        target = query.target
        if query.is_right(target):
            return True
        if not self._is_worth_asking(target):
            return False
        with suppress(OSError):  # the download will say why
            make_private_folder(target.parent)
        lock = target.with_name(f".{target.name}.lock")
        with file_locked(lock, wait_seconds=_LONGEST_WAIT_SECONDS):
            return query.is_right(target) or (
                self._is_worth_asking(target) and self._ask_all(query)
            )

    def _is_worth_asking(self, target: Path) -> bool:
        return bool(self._servers) and target not in self._failed and not _is_recent_miss(target)

    def _ask_all(self, query: _Query) -> bool:
        reasons, transient_errors = set(), TransientErrors()
        for server in self._servers:
            if (miss := self._unreachable.get(server) or self._ask(server, query)) is None:
                return True
            self._misses[server, query.build_id] = miss
            reasons.add(miss.reason)
        if reasons == {Reason.NOT_THERE}:
            _remember_miss(query.target)
        elif not transient_errors.occurred:
            self._failed.add(query.target)
        return False

    def _ask(self, server: str, query: _Query) -> Attempt | None:
        """Download the file, or say why not."""
        from symbolizer.sources.download import DownloadError, NotThere

        place = _shown(server)
        for retry in range(self._retries + 1):
            time.sleep(_FIRST_PAUSE * min(retry, 8))
            try:
                if self._save(f"{server}/buildid/{query.build_id.hex()}/{query.what}", query):
                    return None
                miss = Attempt(place, "it sent a file that is not this build", Reason.FAILED)
            except NotThere:
                return Attempt(place, "it does not have this build", Reason.NOT_THERE)
            except DownloadError as error:
                miss = Attempt(place, str(error), Reason.FAILED)
                if error.is_transient and retry < self._retries:
                    continue
                if error.is_unreachable:  # or a dead server would cost every file its time-out
                    self._unreachable[server] = miss
            except (FileError, OSError) as error:
                miss = Attempt(place, str(error), Reason.FAILED)
            break
        _log.warning("debuginfod %s, build %s: %s", place, query.build_id.hex(), miss.outcome)
        return miss

    def _save(self, url: str, query: _Query) -> bool:
        task = f"Downloading {query.build_id.hex()[:8]}"

        def advance(size: int, total: int) -> None:
            self._progress(task, size, max(total, size + 1))

        make_private_folder(query.target.parent)
        unchecked = query.target.with_name(f".download.{os.urandom(6).hex()}")
        try:
            with atomic_output(unchecked, PRIVATE) as output:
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
            limits = DownloadLimits(
                most_bytes=_number("DEBUGINFOD_MAXSIZE", 0) or LARGEST_DOWNLOAD,
                most_seconds=_number("DEBUGINFOD_MAXTIME", 0),
                timeout=_number("DEBUGINFOD_TIMEOUT", 90),
            )
            self._downloaders.setdefault(pid, Downloader(limits, self._headers))
        return self._downloaders[pid]


def _cache_folder() -> Path:
    """That of elfutils' client, which gdb and perf share."""
    if chosen := os.environ.get("DEBUGINFOD_CACHE_PATH"):
        return Path(chosen).absolute()
    old = Path(os.path.expanduser("~/.debuginfod_client_cache"))  # noqa: PTH111 (never raises)
    return old if old.is_dir() else user_cache_home() / "debuginfod_client"


def source_names(path: str) -> list[str]:
    """What a source file is called in the cache: by today's elfutils, and then by older ones."""
    raw, djb2 = os.fsencode(path), 5381
    for char in memoryview(raw).cast("b"):
        djb2 = (djb2 * 33 + char) % (1 << 32)
    tail = re.sub(rb"[^\w.-]", b"#", raw)[-_LONGEST_ESCAPED_PATH:].decode()
    escaped = path.replace("#", "#_").replace("/", "##")
    return [f"source-{djb2:08x}-{tail}", f"source-{escaped}", f"source{escaped}"]


def _remember_miss(target: Path) -> None:
    """An empty file stands for a miss."""
    with suppress(OSError, FileError), atomic_output(target, PRIVATE):
        pass


def _is_recent_miss(target: Path) -> bool:
    seconds = _MISS_SECONDS
    with suppress(OSError, ValueError):
        seconds = int((target.parent.parent / "cache_miss_s").read_text())
    with suppress(OSError):
        status = target.stat()
        return not status.st_size and time.time() - status.st_mtime < seconds
    return False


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
    return re.sub(r"//.*@", "//", url)


def _has_id(build_id: bytes, path: Path) -> bool:
    with suppress(FileError):
        file = open_object(path)
        _ = file.sections  # They come last, so this fails for a file that is cut short.
        return has_id(file, [build_id])
    return False


def _has_content(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return path.stat().st_size > 0
    return False
