"""The `symbolizer` command itself: it calls the others, and makes one line of each failure."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NoReturn

import click

import symbolizer
from symbolizer.cli.terminal import discard, say

COMMANDS = (
    "report",
    "convert",
    "diff",
    "trend",
    "annotate",
    "lookup",
    "filter",
    "doctor",
    "archive",
    "symbols",
    "llvm-symbolizer",
    "batch",
    "cache",
)
"""Each is a module here with a `command`, and is imported when it is called."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = f"{__package__}.{cmd_name.replace('-', '_')}"
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(module).command
        if "_SYMBOLIZER_COMPLETE" in os.environ:  # click completes file names only for a `Path`
            for parameter in command.params:
                if parameter.type is click.STRING:
                    parameter.type = click.Path()
        return command

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _reporting_failures():  # --help and --version print from here
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting_failures():
            return super().invoke(ctx)


@contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except symbolizer.UsageError as error:
        _fail(str(error), 2)
    except symbolizer.Error as error:
        _fail(str(error), 1)
    except MemoryError:
        _fail("out of memory", 1)
    except BrokenPipeError:
        _fail(None, 0)
    except OSError as error:
        _fail(f"{error.filename or 'standard output'}: {error.strerror or error}", 1)
    except KeyboardInterrupt:
        _fail(None, 128 + signal.SIGINT)


def _fail(message: str | None, status: int) -> NoReturn:
    if message:
        say(message)
    try:
        sys.stdout.flush()
    except OSError:
        discard(sys.stdout)
    sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(symbolizer.__version__, prog_name="symbolizer")
def commands() -> None:
    """Name the addresses in perf, pmcstat and JIT profiles, offline."""
