"""Standard output, and messages and progress on standard error."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, TextIO

from symbolizer.model.printable import printable
from symbolizer.settings import Progress, silent

_QUIET_SECONDS = 0.5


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
        print(f"symbolizer: {printable(message)}", file=sys.stderr)
    except OSError:
        discard(sys.stderr)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {record.getMessage()}")


def show_warnings() -> None:
    logging.getLogger("symbolizer").addHandler(_Warnings(logging.WARNING))


class _Bars:
    """Appears only once work has lasted a while, so quick runs never import rich."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._display: Any = None
        self._tasks: dict[str, Any] = {}

    def __call__(self, task: str, done: int, total: int, /) -> None:
        if done >= total:
            if task in self._tasks:
                self._display.remove_task(self._tasks.pop(task))
            if not self._tasks:
                self.close()
        elif time.monotonic() - self._started >= _QUIET_SECONDS:
            if self._display is None:
                from rich import console, progress

                self._display = progress.Progress(
                    progress.TextColumn("{task.description}", markup=False),
                    progress.BarColumn(),
                    progress.TaskProgressColumn(),
                    console=console.Console(stderr=True),
                    transient=True,
                    redirect_stdout=False,
                )
                self._display.start()
            if task not in self._tasks:
                self._tasks[task] = self._display.add_task(printable(task))
            self._display.update(self._tasks[task], completed=done, total=total)

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()
        self._display, self._tasks = None, {}


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Progress that shows on a terminal only."""
    bars = _Bars()
    try:
        yield bars if sys.stderr.isatty() else silent
    finally:
        bars.close()
