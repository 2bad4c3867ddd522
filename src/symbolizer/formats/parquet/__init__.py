"""What the writer and the reader of our Parquet files agree on, beside the tables' columns."""

from symbolizer.model.stack_copies import Cut

VERSION = 1
VERSION_KEY = b"symbolizer.version"
EVENTS_KEY = b"symbolizer.events"
"""JSON: a list of each event's fields. The first files lack it."""
RECORDINGS_KEY = b"symbolizer.recordings"
"""How many recordings its rows were written from. The first files lack it."""
STACK, FRAME_TABLE = "frames", "frame_table"
CUT_NAMES = tuple(cut.name.lower().replace("_", "-") if cut else "" for cut in Cut)
MISSING_PACKAGE = "tables need the package `{}`, which is missing"
