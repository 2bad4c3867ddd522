"""Reads back what `convert --to parquet` wrote."""

from typing import TYPE_CHECKING

from symbolizer.analysis.selection import choice
from symbolizer.api.arguments import path_of
from symbolizer.files import StrPath

if TYPE_CHECKING:
    import pyarrow


def read_table(path: StrPath, table: str = "samples") -> "pyarrow.Table":
    """The `samples`, `stacks` or `frames` of a Parquet export, as `Result.to_arrow` gave them."""
    from symbolizer.writers import parquet, tables

    return parquet.read(path_of(path), choice(tables.ResultTable, table))
