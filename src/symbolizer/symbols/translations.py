"""Translation files: where a binary translator's code cache came from."""

from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import U64, last_addresses
from symbolizer.compression import read_file
from symbolizer.errors import FileError, blame
from symbolizer.files import StrPath
from symbolizer.native.jit_scan import hex_lines

LARGEST_TRANSLATION_FILE = 1 << 30


class Translations(NamedTuple):
    """Run-time addresses `first` to `last` are named as `origin` is."""

    first: U64
    last: U64
    origin: U64


def read_translations(path: StrPath) -> Translations:
    """Any line that is not `START SIZE ORIGIN` is an error: a guess could give a wrong name."""
    text = read_file(path, LARGEST_TRANSLATION_FILE)
    with blame(path):
        parsed = hex_lines(text, 3)
    has_more = (parsed.rest.sizes > 0) & (parsed.rest.leading(b"#") == 0)
    if len(bad := np.concatenate([parsed.rejected, parsed.line[has_more]])):
        raise FileError(path, f"line {bad.min()} is not `START SIZE ORIGIN` in hex, in UTF-8")
    first, size, origin = parsed.numbers[:, parsed.numbers[1] > 0]
    return Translations(first, last_addresses(first, size), origin)
