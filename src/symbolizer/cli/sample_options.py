"""What the commands share that choose, weigh and show samples."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import partial, wraps
from typing import Any, TypedDict

import click

from symbolizer.analysis.selection import Weight
from symbolizer.analysis.summary import coverage
from symbolizer.api.result import Result, merge
from symbolizer.api.sample_arguments import Span
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.options import Command, event_option, with_options
from symbolizer.cli.terminal import say
from symbolizer.files import Inputs, StrPath, is_regular
from symbolizer.threads import cores

_WORTH_WORKERS = 16
"""So many recordings repay the start of workers, each of which loads the binaries again."""


class Selection(TypedDict):
    """The keyword arguments of `Result.filter`."""

    event: str | None
    pid: tuple[int, ...]
    comm: tuple[str, ...]
    time: Span
    function: tuple[str, ...]
    tid: tuple[int, ...]
    module: tuple[str, ...]
    ignore: tuple[str, ...]
    hide: tuple[str, ...]
    show: tuple[str, ...]


def _span(_context: object, _option: object, value: str | None) -> Span:
    try:
        start, end = (float(part) if part.strip() else None for part in (value or ",").split(","))
        if 0 <= (start or 0) < (math.inf if end is None else end):
            return start, end
    except ValueError:
        pass
    raise click.BadParameter("write it as START,END in seconds, such as 1.5,4 or 10, or ,2")


_pattern_option = partial(click.option, metavar="REGEX", multiple=True)
_OPTIONS = (
    event_option,
    click.option("--pid", type=int, multiple=True, help="Use only this process. Repeatable."),
    click.option("--tid", type=int, multiple=True, help="Use only this thread. Repeatable."),
    click.option(
        "--comm", metavar="NAME", multiple=True, help="Use only threads of this name. Repeatable."
    ),
    click.option(
        "--time",
        metavar="START,END",
        callback=_span,
        help="Use only this span, in seconds after the first sample.",
    ),
    click.option(
        "--module",
        metavar="NAME",
        multiple=True,
        help="Use only the samples that were taken in this file. Repeatable.",
    ),
    click.option(
        "--focus",
        "function",
        metavar="FUNCTION",
        multiple=True,
        help="Use only the samples with this function in their stacks. Repeatable.",
    ),
    _pattern_option("--ignore", help="Drop the samples that have a matching frame."),
    _pattern_option("--hide", help="Drop the frames whose function, source file or module match."),
    _pattern_option("--show", help="Drop all frames but those that match."),
    click.option(
        "--weight",
        type=click.Choice([weight.value for weight in Weight]),
        help="Count samples, or add up their periods.  [default: samples, but a heap's bytes]",
    ),
)

fold_option = click.option(
    "--fold", is_flag=True, help="Take suffixes such as .cold, and JITs' addresses, off names."
)


def with_selection(command: Command) -> Command:
    """Add the options, and pass the command its `selection` and `weight`."""

    @wraps(command)
    def run(*arguments: Any, **options: Any) -> None:
        selection = {name: options.pop(name) for name in Selection.__annotations__}
        command(*arguments, selection=selection, **options)

    return with_options(run, _OPTIONS)


def symbolize_each(
    symbolizer: Symbolizer, paths: Sequence[str], *, lines: bool
) -> Iterator[Result]:
    """Each recording among these files and folders."""
    from symbolizer.formats.folders import recordings_in

    if _suit_workers(found := recordings_in(paths)):
        from symbolizer.batch import named_by_workers

        return named_by_workers(symbolizer.settings, found, lines=lines)
    return (symbolizer.symbolize(path, lines=lines) for path in found)


def symbolize_all(symbolizer: Symbolizer, paths: Sequence[str], *, lines: bool) -> Result:
    """One recording, or several together."""
    if len(paths) == 1 and not os.path.isdir(paths[0]):  # noqa: PTH112 (pathlib may raise)
        return symbolizer.symbolize(paths[0], lines=lines)
    from symbolizer.formats.folders import recordings_in

    if _suit_workers(found := recordings_in(paths)):
        from symbolizer.batch import merged_by_workers

        return merged_by_workers(symbolizer.settings, found, lines=lines)
    return merge(symbolizer.symbolize(path, lines=lines) for path in found)


def _suit_workers(recordings: Sequence[StrPath]) -> bool:
    """Workers cannot read this process's pipes."""
    return len(recordings) >= _WORTH_WORKERS and cores() > 1 and all(map(is_regular, recordings))


def selected(result: Result, selection: Selection, *, fold: bool = False) -> Result:
    if fold:
        result = result.fold()
    return result.filter(**selection)


def sum_up(result: Result, prefix: str = "") -> None:
    """One line on standard error about unnamed frames, unverified files and cut stacks."""
    if line := coverage(result.resolved).line():
        say(f"{prefix}{line}; `symbolizer doctor` says why")


def refuse_to_replace(recordings: Sequence[str], output: str) -> None:
    """Writing would refuse too, but only after all the work."""
    from symbolizer.formats.folders import recordings_in

    Inputs(recordings=frozenset(map(str, recordings_in(recordings)))).refuse_to_replace(output)
