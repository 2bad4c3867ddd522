"""The command line. Each command is a module with a `command`, imported when it is called."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

import symbolizer
from symbolizer.cli.command_table import COMMANDS
from symbolizer.cli.terminal import say, show_warnings


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            outcome = super().invoke(ctx)
            sys.stdout.flush()
            return outcome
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


def _fail(message: str | None, status: int) -> None:
    if message:
        say(message)
    try:
        sys.stdout.flush()
    except OSError:  # or Python would complain of it again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(symbolizer.__version__, prog_name="symbolizer")
def commands() -> None:
    """Name the addresses in perf, pmcstat and JIT profiles, offline."""


def main() -> None:
    # numpy's BLAS starts a thread for each core as it is imported, and nothing here uses it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing makes many objects and no garbage, and nor is collecting of use just before exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    show_warnings()
    commands(prog_name="symbolizer")
