"""A module for each input format. Each has `read(Input) -> Profile`, and may have
`listed_builds(Input)`.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import IO

from symbolizer.errors import FormatError, blame
from symbolizer.files import StrPath
from symbolizer.formats import signatures
from symbolizer.formats.input import Input, open_input
from symbolizer.model.changes import RecordedFile
from symbolizer.model.profile import Profile

_log = logging.getLogger(__name__)


class UnknownFormat(FormatError):
    """A file that is no recording at all, as against a damaged one."""


# The module that reads each, its title, and a test of a file's first bytes. Text formats come late,
# as it takes longest to rule them out.
_FORMATS: tuple[tuple[str, str, Callable[[bytes], object]], ...] = (
    ("perf", "perf.data", signatures.is_perf_data),
    ("parquet", "our own Parquet files", lambda head: head.startswith(b"PAR1")),
    ("pmclog", "hwpmc logs", signatures.is_pmclog),
    ("pprof", "pprof", signatures.is_pprof),
    ("otlp", "OTLP profiles", signatures.is_otlp),
    ("pmclog", "`pmcstat -R` text", signatures.is_pmcstat_text),
    ("gperftools", "gperftools' CPU profiles", signatures.gperftools_cpu_header),
    ("gperftools", "its and jemalloc's heap profiles", signatures.heap_header),
    ("gperftools", "contention profiles", signatures.is_contention_profile),
    ("counted", "bpftrace's and bcc's counted stacks", signatures.is_counted),
    ("counted", "folded stacks", signatures.is_folded),
    ("perf_script", "`perf script` text", signatures.is_perf_script),
)


def read_profile(source: StrPath | IO[bytes]) -> Profile:
    """Read a recording in any format, from a path, a binary stream, or "-" for standard input."""
    return read_recording(open_recording(source))


def open_recording(source: StrPath | IO[bytes]) -> Input:
    return open_input(source, _format_of)


def listed_builds(opened: Input) -> list[RecordedFile]:
    """The files whose build-ids can be had without reading the samples."""
    lister = getattr(_reader_of(opened), "listed_builds", None)
    with blame(opened.path):
        return lister(opened) if lister else []


def read_recording(opened: Input) -> Profile:
    with blame(opened.path):
        profile: Profile = _reader_of(opened).read(opened)
    profile = replace(profile, inputs=opened.inputs, warnings=(*opened.warnings, *profile.warnings))
    if profile.system.recorded_at is None:
        system = replace(profile.system, recorded_at=_time_of(opened, profile.format))
        profile = replace(profile, system=system)
    for warning in profile.warnings:
        _log.warning("%s: %s", profile.path, warning)
    return profile


def _time_of(opened: Input, format: str) -> float | None:
    """For a recording that does not say when it ended. A batch notes that of what it converts."""
    if format in ("folded", "perf-script") and opened.modified is not None:
        from symbolizer.formats.receipts import Receipt

        if (receipt := Receipt.of_output(opened.path)) and isinstance(receipt.recorded_at, float):
            return receipt.recorded_at
    return opened.modified


def _reader_of(opened: Input) -> ModuleType:
    return import_module(f"{__name__}.{opened.format}")


def _format_of(head: bytes) -> str:
    for module, _, recognizes in _FORMATS:
        if recognizes(head):
            return module
    titles = ", ".join(title for _, title, _ in _FORMATS)
    raise UnknownFormat(signatures.mistake(head) or f"not a recording; the formats are {titles}")
