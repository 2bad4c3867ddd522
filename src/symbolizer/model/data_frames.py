"""Answers as pandas tables."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from symbolizer.errors import Error

if TYPE_CHECKING:
    import pandas


def data_frame(rows: Iterable[Sequence[Any]], columns: Sequence[str]) -> "pandas.DataFrame":
    """Integers that may be missing stay integers."""
    try:
        import pandas
    except ImportError as error:
        raise Error("to_pandas needs pandas; install symbolizer[tables]") from error
    table = pandas.DataFrame(list(rows), columns=list(columns), dtype=object)
    for name in columns:
        is_whole = pandas.api.types.infer_dtype(table[name]) == "integer"
        has_gaps = is_whole and table[name].hasnans
        table[name] = table[name].convert_dtypes() if has_gaps else pandas.Series(list(table[name]))
    return table


def data_frame_of(rows: Iterable[Any], fields: Sequence[str]) -> "pandas.DataFrame":
    """With a column for each of these attributes."""
    return data_frame(([getattr(row, name) for name in fields] for row in rows), fields)
