"""The errors that symbolizer raises."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_log = logging.getLogger("symbolizer")
_log.addHandler(logging.NullHandler())


class Error(Exception):
    """Base of every error that symbolizer raises."""


class UsageError(Error, ValueError):
    """An argument that cannot be right, whatever the files hold."""


class WrongType(UsageError, TypeError):
    """An argument of a type that cannot be right."""


class FormatError(Error):
    """Bytes that contradict their format or pass a limit. `blame` adds the file's name."""


class FileError(Error):
    """A file that cannot be read, used or written."""

    def __init__(self, path: str | os.PathLike[str], cause: str) -> None:
        super().__init__(os.fspath(path), cause)
        self.path = os.fspath(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


@contextmanager
def blame(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a format or system error into a `FileError` that names `path`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except FormatError as error:
        raise FileError(path, str(error)) from error
    except OSError as error:
        if is_passing(error):
            note_passing(os.fspath(path), error)
        raise FileError(path, error.strerror or str(error)) from error


_PASSING = frozenset(
    (
        errno.EMFILE,
        errno.ENFILE,
        errno.ENOMEM,
        errno.EIO,
        errno.EAGAIN,
        errno.ESTALE,
        errno.ETIMEDOUT,
    )
)
_passing_count = 0


def is_passing(error: BaseException | None) -> bool:
    """Whether trying again may work, as after running out of descriptors."""
    return isinstance(error, OSError) and error.errno in _PASSING


def note_passing(subject: object, error: BaseException) -> None:
    """Log an error that may pass, and keep whatever is being worked out from being remembered."""
    global _passing_count
    _passing_count += 1
    cause = getattr(error, "strerror", None) or repr(error)
    _log.warning("%s: %s; it will be tried again", subject, cause)


class PassingErrors:
    """Is true once any thread has noted one since this was made. Whoever keeps a result asks."""

    def __init__(self) -> None:
        self._count_before = _passing_count

    def __bool__(self) -> bool:
        return _passing_count != self._count_before


@contextmanager
def skipping(path: str | os.PathLike[str]) -> Iterator[None]:
    """Go on without a file that cannot be used."""
    with suppress(FileError), blame(path):
        yield
