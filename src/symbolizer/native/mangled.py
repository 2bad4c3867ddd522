"""What a mangled C++ name would cost LLVM's demangler, and how to word one that it cannot read."""

from collections.abc import Callable

import numpy as np

from symbolizer.columns.strings import decode
from symbolizer.native._core import ffi, lib
from symbolizer.native.buffers import adopt, check

UNREADABLE: int = lib.SYM_CXX_UNREADABLE
bound: Callable[[bytes], int] = lib.sym_cxx_bound
"""The most bytes that LLVM prints for a name: a huge number if unsure, or `UNREADABLE`."""


def reworded(raw: str, *, gcc_scopes: bool) -> str | None:
    """A name for LLVM whose spelling, passed through `unmarked`, is this one's."""
    vec, text = ffi.new("sym_vec *"), raw.encode("utf-8", "backslashreplace")
    error = lib.sym_cxx_reword(text, len(text), gcc_scopes, vec)
    other = decode(adopt(vec, np.uint8).tobytes())
    if error == lib.SYM_NO_MEMORY:
        check(error, "a C++ name")
    return None if error else other


def unmarked(spelling: str) -> str:
    return spelling.removeprefix("'lambda'(").replace("::\1)", "").replace("{\1}.", "::")
