"""The errors that symbolizer raises."""

import errno
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_log = logging.getLogger("symbolizer")
_log.addHandler(logging.NullHandler())


class Error(Exception):
    """Base of every error that symbolizer raises."""


class UsageError(Error, ValueError):
    """A wrong argument, which the message names. It is also a `ValueError`."""


class WrongType(UsageError, TypeError):
    """An argument of a type that cannot be right."""


class FormatError(Error):
    """Bytes that contradict their format or pass a limit. `blame` adds the file's name."""


class FileError(Error):
    """A file that cannot be read, used or written. It has the file's `path` and the `cause`."""

    def __init__(self, path: str | os.PathLike[str], cause: str) -> None:
        super().__init__(os.fspath(path), cause)
        self.path = os.fspath(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def check_limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise FormatError(f"it has more {what} than the limit of {most:,}")


class blame:
    """Turns a format or system error in its block into a `FileError` that names `path`.

    It guards every read, and as a generator it would take three times as long.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, FormatError):
            raise FileError(self._path, str(error)) from error
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            if is_transient(error):
                note_transient(os.fspath(self._path), error)
            raise FileError(self._path, error.strerror or str(error)) from error


_TRANSIENT_CODES = (
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
    errno.EIO,
    errno.EAGAIN,
    errno.ESTALE,
    errno.ETIMEDOUT,
)


def is_transient(error: BaseException | None) -> bool:
    """Whether trying again may work, as after running out of descriptors."""
    cause = error.__cause__ if isinstance(error, FileError) else error
    return isinstance(cause, OSError) and cause.errno in _TRANSIENT_CODES


class _Tally:
    count = 0


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.transient_errors = _Tally()


_thread = _ThreadState()


def note_transient(subject: object, error: BaseException) -> None:
    """Log a transient error, and keep this thread from caching what it is working out."""
    _thread.transient_errors.count += 1
    cause = getattr(error, "strerror", None) or repr(error)
    _log.warning("%s: %s; it will be tried again", subject, cause)


class TransientErrors:
    """Watches this thread from now on. A result is cached only if no transient error `occurred`."""

    def __init__(self) -> None:
        self._tally = _thread.transient_errors
        self._count_before = self._tally.count

    @property
    def occurred(self) -> bool:
        return self._tally.count != self._count_before

    def include_this_thread(self) -> None:
        """Called by a worker thread, whose errors then count as the watched thread's own."""
        _thread.transient_errors = self._tally


@contextmanager
def skipping(path: str | os.PathLike[str]) -> Iterator[None]:
    """Go on without a file that cannot be used."""
    with suppress(FileError), blame(path):
        yield
