"""The options that choose and weigh samples."""

import math
from functools import wraps
from typing import Any

import click

from symbolizer.analysis.selection import Filter, Weight, chosen_weight
from symbolizer.cli.options import Command, event_option


def _span(_context: object, _option: object, value: str | None) -> list[float | None]:
    try:
        start, end = (float(part) if part.strip() else None for part in (value or ",").split(","))
        if 0 <= (start or 0) < (math.inf if end is None else end):
            return [start, end]
    except ValueError:
        pass
    raise click.BadParameter("write it as START,END in seconds, such as 1.5,4 or 10, or ,2")


_OPTIONS = (
    event_option,
    click.option("--pid", type=int, multiple=True, help="Use only this process. Repeatable."),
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
        "--weight",
        type=click.Choice([weight.value for weight in Weight]),
        help="Count samples, or add up their periods.  [default: samples, but a heap's bytes]",
    ),
)


def with_filter(command: Command) -> Command:
    """Add the options, and pass the command `chosen`, a `Filter`, and `weight`."""

    @wraps(command)
    def run(*arguments: Any, weight: str | None, **options: Any) -> None:
        event, pids, comms, time = map(options.pop, ("event", "pid", "comm", "time"))
        chosen = Filter(event, pids, comms, *time)
        command(*arguments, chosen=chosen, weight=chosen_weight(weight), **options)

    decorated: Command = run
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
