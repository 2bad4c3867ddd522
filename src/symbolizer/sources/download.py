"""Downloads one URL, within limits that hold from the name's look-up to the last byte."""

import os
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import unquote_to_bytes, urlsplit

import httpx

from symbolizer.files import open_regular

_LEAST_BYTES_PER_TIMEOUT = 100 << 10
_POLL_SECONDS = 0.1
_CHUNK = 1 << 20


class NotThere(Exception):
    """The server has no such file."""


class DownloadError(Exception):
    def __init__(
        self, cause: str, *, is_transient: bool = False, is_unreachable: bool = False
    ) -> None:
        super().__init__(cause)
        self.is_transient = is_transient
        """Asking again may work."""
        self.is_unreachable = is_unreachable
        """No answer came, so other files would fare no better."""


@dataclass(frozen=True)
class DownloadLimits:
    most_bytes: int
    most_seconds: int
    """For all of a download; 0 for no limit."""
    timeout: int
    """Seconds for the answer, and for each further 100 KiB; 0 for no limit."""


class Downloader:
    """For http, https and file URLs. Any thread may use it, and connections are used again."""

    def __init__(self, limits: DownloadLimits, headers: Sequence[tuple[bytes, bytes]]) -> None:
        self._limits, self._headers = limits, headers
        try:
            self._client = httpx.Client(
                verify=ssl.create_default_context(),  # the system's certificates, not httpx's own
                event_hooks={"request": [self._keep_headers_home]},
                headers=headers,
                timeout=limits.timeout or limits.most_seconds or None,
                follow_redirects=True,
            )
        except ImportError as error:
            cause = "a SOCKS proxy needs the package `socksio`, which is missing"
            raise DownloadError(cause, is_unreachable=True) from error
        except (ValueError, httpx.InvalidURL) as error:
            cause = (
                "the proxy that is set is no http, https or socks5 URL, "
                "or no_proxy has something other than hosts and domains"
            )
            raise DownloadError(cause, is_unreachable=True) from error

    def get(self, url: str, output: IO[bytes], advance: Callable[[int, int], None]) -> None:
        """`advance` hears the bytes so far, and their total or 0.

        httpx limits only each single read, which a server that trickles never exceeds. So the
        transfer has a thread of its own, which is left behind once it passes a limit.
        """
        transfer, started = _Transfer(self._client, output, self._limits), time.monotonic()
        outcome: Future[None] = Future()
        threading.Thread(target=transfer.run, args=(url, outcome), daemon=True).start()
        while not wait([outcome], _POLL_SECONDS).done:
            transfer.check_time(time.monotonic() - started)
            advance(transfer.size, transfer.total)
        outcome.result()

    def _keep_headers_home(self, request: httpx.Request) -> None:
        """They may hold tokens. On a redirect elsewhere, httpx itself drops only a few by name."""
        if _origin(request.url) != request.extensions["origin"]:
            for name, _ in self._headers:
                if name.lower() != b"host":
                    request.headers.pop(name.decode(), None)

    def close(self) -> None:
        self._client.close()


class _Transfer:
    def __init__(self, client: httpx.Client, output: IO[bytes], limits: DownloadLimits) -> None:
        self._client, self._output, self._limits = client, output, limits
        self._is_answered = False
        self.size = self.total = 0

    def run(self, url: str, outcome: Future[None]) -> None:
        try:
            if url.startswith("file:"):
                self._copy(url)
            else:
                self._request(url)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    def check_time(self, seconds: float) -> None:
        most, timeout = self._limits.most_seconds, self._limits.timeout
        is_late = 0 < most < seconds
        is_slow = timeout and self.size < seconds // timeout * _LEAST_BYTES_PER_TIMEOUT
        if (is_late or is_slow) and not self._is_answered:
            raise DownloadError(f"no answer in {seconds:.0f} s", is_unreachable=True)
        if is_late:
            raise DownloadError(f"the download took more than {most} s")
        if is_slow:
            raise DownloadError(f"it sent less than 100 KiB in {timeout} s")

    def _copy(self, url: str) -> None:
        path = Path(os.fsdecode(unquote_to_bytes(urlsplit(url).path)))
        if not path.exists():
            raise NotThere
        with open_regular(path) as file:
            self._is_answered = True
            while chunk := file.read(_CHUNK):
                self._write(chunk)

    def _request(self, url: str) -> None:
        try:
            # httpx logs each URL, so the password goes beside it.
            given = httpx.URL(url)
            with self._client.stream(
                "GET",
                given.copy_with(userinfo=b""),
                auth=(given.username, given.password) if given.userinfo else None,
                extensions={"origin": _origin(given)},
            ) as response:
                self._is_answered = True
                _check_status(response)
                self.total = int(response.headers.get("content-length", 0))
                for chunk in response.iter_bytes():
                    self._write(chunk)
        except (DownloadError, NotThere, OSError):
            raise
        except httpx.InvalidURL:  # its text may hold a part of the password
            raise DownloadError("its URL is not valid", is_unreachable=True) from None
        except Exception as error:  # httpx lets those of its SOCKS and IDNA libraries through
            cause = f"no answer ({str(error) or type(error).__name__})"
            is_transient = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError)
            raise DownloadError(cause, is_transient=is_transient, is_unreachable=True) from error

    def _write(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if max(self.size, self.total) > (most := self._limits.most_bytes):
            raise DownloadError(f"the file is larger than the limit of {most:,} bytes")
        self._output.write(chunk)


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _check_status(response: httpx.Response) -> None:
    if (status := response.status_code) == httpx.codes.NOT_FOUND:
        raise NotThere
    if not response.is_success:
        is_transient = response.is_server_error or status == httpx.codes.TOO_MANY_REQUESTS
        raise DownloadError(f"it answered with HTTP status {status}", is_transient=is_transient)
