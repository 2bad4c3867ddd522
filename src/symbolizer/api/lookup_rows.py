"""`Symbolizer.lookup`."""

from typing import Any

import numpy as np

from symbolizer.api.lookup_result import Locations
from symbolizer.api.row_columns import addresses_with_nulls, factors_of, module_keys
from symbolizer.columns.arrays import U32
from symbolizer.engine.rows import Rows


def lookup_rows(
    rows: Rows,
    modules: Any,
    addresses: Any,
    paths: Any,
    *,
    file_offsets: bool,
    lines: bool,
    return_addresses: bool,
) -> Locations:
    given, nulls = addresses_with_nulls(addresses)
    count = len(given)
    codes, keys = module_keys(
        factors_of(modules, "modules", count),
        None if paths is None else factors_of(paths, "paths", count),
    )

    def places() -> U32:
        column = codes.astype(np.uint32)
        np.minimum(column, len(keys) - 1, out=column)  # -1 has become the largest number
        if nulls is not None:
            column[nulls] = len(keys) - 1
        return column

    looked_up = given - np.uint64(1) if return_addresses else given
    answer = rows.lookup(keys, places, looked_up, file_offsets=file_offsets, lines=lines)
    return Locations(*answer, borrowed=(given, codes), step_back=return_addresses)
