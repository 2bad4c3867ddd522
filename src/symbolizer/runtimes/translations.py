"""Where a binary translator's code cache came from, and the plain file that can say so."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from symbolizer.columns.arrays import LAST, U64, last_addresses
from symbolizer.compression import read_file
from symbolizer.errors import FileError, blame
from symbolizer.files import StrPath
from symbolizer.native.jit_scan import hex_lines

LARGEST_TRANSLATION_FILE = 1 << 30
NO_ORIGIN = np.uint64(LAST)
"""The origin of a range that covers an earlier one, and is itself unknown."""


class Translations(NamedTuple):
    """Run-time addresses `first` to `last` are named as `origin` is."""

    first: U64
    last: U64
    origin: U64

    @classmethod
    def concatenate(cls, parts: Sequence["Translations"]) -> Self:
        return cls._make(map(np.concatenate, zip(NO_TRANSLATIONS, *parts, strict=True)))


NO_TRANSLATIONS = Translations._make(np.empty((3, 0), np.uint64))


def read_translations(path: StrPath) -> Translations:
    """Any line that is not `START SIZE ORIGIN` is an error: a guess could give a wrong name."""
    text = read_file(path, LARGEST_TRANSLATION_FILE)
    with blame(path):
        parsed = hex_lines(text, 3)
    has_more = (parsed.rest.sizes > 0) & (parsed.rest.leading(b"#") == 0)
    if len(bad := np.concatenate([parsed.rejected, parsed.line[has_more]])):
        raise FileError(
            path,
            f"line {bad.min()} is not `START SIZE ORIGIN` in hex, in UTF-8, "
            "and this is no log of DynamoRIO or QEMU",
        )
    first, size, origin = parsed.numbers[:, parsed.numbers[1] > 0]
    return Translations(first, last_addresses(first, size), origin)
