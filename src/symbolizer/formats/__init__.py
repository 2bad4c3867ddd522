"""The readers of recordings. Each is a function from an `Input` to a `Profile`."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import IO

from symbolizer.errors import FormatError, blame
from symbolizer.files import StrPath
from symbolizer.formats import signatures
from symbolizer.formats.input import Input, Preload, open_input
from symbolizer.model.profile import Profile

_log = logging.getLogger(__name__)


class UnknownFormat(FormatError):
    """A file that is no recording at all, as against a damaged one."""


# Each format's reader, its title, and a test of a file's first bytes. Text formats come late, as it
# takes longest to rule them out.
_FORMATS: tuple[tuple[str, str, Callable[[bytes], object]], ...] = (
    ("perf.read", "perf.data", signatures.is_perf_data),
    ("parquet.read", "our own Parquet files", lambda head: head.startswith(b"PAR1")),
    ("pmclog.read", "hwpmc logs", signatures.is_pmclog),
    ("pprof.read", "pprof", signatures.is_pprof),
    ("otlp.read", "OTLP profiles", signatures.is_otlp),
    ("pmclog.read_text", "`pmcstat -R` text", signatures.is_pmcstat_text),
    ("gperftools.read", "gperftools' CPU profiles", signatures.gperftools_cpu_header),
    ("gperftools.read", "its and jemalloc's heap profiles", signatures.heap_header),
    ("gperftools.read", "contention profiles", signatures.is_contention_profile),
    ("counted.read", "bpftrace's and bcc's counted stacks", signatures.is_counted),
    ("counted.read_folded", "folded stacks", signatures.is_folded),
    ("perf_script.read", "`perf script` text", signatures.is_perf_script),
)


def read_profile(source: StrPath | IO[bytes]) -> Profile:
    """Read a recording in any format, from a path, a binary stream, or "-" for standard input."""
    return read_recording(open_recording(source))


def open_recording(source: StrPath | IO[bytes]) -> Input:
    return open_input(source, _format_of)


def read_recording(opened: Input, preload: Preload | None = None) -> Profile:
    module, reader = opened.format.split(".")
    with blame(opened.path):
        read = getattr(import_module(f"{__name__}.{module}"), reader)
        # Only perf.data lists its binaries apart from its samples.
        profile: Profile = read(opened, preload) if module == "perf" else read(opened)
    profile = replace(profile, inputs=opened.inputs, warnings=(*opened.warnings, *profile.warnings))
    if profile.system.recorded_at is None:
        system = profile.system._replace(recorded_at=_time_of(opened, profile.format))
        profile = replace(profile, system=system)
    for warning in profile.warnings:
        _log.warning("%s: %s", profile.path, warning)
    return profile


def _time_of(opened: Input, format: str) -> float | None:
    """For a recording that does not say when it ended. A batch notes that of what it converts."""
    if format in ("folded", "perf-script") and opened.modified is not None:
        from symbolizer.formats.receipts import Receipt

        receipt = Receipt.of_output(Path(os.path.realpath(opened.path)))
        if receipt and isinstance(receipt.recorded_at, float):
            return receipt.recorded_at
    return opened.modified


def _format_of(head: bytes) -> str:
    for reader, _, recognizes in _FORMATS:
        if recognizes(head):
            return reader
    titles = ", ".join(title for _, title, _ in _FORMATS)
    raise UnknownFormat(signatures.mistake(head) or f"not a recording; the formats are {titles}")
