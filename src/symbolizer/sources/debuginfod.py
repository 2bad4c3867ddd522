"""A debuginfod client, with the environment and the cache of elfutils' own.

httpx is slow to import, and is not needed for what the cache has. So it is imported on use.
"""

import codecs
import logging
import os
import posixpath
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple
from urllib.parse import quote, unquote_to_bytes, urlsplit

from symbolizer.cache.folder import locked_in_private
from symbolizer.errors import Error, FileError, TransientErrors
from symbolizer.files import (
    PRIVATE,
    atomic_output,
    close_cache_to_others,
    make_private_folder,
    open_regular,
)
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.objects import open_object
from symbolizer.objects.file_ids import has_id
from symbolizer.settings import Progress, user_cache_home
from symbolizer.sources.protocol import Artifact, Priority, Source

if TYPE_CHECKING:
    import httpx

LARGEST_DOWNLOAD = 16 << 30
_LEAST_BYTES_PER_TIMEOUT = 100 << 10
_FIRST_PAUSE, _POLL_SECONDS = 0.25, 0.1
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


class _NotThere(Exception):
    """The server has no such file."""


class _DownloadError(Exception):
    def __init__(
        self, cause: str, *, is_transient: bool = False, is_unreachable: bool = False
    ) -> None:
        super().__init__(cause)
        self.is_transient = is_transient
        """Asking again may work."""
        self.is_unreachable = is_unreachable
        """No answer came, so other files would fare no better."""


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
        self._clients: dict[int, httpx.Client] = {}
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
        if client := self._clients.pop(os.getpid(), None):
            client.close()

    def _fetch(self, query: _Query) -> bool:
        """Whether the file is now in the cache. Whoever else wants it waits for this download."""
        target = query.target
        if query.is_right(target):
            return True
        if not self._is_worth_asking(target):
            return False
        with locked_in_private(target.with_name(f".{target.name}.lock"), _LONGEST_WAIT_SECONDS):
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
        place = _shown(server)
        for retry in range(self._retries + 1):
            time.sleep(_FIRST_PAUSE * min(retry, 8))
            try:
                self._save(f"{server}/buildid/{query.build_id.hex()}/{query.what}", query)
                return None
            except _NotThere:
                return Attempt(place, "it does not have this build", Reason.NOT_THERE)
            except _DownloadError as error:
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

    def _save(self, url: str, query: _Query) -> None:
        task = f"Downloading {query.build_id.hex()[:8]}"
        make_private_folder(query.target.parent)
        unchecked = query.target.with_name(f".download.{os.urandom(6).hex()}")
        try:
            with atomic_output(unchecked, PRIVATE) as output:
                _Download(self._client(), url, output).finish(partial(self._progress, task))
            if not query.is_right(unchecked):
                raise _DownloadError("it sent a file that is not this build")
            unchecked.replace(query.target)
        finally:
            unchecked.unlink(missing_ok=True)
            self._progress(task, 1, 1)

    def _client(self) -> "httpx.Client":
        """One for each process, as a forked child must not share its parent's connections."""
        import ssl

        import httpx

        if client := self._clients.get(os.getpid()):
            return client
        try:
            client = httpx.Client(
                verify=ssl.create_default_context(),  # the system's certificates, not httpx's own
                event_hooks={"request": [self._keep_headers_home]},
                headers=self._headers,
                follow_redirects=True,
            )
        except ImportError as error:
            cause = "a SOCKS proxy needs the package `socksio`, which is missing"
            raise _DownloadError(cause, is_unreachable=True) from error
        except (ValueError, httpx.InvalidURL) as error:
            cause = (
                "the proxy that is set is no http, https or socks5 URL, "
                "or no_proxy has something other than hosts and domains"
            )
            raise _DownloadError(cause, is_unreachable=True) from error
        return self._clients.setdefault(os.getpid(), client)

    def _keep_headers_home(self, request: "httpx.Request") -> None:
        """They may hold tokens. On a redirect elsewhere, httpx itself drops only a few by name."""
        if _origin(request.url) != request.extensions["origin"]:
            for name, _ in self._headers:
                if name.lower() != b"host":
                    request.headers.pop(name.decode(), None)


class _Download(threading.Thread):
    """Of one http, https or file URL, within limits that hold from the name's look-up to the end.

    httpx limits only each single read, which a server that trickles never exceeds. So this is a
    thread, which is left behind once it passes a limit.
    """

    def __init__(self, client: "httpx.Client", url: str, output: IO[bytes]) -> None:
        super().__init__(daemon=True)
        self._client, self._url, self._output = client, url, output
        self._most_bytes = _number("DEBUGINFOD_MAXSIZE", 0) or LARGEST_DOWNLOAD
        self._most_seconds = _number("DEBUGINFOD_MAXTIME", 0)
        self._timeout = _number("DEBUGINFOD_TIMEOUT", 90)
        """Seconds for the answer, and for each further 100 KiB. For either time, 0 is no limit."""
        self._is_answered = False
        self._size = self._total = 0
        self._error: Exception | None = None

    def finish(self, advance: Callable[[int, int], None]) -> None:
        """`advance` hears the bytes so far, and a total that is greater."""
        started = time.monotonic()
        self.start()
        self.join(_POLL_SECONDS)
        while self.is_alive():
            self._check_time(time.monotonic() - started)
            advance(self._size, max(self._total, self._size + 1))
            self.join(_POLL_SECONDS)
        if self._error:
            raise self._error

    def run(self) -> None:
        try:
            if self._url.startswith("file:"):
                self._copy()
            else:
                self._request()
        except Exception as error:
            self._error = error

    def _check_time(self, seconds: float) -> None:
        most, timeout = self._most_seconds, self._timeout
        is_late = 0 < most < seconds
        is_slow = timeout and self._size < seconds // timeout * _LEAST_BYTES_PER_TIMEOUT
        if (is_late or is_slow) and not self._is_answered:
            raise _DownloadError(f"no answer in {seconds:.0f} s", is_unreachable=True)
        if is_late:
            raise _DownloadError(f"the download took more than {most} s")
        if is_slow:
            raise _DownloadError(f"it sent less than 100 KiB in {timeout} s")

    def _copy(self) -> None:
        path = Path(os.fsdecode(unquote_to_bytes(urlsplit(self._url).path)))
        if not path.exists():
            raise _NotThere
        with open_regular(path) as file:
            self._is_answered = True
            while chunk := file.read(1 << 20):
                self._write(chunk)

    def _request(self) -> None:
        import httpx

        try:
            # httpx logs each URL, so the password goes beside it.
            given = httpx.URL(self._url)
            with self._client.stream(
                "GET",
                given.copy_with(userinfo=b""),
                auth=(given.username, given.password) if given.userinfo else None,
                timeout=self._timeout or self._most_seconds or None,
                extensions={"origin": _origin(given)},
            ) as response:
                self._is_answered = True
                _check_status(response.status_code)
                self._total = int(response.headers.get("content-length", 0))
                for chunk in response.iter_bytes():
                    self._write(chunk)
        except (_DownloadError, _NotThere, OSError):
            raise
        except httpx.InvalidURL:  # its text may hold a part of the password
            raise _DownloadError("its URL is not valid", is_unreachable=True) from None
        except Exception as error:  # httpx lets those of its SOCKS and IDNA libraries through
            cause = f"no answer ({str(error) or type(error).__name__})"
            is_transient = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError)
            raise _DownloadError(cause, is_transient=is_transient, is_unreachable=True) from error

    def _write(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if max(self._size, self._total) > (most := self._most_bytes):
            raise _DownloadError(f"the file is larger than the limit of {most:,} bytes")
        self._output.write(chunk)


def _origin(url: "httpx.URL") -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _check_status(status: int) -> None:
    if status == HTTPStatus.NOT_FOUND:
        raise _NotThere
    if not 200 <= status < 300:
        is_transient = 500 <= status < 600 or status == HTTPStatus.TOO_MANY_REQUESTS
        raise _DownloadError(f"it answered with HTTP status {status}", is_transient=is_transient)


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
