"""`symbolizer filter`."""

import fcntl
import os
import stat
import sys
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase
from typing import IO

import click

from symbolizer import compression
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.log_names import LogNamer
from symbolizer.cli.options import with_symbolizer
from symbolizer.cli.terminal import say, standard_output
from symbolizer.errors import FormatError, blame
from symbolizer.formats.input import LONGEST_LINE

_BATCH_BYTES, _PIPE_BYTES = 8 << 20, 1 << 20


@click.command("filter")
@click.argument("log", default="-")
@click.option(
    "--lines/--no-lines", default=True, help="Add files, lines and inlined frames.  [default: on]"
)
@with_symbolizer
def command(symbolizer: Symbolizer, log: str, lines: bool) -> None:
    """Copy a log to standard output, and name the frames in it.

    It knows the frames of sanitizers, of glibc's backtrace_symbols, of systemd-coredump and of
    bpftrace's build_id stacks. Without LOG, each line of standard input is answered as it arrives.
    """
    namer = LogNamer(symbolizer, lines=lines)
    with standard_output() as out:
        copy_named(log, namer, out)
    if line := namer.summary():
        say(line)


def copy_named(log: str, namer: LogNamer, out: IO[bytes]) -> None:
    name, source = ("standard input", 0) if log == "-" else (log, log)
    with blame(name):
        status = os.stat(source)  # noqa: PTH116 (it may be a descriptor)
    namer.logged_at = status.st_mtime if stat.S_ISREG(status.st_mode) else None
    pending, is_too_long = bytearray(), False
    for block in _blocks(name, source):
        if is_too_long:
            rest_of_line, newline, block = block.partition(b"\n")
            out.write(rest_of_line + newline)
            is_too_long = not newline
        if end := block.rfind(b"\n") + 1:
            namer.write(b"".join((pending, memoryview(block)[:end])), out)
            pending.clear()
        pending += block[end:]
        if len(pending) > LONGEST_LINE:
            say(f"warning: a line longer than {LONGEST_LINE >> 20} MiB is copied unread")
            out.write(pending)
            pending, is_too_long = bytearray(), True
        out.flush()
    namer.write(bytes(pending), out)


def _blocks(name: str, source: str | int) -> Iterator[bytes]:
    """What has arrived of a log, decompressed. It waits only when nothing has."""
    with blame(name), open(source, "rb", closefd=source != 0) as file:
        if sys.platform == "linux":
            with suppress(OSError):  # it is no pipe, or may not grow
                fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        head = file.peek(compression.MAGIC_SIZE)
        if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            raise FormatError("UTF-16 text; save it as UTF-8")
        is_packed = compression.is_compressed(head)
        content: BufferedIOBase = compression.decompressing(file, head) if is_packed else file
        with compression.codec_errors():
            while head and (block := content.read1(_BATCH_BYTES)):
                yield block
