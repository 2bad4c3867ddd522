"""`Symbolizer.lookup`."""

from typing import Any

import numpy as np

from symbolizer.api.lookup_result import Locations
from symbolizer.api.row_columns import addresses_with_nulls, distinct_modules, factors_of, module_of
from symbolizer.columns.arrays import U32
from symbolizer.engine.rows import name_in_module, name_in_modules
from symbolizer.modules.table import ModuleTable


def lookup_rows(
    table: ModuleTable,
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
    looked_up = given - np.uint64(1) if return_addresses else given
    if count == 1 and type(modules) is list and len(modules) == 1:
        modules = modules[0] if isinstance(modules[0], str | bytes) else modules
    if count and isinstance(modules, str | bytes) and paths is None and nulls is None:
        answer = name_in_module(
            table, module_of(modules), looked_up, file_offsets=file_offsets, lines=lines
        )
        borrowed = () if type(addresses) is list else (given,)
        return Locations(*answer, borrowed=borrowed, step_back=return_addresses)
    codes, distinct = distinct_modules(
        factors_of(modules, "modules", count),
        None if paths is None else factors_of(paths, "paths", count),
    )

    def places() -> U32:
        column = codes.astype(np.uint32)
        np.minimum(column, len(distinct) - 1, out=column)  # -1 has become the largest number
        if nulls is not None:
            column[nulls] = len(distinct) - 1
        return column

    answer = name_in_modules(
        table, distinct, places, looked_up, file_offsets=file_offsets, lines=lines
    )
    return Locations(*answer, borrowed=(given, codes), step_back=return_addresses)
