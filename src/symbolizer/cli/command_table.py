"""The table of commands. Each is a module with a `command`, imported when it is called."""

COMMANDS = (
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
