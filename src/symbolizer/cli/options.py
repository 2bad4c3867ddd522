"""The options that commands share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

import click

from symbolizer.cli.terminal import progress_bars
from symbolizer.files import is_regular

Command = Callable[..., None]


def _by_process(_context: object, _option: object, values: tuple[str, ...]) -> list[Any]:
    files: list[Any] = []
    for value in values:
        pid, _, path = value.partition("=")
        files.append((int(pid), path) if path and pid.isdecimal() else value)
    return files


def _by_mapping(_context: object, _option: object, values: tuple[str, ...]) -> dict[str, str]:
    parts = [value.partition("=") for value in values]
    if not all(name and path for name, _, path in parts):
        raise click.BadParameter("write it as NAME=FILE or START=FILE")
    return {name: path for name, _, path in parts}


def _with_bias(_context: object, _option: object, values: tuple[str, ...]) -> list[Any]:
    files: list[Any] = []
    for value in values:
        split = re.fullmatch(r"(?is)(.+)@(-?(0x)?[0-9a-f]{1,16})", value)
        files.append((split[1], int(split[2], 16)) if split and not is_regular(value) else value)
    return files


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
        "--strict", is_flag=True, help="Take names only from files that an id or the code proves."
    ),
    "assume": click.option(
        "--assume", is_flag=True, help="Take names also from files of which only the name agrees."
    ),
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
lines_option = click.option("--lines", is_flag=True, help="Add files, lines and inlined frames.")
event_option = click.option("--event", metavar="NAME", help="Use only this event's samples.")


def with_symbolizer(command: Command, **internal_settings: Any) -> Command:
    """Add the options of a `Symbolizer`, and pass the command one as its first argument."""

    @wraps(command)
    def run(**options: Any) -> None:
        from symbolizer.api.symbolizer import Symbolizer

        given = {name: options.pop(name) for name in _SETTINGS}
        with progress_bars() as progress:
            symbolizer = Symbolizer(**given, progress=progress)
            if internal_settings:
                settings = replace(symbolizer.settings, **internal_settings)
                symbolizer = Symbolizer.from_settings(settings)
            with symbolizer:
                command(symbolizer, **options)

    return with_options(run, list(_SETTINGS.values()))


def with_options(command: Command, options: Sequence[Callable[[Command], Command]]) -> Command:
    """`--help` lists them in this order."""
    for option in reversed(options):
        command = option(command)
    return command
