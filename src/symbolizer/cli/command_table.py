"""The table of commands. Each is a module with a `command`, imported when it is called."""

from importlib.util import find_spec

_ALL = (
    "report",
    "convert",
    "diff",
    "annotate",
    "lookup",
    "filter",
    "doctor",
    "archive",
    "batch",
    "cache",
)
COMMANDS = tuple(name for name in _ALL if find_spec(f"{__package__}.{name}"))
