"""What a release's manual or `--help` shows keeps working. `released_api.txt` lists it.

`python -m tests.api.test_public_api` prints what is not on the list. At a release, add those of
its lines that the manual shows. A default of `...` may be any, as long as there is one.
"""

import dataclasses
import enum
import inspect
import re

import click

import symbolizer
from symbolizer.cli.group import commands
from tests.support.tools import ROOT

RELEASED = ROOT / "tests" / "frozen" / "released_api.txt"


def call_lines(name, function):
    """A line for each parameter: its position unless it is keyword-only, and its plain default."""
    yield f"{name}()"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name in ("self", "cls"):
            continue
        place = "*" if parameter.kind is parameter.KEYWORD_ONLY else position
        default = parameter.default
        is_plain = isinstance(default, int | str | tuple | None)
        suffix = "" if default is parameter.empty else f"={default!r}" if is_plain else "=..."
        yield f"{name}({place}: {parameter.name}{suffix})"


def class_lines(name, kind):
    yield name
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in kind)
        return
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
    for base in (base for base in kind.__mro__ if base.__module__.startswith("symbolizer")):
        for member in (member for member in vars(base) if not member.startswith("_")):
            value = getattr(kind, member)
            is_call = inspect.isfunction(value) or inspect.ismethod(value)
            yield from call_lines(f"{name}.{member}", value) if is_call else [f"{name}.{member}"]


def command_lines(name, command):
    yield name
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            for flag in parameter.opts:
                yield f"{name} {flag}"
                yield from (
                    f"{name} {flag} {choice}" for choice in getattr(parameter.type, "choices", ())
                )
    for inner_name, inner in getattr(command, "commands", {}).items():
        yield from command_lines(f"{name} {inner_name}", inner)


def present_api():
    lines = set(call_lines("Symbolizer", symbolizer.Symbolizer))
    for name in symbolizer.__all__:
        value = getattr(symbolizer, name)
        lines.update(
            class_lines(name, value) if inspect.isclass(value) else call_lines(name, value)
        )
    for name in commands.list_commands(None):
        lines.update(command_lines(f"symbolizer {name}", commands.get_command(None, name)))
    return lines


def test_nothing_that_was_released_is_gone_or_changed():
    present = present_api()
    without_defaults = {re.sub(r"=.*\)$", ")", line) for line in present}  # gaining one is no break
    with_any_default = {re.sub(r"=.*\)$", "=...)", line) for line in present}
    released = set(RELEASED.read_text().splitlines())
    assert released - present - without_defaults - with_any_default == set()


if __name__ == "__main__":
    print("\n".join(sorted(present_api() - set(RELEASED.read_text().splitlines()))))
