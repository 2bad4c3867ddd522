"""The errors that symbolizer raises."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """Base of every error that symbolizer raises."""


class UsageError(Error, ValueError):
    """An argument that cannot be right, whatever the files hold."""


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
        raise FileError(path, error.strerror or str(error)) from error
