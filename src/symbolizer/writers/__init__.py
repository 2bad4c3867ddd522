"""A module for each output format. Each has `write(Resolved, stream, Weight)`."""

from importlib import import_module
from typing import IO, NamedTuple

from symbolizer.analysis.selection import Weight, first_event
from symbolizer.errors import UsageError
from symbolizer.model.resolved import Resolved


class Format(NamedTuple):
    name: str
    suffix: str
    holds_events: bool = False
    """It keeps several events apart."""
    is_binary: bool = False

    def write(self, resolved: Resolved, stream: IO[bytes], weight: Weight) -> None:
        module = import_module(f"{__name__}.{self.name.replace('-', '_')}")
        chosen = resolved if self.holds_events else first_event(resolved, self.name)
        module.write(chosen, stream, weight)


FORMATS = (Format("folded", ".folded"),)


def format_named(name: str) -> Format:
    for known in FORMATS:
        if known.name == name:
            return known
    names = ", ".join(known.name for known in FORMATS)
    raise UsageError(f"there is no format {name!r}; the formats are {names}")


def format_for(file_name: str) -> Format:
    """The format whose suffix a file has."""
    for known in FORMATS:
        if file_name.lower().endswith(known.suffix):
            return known
    suffixes = ", ".join(known.suffix for known in FORMATS)
    raise UsageError(f"pass format=, or a path that ends in one of {suffixes}")
