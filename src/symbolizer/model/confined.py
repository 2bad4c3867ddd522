"""Demangling in a child process, where a name that runs away or crashes takes only that along."""

import atexit
import json
import logging
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from symbolizer.errors import FileError, blame, is_passing
from symbolizer.locks import ForkSafeLock

log = logging.getLogger(__name__)

Language = Literal["cxx", "d", "swift"]
SECONDS_PER_NAME = 0.25
_PROGRAM = Path(__file__).with_name("confined_child.py")
_lock = ForkSafeLock()
_idle: dict[int, "subprocess.Popen[bytes]"] = {}
"""The child that waits for a name, by its parent's pid: after a fork, it is not this process's."""


def ask_child(language: Language, raw: str) -> tuple[str, float]:
    """The demangled name, or `raw` if it has none within the limits; and the processor time spent.

    Raises `FileError`, which has been logged, if there is no child to be had.
    """
    try:
        with _lock, blame(sys.executable):
            name, seconds, missing = _exchange(json.dumps([language, raw]).encode() + b"\n")
    except FileError as error:
        if not is_passing(error.__cause__):
            _warn_once(str(error))
        raise
    if missing:
        _warn_once(f"the package {missing} is missing")
    return name or raw, seconds


def _exchange(question: bytes) -> tuple[str | None, float, str | None]:
    child = _idle.pop(os.getpid(), None)
    if child and child.poll() is not None:
        _stop(child)
        child = None
    child = child or _start()
    assert child.stdin and child.stdout
    answer = b""
    try:
        with suppress(BrokenPipeError):
            child.stdin.write(question)
            child.stdin.flush()
            answer = child.stdout.readline()
    finally:
        # After an interruption too, or this answer would be taken for that to the next name.
        if not (is_answered := answer.endswith(b"\n")):
            _stop(child)
    if not is_answered:
        return None, SECONDS_PER_NAME, None
    _idle[os.getpid()] = child
    name, seconds, missing = json.loads(answer)
    return name, seconds, missing


def _start() -> "subprocess.Popen[bytes]":
    # A preloaded profiler or sanitizer would clash with the child's timer and memory limit.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    return subprocess.Popen(
        [sys.executable, "-I", "-S", _PROGRAM, str(SECONDS_PER_NAME), *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
        start_new_session=True,
    )


def _stop(child: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), child:
        child.kill()


@atexit.register
def _stop_idle() -> None:
    if child := _idle.pop(os.getpid(), None):
        _stop(child)


@cache
def _warn_once(cause: str) -> None:
    log.warning("some names stay mangled: %s", cause)
