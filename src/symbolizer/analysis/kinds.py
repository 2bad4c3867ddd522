"""What sort of code a location is, and what is unusual about its name."""

import numpy as np

from symbolizer.analysis.labels import UNKNOWN
from symbolizer.analysis.module_names import is_jit_file
from symbolizer.columns.arrays import U8
from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.model.locations import Mark
from symbolizer.model.resolved import Resolved

CODES = "user", "kernel", "jit"


def location_codes(resolved: Resolved) -> U8:
    """For each location, its place in `CODES`."""
    jit, user = CODES.index("jit"), CODES.index("user")
    by_region = [jit if is_jit(region.mapping.file) else user for region in resolved.regions]
    by_site = np.array(by_region, np.uint8)[resolved.site_region]
    by_site[resolved.profile.sites.in_kernel] = CODES.index("kernel")
    codes = np.zeros(len(resolved.locations), np.uint8)
    codes[resolved.site_location] = by_site
    return codes


def mark_names(marks: Mark) -> str:
    """Such as `translated,moved-text`."""
    return ",".join(str(mark.name).lower().replace("_", "-") for mark in marks)


def is_jit(file: RecordedFile) -> bool:
    if file.path in ("", UNKNOWN):
        return False
    return file.kind is Kind.ANONYMOUS or is_jit_file(file.path)
