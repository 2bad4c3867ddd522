"""`Symbolizer.lookup`. Its columns are lists, numpy, pandas or Arrow, with no Python for a row."""

import math
import operator
import os
import re
from contextlib import suppress
from functools import lru_cache
from itertools import count as counting
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from symbolizer.api.arguments import as_uint64, build_id_of, flag, path_of
from symbolizer.api.lookup_result import Locations
from symbolizer.columns.arrays import U32, U64, Indexes, Mask
from symbolizer.columns.strings import distinct_rows
from symbolizer.engine.routing import module_target, name_in_modules, name_in_target
from symbolizer.errors import UsageError, WrongType
from symbolizer.files import is_regular
from symbolizer.model.build_ids import GO_ID, is_go_id
from symbolizer.model.changes import RecordedFile
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.table import ModuleTable

_HEX_ID = re.compile(r"(0x)?([0-9a-f]{2}-?){4,83}", re.IGNORECASE)
_SHORTEST_HEX_ID = 16
_BYTES_PATH = re.compile(rb"[ -~]*/[ -~]*")
_EXACT_IN_FLOAT = 1 << 53
_UNKNOWN = Evidence(RecordedFile(""))


def lookup_rows(
    table: ModuleTable,
    modules: Any,
    addresses: Any,
    paths: Any,
    *,
    file_offsets: bool,
    lines: bool,
    return_addresses: Any,
) -> Locations:
    given, nulls = _addresses_with_nulls(addresses)
    count = len(given)
    step_back = False if return_addresses is False else _flags_of(return_addresses, count)
    looked_up = given if step_back is False else given - step_back
    if count == 1:
        modules, paths = _unlisted(modules), _unlisted(paths)
    if (
        count
        and nulls is None
        and isinstance(modules, str | bytes)
        and isinstance(paths, str | None)
    ):
        module = _module_of(modules)
        if paths is not None:
            module = _with_path(module, paths)
        target = module_target(table, module, file_offsets=file_offsets, lines=lines)
        answer = name_in_target(target, looked_up)
        borrowed = () if type(addresses) is list else (given,)
        return Locations(*answer, borrowed=borrowed, step_back=step_back)
    codes, distinct = _distinct_modules(
        _factors_of(modules, "modules", count),
        None if paths is None else _factors_of(paths, "paths", count),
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
    return Locations(*answer, borrowed=(given, codes), step_back=step_back)


def _flags_of(column: Any, count: int) -> bool | Mask:
    """One flag for all rows, or a copy of a column of them."""
    flags = np.array(column)
    if flags.ndim == 0:
        return flag(column, "return_addresses")
    if flags.ndim != 1 or (flags.size and flags.dtype.kind not in "biu"):
        raise WrongType("return_addresses must be True, False, or a column of those without nulls")
    if len(flags) != count:
        raise UsageError(f"there are {count} addresses but {len(flags)} return_addresses")
    return flags.astype(bool)


class _Factors(NamedTuple):
    """A column as its distinct values. Code -1 stands for a null."""

    codes: Indexes
    values: list[Any]


def _addresses_with_nulls(column: Any) -> tuple[U64, Mask | None]:
    """Also which are null, unless none is."""
    if type(column) is list:
        with suppress(WrongType):  # it may hold a null
            return as_uint64(column), None
    nulls = None
    if hasattr(column, "null_count") and hasattr(column, "fill_null"):  # Arrow
        if column.null_count:
            nulls = np.asarray(column.is_null())
            column = column.fill_null(0) if column.null_count < len(column) else nulls * 0
    elif hasattr(column, "isna") and getattr(column, "ndim", 1) == 1:  # pandas
        if column.dtype.kind not in "iu" or not isinstance(column.dtype, np.dtype):
            nulls = np.asarray(column.isna())
            column = (column.astype(object) if column.dtype == "category" else column).fillna(0)
    elif isinstance(column, np.ma.MaskedArray):
        column, nulls = column.filled(0), np.ma.getmaskarray(column)
    elif isinstance(column, np.ndarray) and column.dtype.kind == "f":
        column, nulls = np.nan_to_num(column), np.isnan(column)
    elif isinstance(column, list | tuple | np.ndarray) and _has_none(column):
        column = np.array(column, object)
        column[nulls := np.equal(column, np.array(None))] = 0
    if hasattr(column, "__array__") and (plain := np.asarray(column)).dtype.kind == "f":
        # pandas turns integers into floats to make room for a null.
        if (np.abs(plain) > _EXACT_IN_FLOAT).any() or (plain % 1).any():
            raise WrongType("addresses must be integers, but are floats that cannot be exact")
        column = plain.astype(np.int64)
    return as_uint64(column), nulls if nulls is not None and nulls.any() else None


def _has_none(column: Any) -> bool:
    is_plain = isinstance(column, np.ndarray) and (column.dtype != object or column.ndim != 1)
    return not is_plain and any(map(operator.is_, column, repeat(None)))


def _factors_of(column: Any, what: str, count: int) -> _Factors:
    """`column` may be a single value for all `count` rows."""
    if column is None or isinstance(column, str | bytes | bytearray | os.PathLike):
        return _Factors(np.broadcast_to(np.int8(0), count), [column])
    try:
        factors = _factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise WrongType(f"{what} must be a column of build-ids or paths: {error}") from error
    if len(factors.codes) != count:
        raise UsageError(f"there are {count} addresses but {len(factors.codes)} {what}")
    return factors


def _factorize(column: Any) -> _Factors:
    if hasattr(column, "dictionary_encode"):  # Arrow
        encoded = column.dictionary_encode()
        if hasattr(encoded, "combine_chunks"):
            encoded = encoded.unify_dictionaries().combine_chunks()
        codes = encoded.indices
        codes = codes.cast("int32").fill_null(-1) if codes.null_count else codes
        return _Factors(np.asarray(codes), encoded.dictionary.to_pylist())
    if hasattr(column, "factorize"):  # pandas
        if hasattr(values := getattr(column, "array", column), "categories"):
            return _Factors(values.codes, values.categories.tolist())
        codes, distinct = column.factorize()
        return _Factors(codes, distinct.tolist())
    if isinstance(column, np.ndarray) and column.dtype.kind in "SUV" and column.ndim == 1:
        firsts, codes = distinct_rows(column)
        return _Factors(codes, [_whole(column[row : row + 1]) for row in firsts.tolist()])
    listed = column if isinstance(column, list) else list(column)
    numbers = dict(zip(dict.fromkeys(listed), counting(), strict=False))
    return _Factors(
        np.fromiter(map(numbers.__getitem__, listed), np.int32, len(listed)), list(numbers)
    )


def _whole(cell: NDArray[Any]) -> Any:
    """numpy drops the zeros at the end of bytes, though they may belong to a build-id."""
    value = cell.item()
    if cell.dtype.kind != "S" or not value or value.decode("latin-1").isprintable():
        return value
    size = next(
        (size for size in (8, 16, 20) if len(value) <= size <= cell.itemsize), cell.itemsize
    )
    return value.ljust(size, b"\0")


def _distinct_modules(modules: _Factors, paths: _Factors | None) -> tuple[Indexes, list[Evidence]]:
    """Each row's place among the distinct modules. The last, which -1 leads to, is unknown."""
    distinct = [*map(_module_of, modules.values), _UNKNOWN]
    if paths is None:
        return modules.codes, distinct
    names = ["" if _is_null(one) else path_of(one, "paths") for one in paths.values]
    names.append("")
    firsts, codes = distinct_rows(modules.codes, paths.codes)
    pairs = zip(modules.codes[firsts].tolist(), paths.codes[firsts].tolist(), strict=True)
    paired = [_with_path(distinct[module], names[path]) for module, path in pairs]
    return codes, [*paired, _UNKNOWN]


def _with_path(module: Evidence, path: str) -> Evidence:
    recorded = RecordedFile(path or module.recorded.path, build_id=module.recorded.build_id)
    return Evidence(recorded, is_path_given=bool(recorded.path))


def _unlisted(column: Any) -> Any:
    """The value in a list of one path or build-id; any other column as it is."""
    is_single = type(column) is list and len(column) == 1 and isinstance(column[0], str | bytes)
    return column[0] if is_single else column


def _module_of(value: Any) -> Evidence:
    """For a build-id, a path or a null."""
    if not isinstance(value, str | bytes):
        return _parsed(value)
    module = _parsed_once(value)
    # A word such as `deadbeef` is shorter than any id that a linker makes.
    may_be_word = module.recorded.build_id and len(value) < _SHORTEST_HEX_ID
    if may_be_word and isinstance(value, str) and is_regular(value):
        return _parsed(Path(value))
    return module


def _parsed(value: Any) -> Evidence:
    if _is_null(value):
        return _UNKNOWN
    if _is_id(value):
        return Evidence(RecordedFile("", build_id=build_id_of(value, "modules")))
    return Evidence(RecordedFile(path_of(value, "modules")), is_path_given=True)


def _is_id(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_HEX_ID.fullmatch(value.strip()) or GO_ID.fullmatch(value.strip()))
    is_bytes = isinstance(value, bytes | bytearray)
    return is_bytes and (is_go_id(bytes(value)) or not _BYTES_PATH.fullmatch(value))


_parsed_once = lru_cache(1 << 12)(_parsed)


def _is_null(value: Any) -> bool:
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ == "NAType"
