"""Standard output, and messages and progress on standard error."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TextIO

from symbolizer.model.printable import printable
from symbolizer.settings import Progress, silent

_QUIET_SECONDS = 0.5
_BAR_WIDTH = 20
_ERASE_LINE = "\x1b[K"


def hold_closed_streams() -> None:
    """Fill the place of each closed standard stream, or the next file to be opened would take it.

    Input and output are opened the wrong way round, so that using them is still an error.
    """
    if sys.stdin is None:
        os.open(os.devnull, os.O_WRONLY)
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w", closefd=False)
    if sys.stderr is None:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        sys.stderr = os.fdopen(nowhere, "w", errors="replace", closefd=False)


def discard(stream: TextIO) -> None:
    """Give up on a stream that cannot be written, or Python would complain again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def standard_output() -> BinaryIO:
    """Under PYTHONUNBUFFERED, `sys.stdout.buffer` may write only a part of what it is given."""
    return open(sys.stdout.fileno(), "wb", closefd=False)


def show(text: str) -> None:
    """Print to standard output, with escapes for what its encoding lacks."""
    with standard_output() as out:
        out.write(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))


def show_json(value: object) -> None:
    import json

    show(json.dumps(value, default=str))


def say(message: str) -> None:
    """A message that cannot be shown does not stop the work."""
    try:
        over_progress = _ERASE_LINE if _can_erase() else ""
        print(f"{over_progress}symbolizer: {printable(message)}", file=sys.stderr)
    except OSError:
        discard(sys.stderr)


def _can_erase() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {record.getMessage()}")


def show_warnings() -> None:
    logging.getLogger("symbolizer").addHandler(_Warnings(logging.WARNING))


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """On a terminal only, a line shows the latest task, once work has lasted a while."""
    started, shown = time.monotonic(), ""

    def show_task(task: str, done: int, total: int, /) -> None:
        nonlocal shown
        line = ""
        if done < total and time.monotonic() - started >= _QUIET_SECONDS:
            bar = "#" * (_BAR_WIDTH * done // total)
            line = f"[{bar:{_BAR_WIDTH}}] {done / total:4.0%} {printable(task)}"
        if line != shown:
            shown = line
            with suppress(OSError):
                # A line that wrapped could not be erased. A terminal may not know its width.
                width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                print(f"{_ERASE_LINE}{line[: width - 1]}", end="\r", file=sys.stderr, flush=True)

    try:
        yield show_task if _can_erase() else silent
    finally:
        show_task("", 0, 0)
