"""Answers in llvm-symbolizer's three styles."""

import json
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from symbolizer.model.locations import Location
from symbolizer.model.names import Frame
from symbolizer.model.printable import printable


class Answer(NamedTuple):
    kind: str
    """`CODE`, `DATA` or `FRAME`."""
    module: str
    address: int | None
    location: Location | None = None
    discriminator: int = 0
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Layout:
    style: str
    addresses: bool
    base_names: bool
    demangle: bool
    functions: bool
    inlines: bool
    pretty: bool

    def text(self, answer: Answer) -> str:
        """In the style `LLVM` or `GNU`."""
        head = ""
        if self.addresses and answer.address is not None:
            head = f"{answer.address:#x}: " if self.pretty else f"{answer.address:#x}\n"
        if answer.kind == "CODE":
            lines = self._code_lines(answer)
        elif answer.kind == "DATA":
            name, start, size = self._variable(answer.location)
            lines = [name or "??", f"{start} {size}", "??:?"]
        else:
            lines = ["??"]
        if self.style == "LLVM":
            lines.append("")
        return head + "".join(f"{printable(line)}\n" for line in lines)

    def json_text(self, value: object) -> str:
        indent, separators = (2, (",", ": ")) if self.pretty else (None, (",", ":"))
        return json.dumps(value, indent=indent, separators=separators, sort_keys=True) + "\n"

    def json_value(self, answer: Answer) -> dict[str, Any]:
        value: dict[str, Any] = {"ModuleName": answer.module}
        if answer.address is not None:
            value["Address"] = hex(answer.address)
        if answer.kind == "DATA":
            name, start, size = self._variable(answer.location)
            value["Data"] = {"Name": name, "Start": hex(start), "Size": hex(size)}
        elif answer.error:
            value["Error"] = {"Message": answer.error}
        elif answer.kind == "FRAME":
            value["Frame"] = []
        else:
            value["Symbol"] = symbols = list(map(self._json_frame, self._frames(answer.location)))
            symbols[0]["Discriminator"] = answer.discriminator
            if (found := answer.location) and found.start is not None:
                symbols[-1]["StartAddress"] = hex(found.start)
        return value

    def _json_frame(self, frame: Frame) -> dict[str, Any]:
        return {
            "FunctionName": self._name(frame) if self.functions else "",
            "FileName": self._file(frame),
            "Line": frame.line or 0,
            "Column": frame.column or 0,
            "Discriminator": 0,
            "StartAddress": "",
            "StartFileName": "",
            "StartLine": frame.start_line or 0,
        }

    def _code_lines(self, answer: Answer) -> list[str]:
        lines = []
        for depth, frame in enumerate(self._frames(answer.location)):
            name, place = (
                self._name(frame) or "??",
                f"{self._file(frame) or '??'}:{frame.line or 0}",
            )
            if self.style == "LLVM":
                place += f":{frame.column or 0}"
            elif answer.discriminator and not depth:
                place += f" (discriminator {answer.discriminator})"
            if not self.functions:
                lines.append(place)
            elif self.pretty:
                lines.append(f"{' (inlined by) ' if depth else ''}{name} at {place}")
            else:
                lines += [name, place]
        return lines

    def _frames(self, location: Location | None) -> Sequence[Frame]:
        if location is None or not location.frames:
            return [Frame(None)]
        if self.inlines:
            return location.frames
        innermost = location.frames[0]
        if self.style == "GNU":
            return [innermost]
        return [replace(innermost, function=location.function, raw_name=location.raw_name)]

    def _variable(self, location: Location | None) -> tuple[str, int, int]:
        """Its name, start and size."""
        if location is None:
            return "", 0, 0
        return self._name(location), location.start or 0, location.size or 0

    def _name(self, named: Frame | Location) -> str:
        return (named.function if self.demangle else named.raw_name) or ""

    def _file(self, frame: Frame) -> str:
        return posixpath.basename(frame.file or "") if self.base_names else frame.file or ""
