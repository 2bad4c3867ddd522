"""`symbolizer llvm-symbolizer`: that tool's options, and its protocol of a request on each line."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import click
import numpy as np

from symbolizer import __version__
from symbolizer.api.module import Module
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.llvm_answers import Answer, Layout
from symbolizer.cli.lookup_text import waiting_lines
from symbolizer.cli.options import with_symbolizer
from symbolizer.cli.terminal import say, standard_output
from symbolizer.columns.arrays import LAST
from symbolizer.errors import Error, FileError, UsageError, blame

_SPELLINGS = (
    (r"^--?inlining(=true)?$", "--inlines"),
    (r"^--?inlining=false$", "--no-inlines"),
    (r"^--?demangle=true$", "--demangle"),
    (r"^--?demangle=false$", "--no-demangle"),
    (r"^--functions$", "-f"),
    (r"^-f=", "--functions="),
    (r"^-e=", "--obj="),
    (r"^--debug-file-directory\b", "--search"),
)
"""Its other ways to write an option, which click does not have."""
_NEEDLESS = re.compile(
    r"--(default-arch=.*|cache-size=.*|no-debuginfod|no-untag-addresses|relative-address)"
)
"""These change nothing for ELF, or say what holds here anyway."""
_REQUEST = re.compile(
    r"""(?:(?P<kind>CODE|DATA|FRAME)\ )?\s*
    (?:(?:FILE:|(?P<is_id>BUILDID:))?(?P<module>"[^"]*"|'[^']*'|\S+)\s+)??
    (?P<address>0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,22}|[1-9][0-9]{0,19})\s*""",
    re.VERBOSE,
)
_MOST_OPEN_MODULES = 64


class _Target(NamedTuple):
    name: str
    is_build_id: bool


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A sanitizer passes no options of its user's, but it does pass the environment."""
        try:
            args = [*shlex.split(os.environ.get("LLVM_SYMBOLIZER_OPTS", "")), *args]
        except ValueError as error:
            raise UsageError(f"LLVM_SYMBOLIZER_OPTS: {error}") from error
        for theirs, ours in _SPELLINGS:
            args = [re.sub(theirs, ours, argument) for argument in args]
        return super().parse_args(ctx, [one for one in args if not _NEEDLESS.fullmatch(one)])


@click.command("llvm-symbolizer", cls=_Command)
@click.argument("requests", metavar="[REQUEST]...", nargs=-1)
@click.option("-e", "--obj", "--exe", metavar="FILE", help="The binary of every request.")
@click.option("--build-id", metavar="HEX", help="The same, by its build-id.")
@click.option(
    "--output-style",
    "style",
    type=click.Choice(["LLVM", "GNU", "JSON"]),
    default="LLVM",
    help="The layout of answers.",
)
@click.option("-a", "--addresses", "--print-address", is_flag=True, help="Print each address.")
@click.option("-s", "--basenames", "base_names", is_flag=True, help="Print no folders.")
@click.option("-p", "--pretty-print", "pretty", is_flag=True, help="Print a line for each frame.")
@click.option("-C", "--demangle/--no-demangle", default=True, help="Demangle names (the default).")
@click.option("-i", "--inlines/--no-inlines", default=True, help="Inlined frames (the default).")
@click.option(
    "--functions",
    type=click.Choice(["linkage", "none"]),
    default="linkage",
    help="Whether to print function names.",
)
@click.option("-f", is_flag=True, hidden=True, expose_value=False)
@click.option("--adjust-vma", default="0", metavar="OFFSET", help="Subtract it from each address.")
@click.version_option(__version__, "-v", "--version", prog_name="symbolizer")
@with_symbolizer
def command(
    symbolizer: Symbolizer,
    requests: tuple[str, ...],
    obj: str | None,
    build_id: str | None,
    functions: str,
    adjust_vma: str,
    **options: Any,
) -> None:
    """Stand in for llvm-symbolizer, as for a sanitizer or pprof.

    A request is [CODE|DATA] [FILE|BUILDID:HEX] ADDRESS. Without any, each line of standard input
    is answered as it arrives.
    """
    layout = Layout(functions=functions != "none", **options)
    try:
        bias = _number(adjust_vma)
    except ValueError as error:
        raise UsageError(f"--adjust-vma must be a number, not {adjust_vma!r}") from error
    given = _Target(build_id, True) if build_id else _Target(obj, False) if obj else None
    server = _Server(symbolizer, given, bias)
    with standard_output() as out:
        for lines, is_last in [(requests, True)] if requests else _from_standard_input():
            answers = server.answer(lines, is_last=is_last)
            texts: Iterable[str]
            if layout.style != "JSON":
                texts = map(layout.text, answers)
            elif requests:
                texts = [layout.json_text(list(map(layout.json_value, answers)))]
            else:
                texts = map(layout.json_text, map(layout.json_value, answers))
            out.writelines(map(str.encode, texts))
            out.flush()


def _from_standard_input() -> Iterator[tuple[Sequence[str], bool]]:
    with blame("standard input"):
        for text, is_last in waiting_lines(0):
            yield list(map(os.fsdecode, text.splitlines())), is_last


def _number(text: str) -> int:
    """As in C."""
    return int(text, 8) if text.startswith("0") and text.isdigit() else int(text, 0)


class _Server:
    """Every request gets an answer, however bad it is, as the caller waits for one."""

    def __init__(self, symbolizer: Symbolizer, given: _Target | None, bias: int) -> None:
        self._symbolizer, self._given, self._bias = symbolizer, given, bias
        self._module = lru_cache(_MOST_OPEN_MODULES)(self._open)
        self._warn = lru_cache(_MOST_OPEN_MODULES)(say)  # and so once for each message
        if given:
            self._module(given)

    def answer(self, lines: Sequence[str], *, is_last: bool) -> list[Answer]:
        answers: list[Answer] = []
        batches: dict[tuple[_Target, str], list[int]] = defaultdict(list)
        for line in lines:
            request = _REQUEST.fullmatch(line)
            target = self._target_of(request) if request else None
            if request and target and (address := _number(request["address"])) <= LAST:
                kind = request["kind"] or "CODE"
                batches[target, kind].append(len(answers))
                answers.append(Answer(kind, target.name, address))
            else:
                self._warn(f"not a request for an address in one binary: {line[:200]!r}")
                answers.append(Answer("CODE", self._given.name if self._given else line, None))
        for (target, kind), places in batches.items():
            if kind != "FRAME":  # Local variables are not read.
                asked = [answers[place] for place in places]
                for place, answer in zip(
                    places, self._look_up(target, asked, is_last), strict=True
                ):
                    answers[place] = answer
        return answers

    def _target_of(self, request: re.Match[str]) -> _Target | None:
        if (name := request["module"]) is None:
            return self._given
        if name[0] in "\"'":
            name = name[1:-1]
        return None if self._given else _Target(name, bool(request["is_id"]))

    def _open(self, target: _Target) -> Module:
        if target.is_build_id:
            return self._symbolizer.module(build_id=target.name)
        return self._symbolizer.module(target.name)

    def _look_up(self, target: _Target, asked: Sequence[Answer], is_last: bool) -> list[Answer]:
        try:
            module = self._module(target)
        except Error as error:
            self._warn(str(error))
            cause = error.cause if isinstance(error, FileError) else str(error)
            return [answer._replace(error=cause) for answer in asked]
        addresses = np.array([answer.address for answer in asked], np.uint64)
        addresses -= np.uint64(self._bias & LAST)
        is_code = asked[0].kind == "CODE"
        if is_code and is_last:
            module.binary.expect_only(addresses)
        found = module.lookup(addresses, lines=is_code, data=not is_code)
        discriminators = module.binary.discriminators.lookup(addresses).tolist()
        return [
            answer._replace(location=location, discriminator=discriminator)
            for answer, location, discriminator in zip(asked, found, discriminators, strict=True)
        ]
