"""A module for each input format. Each has `read(Input) -> Profile`, and may have
`listed_builds(Input)`.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import IO, NamedTuple

from symbolizer.errors import FormatError, blame
from symbolizer.files import StrPath
from symbolizer.formats import signatures
from symbolizer.formats.input import Input, open_input
from symbolizer.model.changes import RecordedFile
from symbolizer.model.profile import Profile

_log = logging.getLogger(__name__)


class UnknownFormat(FormatError):
    """A file that is no recording at all, as against a damaged one."""


class _InputFormat(NamedTuple):
    module: str
    title: str
    recognizes: Callable[[bytes], bool]


# Text formats come late, as it takes longest to rule them out.
_FORMATS = (
    _InputFormat("perf", "perf.data", signatures.is_perf_data),
    _InputFormat("parquet.reader", "our own Parquet files", lambda head: head[:4] == b"PAR1"),
    _InputFormat("pmclog.binary_log", "hwpmc logs", signatures.is_pmclog),
    _InputFormat("pprof", "pprof", signatures.is_pprof),
    _InputFormat("pmclog.text_log", "`pmcstat -R` text", signatures.is_pmcstat_text),
    _InputFormat("gperftools", "gperftools' CPU profiles", signatures.is_gperftools_cpu),
    _InputFormat("gperftools", "its and jemalloc's heap profiles", signatures.is_heap_profile),
    _InputFormat("gperftools", "contention profiles", signatures.is_contention_profile),
    _InputFormat("folded", "folded stacks", signatures.is_folded),
    _InputFormat("perf_script", "`perf script` text", signatures.is_perf_script),
)


def read_profile(source: StrPath | IO[bytes]) -> Profile:
    """Read a recording in any format, told by its content, from a path, a stream or `-`."""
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
    profile = replace(profile, warnings=(*opened.warnings, *profile.warnings))
    if profile.system.recorded_at is None:
        profile = replace(profile, system=replace(profile.system, recorded_at=opened.modified))
    for warning in profile.warnings:
        _log.warning("%s: %s", profile.path, warning)
    return profile


def _reader_of(opened: Input) -> ModuleType:
    return import_module(f"{__name__}.{opened.format}")


def _format_of(head: bytes) -> str:
    for candidate in _FORMATS:
        if candidate.recognizes(head):
            return candidate.module
    raise UnknownFormat(
        signatures.mistake(head)
        or f"not a recording; the formats are {', '.join(known.title for known in _FORMATS)}"
    )
