"""Our own Parquet file, with the names that it was written with."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from symbolizer.formats.input import Input
    from symbolizer.model.profile import Profile


def read(source: "Input") -> "Profile":
    # It needs pyarrow, and `fields` does not.
    from symbolizer.formats.parquet.to_profile import read_export

    return read_export(source)
