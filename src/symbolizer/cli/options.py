"""The options that commands share."""

import re
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from symbolizer.cli.terminal import progress_bars, say
from symbolizer.files import is_regular

if TYPE_CHECKING:
    from symbolizer.api.result import Result

Command = Callable[..., None]


def _by_process(_context: object, _option: object, values: tuple[str, ...]) -> list[Any]:
    parts = ((value, *value.partition("=")) for value in values)
    return [
        (int(pid), path) if path and pid.isdecimal() else value for value, pid, _, path in parts
    ]


def _by_mapping(_context: object, _option: object, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=")[::2] for value in values]
    if not all(name and path for name, path in pairs):
        raise click.BadParameter("write it as NAME=FILE or START=FILE")
    return dict(pairs)


def _with_bias(_context: object, _option: object, values: tuple[str, ...]) -> list[Any]:
    parts = ((value, re.fullmatch(r"(?is)(.+)@(-?(0x)?[0-9a-f]{1,16})", value)) for value in values)
    return [
        (split[1], int(split[2], 16)) if split and not is_regular(value) else value
        for value, split in parts
    ]


_SETTINGS = {
    "search": click.option(
        "--search",
        multiple=True,
        metavar="PATH",
        help="A file, folder, archive, container image or package to look in. Repeatable.",
    ),
    "sysroot": click.option(
        "--sysroot",
        metavar="PATH",
        help="The recording machine's root: a folder, a container image or a package.",
    ),
    "maps": click.option(
        "--map",
        "maps",
        multiple=True,
        metavar="NAME_OR_START=FILE",
        callback=_by_mapping,
        help="Use FILE for this mapping.",
    ),
    "kallsyms": click.option("--kallsyms", metavar="FILE", help="The recorded kernel's symbols."),
    "vmlinux": click.option("--vmlinux", metavar="FILE", help="The recorded kernel's image."),
    "jit_maps": click.option(
        "--jit-map",
        "jit_maps",
        multiple=True,
        metavar="[PID=]FILE",
        callback=_by_process,
        help="A perf map or jitdump.",
    ),
    "translations": click.option(
        "--translate",
        "translations",
        multiple=True,
        metavar="[PID=]PATH",
        callback=_by_process,
        help="DynamoRIO's log or log folder, QEMU's perf map, or lines of START SIZE ORIGIN.",
    ),
    "origins": click.option(
        "--origin",
        "origins",
        multiple=True,
        metavar="FILE[@BIAS]",
        callback=_with_bias,
        help="A guest program or library that translated addresses lie in. Repeatable.",
    ),
    "debuginfod": click.option(
        "--debuginfod", is_flag=True, help="Download from the servers in DEBUGINFOD_URLS."
    ),
    "strict": click.option(
        "--strict", is_flag=True, help="Withhold names from files that cannot be verified."
    ),
}

lines_option = click.option("--lines", is_flag=True, help="Add files, lines and inlined frames.")
event_option = click.option("--event", metavar="NAME", help="Use only this event's samples.")


def with_symbolizer(command: Command) -> Command:
    """Add the options of a `Symbolizer`, and pass the command one as its first argument."""

    @wraps(command)
    def run(**options: Any) -> None:
        from symbolizer.api.symbolizer import Symbolizer

        settings = {name: options.pop(name) for name in _SETTINGS}
        with progress_bars() as progress, Symbolizer(**settings, progress=progress) as symbolizer:
            command(symbolizer, **options)

    decorated: Command = run
    for option in reversed(_SETTINGS.values()):
        decorated = option(decorated)
    return decorated


def sum_up(result: "Result") -> None:
    """One line on standard error about unnamed frames, unverified files and cut stacks."""
    from symbolizer.analysis.summary import coverage

    if line := coverage(result.resolved).line():
        say(f"{line}; `symbolizer doctor` says why")
