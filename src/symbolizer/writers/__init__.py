"""A module for each output format. Each has `write(Resolved, stream, Weight)`."""

import logging
from importlib import import_module
from typing import IO, NamedTuple

from symbolizer.analysis.selection import FormatName, Weight, event_names, first_event, weight_for
from symbolizer.errors import UsageError
from symbolizer.model.resolved import Resolved

_log = logging.getLogger(__name__)


class Format(NamedTuple):
    name: FormatName
    suffix: str
    holds_events: bool = False
    """It keeps several events apart."""
    is_binary: bool = False
    weighs_each_event: bool = False
    """Its `write` takes None for a weight, and then weighs each event as is usual for that."""
    is_signed: bool = False
    """It holds negative values."""

    def warning(self, resolved: Resolved) -> str | None:
        """What writing this profile would leave out."""
        names = event_names(resolved)
        if self.holds_events or len(names) < 2:
            return None
        return (
            f"{self.name} holds one event, so only {names[0]} is written; "
            f"choose {' or '.join(names[1:])} with --event"
        )

    def write(self, resolved: Resolved, stream: IO[bytes], weight: Weight | None) -> None:
        if warning := self.warning(resolved):
            _log.warning("%s: %s", resolved.profile.path, warning)
        module = import_module(f"{__name__}.{self.name.replace('-', '_')}")
        written = resolved if self.holds_events else first_event(resolved)
        usual = weight_for(written, weight, signed=self.is_signed)
        module.write(written, stream, weight if self.weighs_each_event else usual)


FORMATS = (
    Format("folded", ".folded"),
    Format("perf-script", ".txt", holds_events=True),
    Format("pprof", ".pb.gz", holds_events=True, is_binary=True, is_signed=True),
    Format(
        "otlp", ".otlp", holds_events=True, is_binary=True, weighs_each_event=True, is_signed=True
    ),
    Format("callgraph", ".graph", holds_events=True, weighs_each_event=True),
    Format("callgrind", ".callgrind", holds_events=True, weighs_each_event=True),
    Format("flamegraph", ".html"),
    Format("parquet", ".parquet", holds_events=True, is_binary=True, is_signed=True),
)


def format_named(name: str) -> Format:
    for known in FORMATS:
        if known.name == name:
            return known
    names = ", ".join(known.name for known in FORMATS)
    raise UsageError(f"there is no format {name!r}; the formats are {names}")


def format_for(file_name: str, otherwise: Format | None = None) -> Format:
    """The format whose suffix a file has."""
    for known in FORMATS:
        if file_name.lower().endswith(known.suffix):
            return known
    if otherwise:
        return otherwise
    suffixes = ", ".join(known.suffix for known in FORMATS)
    raise UsageError(f"pass format=, or a path that ends in one of {suffixes}")
