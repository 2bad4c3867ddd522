"""What sort of code a location is, and what is unusual about its name."""

import re
from enum import StrEnum

import numpy as np

from symbolizer.analysis.labels import UNKNOWN
from symbolizer.columns.arrays import U8
from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.model.locations import Mark
from symbolizer.model.resolved import Resolved

_JIT_FILE = re.compile(r"/(perf-\d+\.map|jitted-\d+-\d+\.so)$")


class CodeKind(StrEnum):
    USER = "user"
    KERNEL = "kernel"
    JIT = "jit"


CODES = tuple(CodeKind)


def location_codes(resolved: Resolved) -> U8:
    """For each location, its place in `CODES`."""
    is_jit = [_is_jit(region.mapping.file) for region in resolved.regions]
    by_site = np.array(is_jit, np.uint8)[resolved.site_region] * CODES.index(CodeKind.JIT)
    by_site[resolved.profile.sites.in_kernel] = CODES.index(CodeKind.KERNEL)
    codes = np.zeros(len(resolved.locations), np.uint8)
    codes[resolved.site_location] = by_site
    return codes


def mark_names(marks: Mark) -> str:
    """Such as `translated,moved-text`."""
    return ",".join(str(mark.name).lower().replace("_", "-") for mark in marks)


def _is_jit(file: RecordedFile) -> bool:
    if file.path in ("", UNKNOWN):
        return False
    return file.kind is Kind.ANONYMOUS or _JIT_FILE.search(file.path) is not None
