"""`symbolizer llvm-symbolizer`: that tool's options, and its protocol of a request on each line."""

import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import click
import numpy as np

from symbolizer import __version__
from symbolizer.api.module import Module
from symbolizer.api.symbolizer import Symbolizer
from symbolizer.cli.lookup import C_NUMBER, c_number, waiting_lines
from symbolizer.cli.options import with_symbolizer
from symbolizer.cli.terminal import say, standard_output
from symbolizer.columns.arrays import LAST
from symbolizer.errors import Error, FileError, UsageError
from symbolizer.model.locations import Location
from symbolizer.model.names import Frame
from symbolizer.model.printable import printable
from symbolizer.model.status import Status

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
    rf"""(?:(?P<kind>CODE|DATA|FRAME)\ )?\s*
    (?:(?:FILE:|(?P<is_id>BUILDID:))?(?P<module>"[^"]*"|'[^']*'|\S+)\s+)??
    (?P<address>{C_NUMBER})\s*""",
    re.VERBOSE,
)
_MOST_OPEN_MODULES = 64
_NOWHERE = Location(function=None, module=None, status=Status.UNMAPPED, frames=())

_Json = dict[str, Any]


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
    try:
        bias = c_number(adjust_vma)
    except ValueError as error:
        raise UsageError(f"--adjust-vma must be a number, not {adjust_vma!r}") from error
    layout = _Layout(functions=functions != "none", **options)
    given = _Target(build_id, True) if build_id else _Target(obj, False) if obj else None
    server = _Server(symbolizer, given, bias, layout)
    arriving = (
        (map(os.fsdecode, bytes(text).splitlines()), ends) for text, ends in waiting_lines()
    )
    with standard_output() as out:
        for lines, is_last in [(requests, True)] if requests else arriving:
            answers = server.answer(lines, is_last=is_last)
            if layout.style == "JSON":  # Those to arguments are one array.
                texts = map(layout.as_json, [list(answers)] if requests else answers)
            else:
                texts = map(layout.as_text, answers)
            out.writelines(map(str.encode, texts))
            out.flush()


@dataclass(frozen=True, kw_only=True)
class _Layout:
    """An answer is made as llvm-symbolizer's JSON. The styles `LLVM` and `GNU` show parts of it."""

    style: str
    addresses: bool
    base_names: bool
    demangle: bool
    functions: bool
    inlines: bool
    pretty: bool

    def code(self, location: Location, discriminator: int) -> _Json:
        frames = location.frames or [Frame(None)]
        symbols = list(map(self._symbol, frames if self.inlines else frames[:1]))
        if self.functions and not self.inlines and self.style != "GNU":
            symbols[0]["FunctionName"] = self._name(location)
        symbols[0]["Discriminator"] = discriminator
        if location.start is not None:
            symbols[-1]["StartAddress"] = hex(location.start)
        return {"Symbol": symbols}

    def data(self, location: Location) -> _Json:
        start, size = hex(location.start or 0), hex(location.size or 0)
        return {"Data": {"Name": self._name(location), "Start": start, "Size": size}}

    def _symbol(self, frame: Frame) -> _Json:
        file = frame.file or ""
        return {
            "FunctionName": self._name(frame) if self.functions else "",
            "FileName": file.rpartition("/")[2] if self.base_names else file,
            "Line": frame.line or 0,
            "Column": frame.column or 0,
            "Discriminator": 0,
            "StartAddress": "",
            "StartFileName": "",
            "StartLine": frame.start_line or 0,
        }

    def _name(self, named: Frame | Location) -> str:
        return (named.function if self.demangle else named.raw_name) or ""

    def as_json(self, value: object) -> str:
        indent, separators = (2, (",", ": ")) if self.pretty else (None, (",", ":"))
        return json.dumps(value, indent=indent, separators=separators, sort_keys=True) + "\n"

    def as_text(self, answer: _Json) -> str:
        if data := answer.get("Data"):
            lines = [
                data["Name"] or "??",
                f"{int(data['Start'], 0)} {int(data['Size'], 0)}",
                "??:?",
            ]
        elif "Frame" in answer:
            lines = ["??"]
        else:
            lines = self._code_lines(answer.get("Symbol") or [self._symbol(Frame(None))])
        if not "".join(lines).isprintable():
            lines = list(map(printable, lines))
        text = "\n".join(lines) + ("\n\n" if self.style == "LLVM" else "\n")
        if self.addresses and "Address" in answer:
            return (": " if self.pretty else "\n").join([answer["Address"], text])
        return text

    def _code_lines(self, symbols: list[_Json]) -> list[str]:
        lines = []
        for depth, symbol in enumerate(symbols):
            name = symbol["FunctionName"] or "??"
            place = f"{symbol['FileName'] or '??'}:{symbol['Line']}"
            if self.style == "LLVM":
                place += f":{symbol['Column']}"
            elif symbol["Discriminator"]:
                place += f" (discriminator {symbol['Discriminator']})"
            if not self.functions:
                lines.append(place)
            elif self.pretty:
                lines.append(f"{' (inlined by) ' if depth else ''}{name} at {place}")
            else:
                lines += [name, place]
        return lines


class _Server:
    """Every request gets an answer, however bad it is, as the caller waits for one."""

    def __init__(
        self, symbolizer: Symbolizer, given: _Target | None, bias: int, layout: _Layout
    ) -> None:
        self._symbolizer, self._given, self._bias, self._layout = symbolizer, given, bias, layout
        self._module = lru_cache(_MOST_OPEN_MODULES)(self._open)
        self._warn = lru_cache(_MOST_OPEN_MODULES)(say)  # and so once for each message
        if given:
            self._module(given)

    def answer(self, lines: Iterable[str], *, is_last: bool) -> Iterator[_Json]:
        """The addresses of one binary and one kind are looked up together."""
        batches: dict[tuple[_Target, str], list[int]] = defaultdict(list)
        asked: list[tuple[_Json, tuple[_Target, str] | None]] = []
        for line in lines:
            request = _REQUEST.fullmatch(line)
            target = self._target_of(request) if request else None
            if request and target and (address := c_number(request["address"])) <= LAST:
                batch = target, request["kind"] or "CODE"
                batches[batch].append(address)
                asked.append(({"ModuleName": target.name, "Address": hex(address)}, batch))
            else:
                self._warn(f"not a request for an address in one binary: {line[:200]!r}")
                asked.append(({"ModuleName": self._given.name if self._given else line}, None))
        found = {batch: self._look_up(*batch, own, is_last) for batch, own in batches.items()}
        for echo, key in asked:
            yield echo | (next(found[key]) if key else self._layout.code(_NOWHERE, 0))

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

    def _look_up(
        self, target: _Target, kind: str, addresses: list[int], is_last: bool
    ) -> Iterator[_Json]:
        if kind == "FRAME":  # Local variables are not read.
            return repeat({"Frame": []})
        try:
            module = self._module(target)
        except Error as error:
            self._warn(str(error))
            failure = {"Message": error.cause if isinstance(error, FileError) else str(error)}
            return repeat(self._layout.data(_NOWHERE) if kind == "DATA" else {"Error": failure})
        link_addresses = np.array(addresses, np.uint64) - np.uint64(self._bias & LAST)
        if kind == "DATA":
            return map(self._layout.data, module.lookup(link_addresses, data=True))
        if is_last:
            module.binary.expect_only(link_addresses)
        found = module.lookup(link_addresses, lines=True)
        discriminators = module.binary.discriminators.lookup(link_addresses).tolist()
        return map(self._layout.code, found, discriminators)
