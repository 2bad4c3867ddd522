"""The three kinds of id by which a profile knows a file. All are kept as bytes.

A GNU id is the content of its note, and Go's id is the text of its own. OpenTelemetry's and Parca's
agents also hash the file.
"""

import re

GO_ID = re.compile(r"[\w-]{20}(/[\w-]{20}){1,3}", re.ASCII)
"""As the go command makes it. Any other was chosen by hand, and different builds may share it."""


def id_of_text(text: str) -> bytes | None:
    """From hex, or from the text of Go's id. None for anything else."""
    try:
        return bytes.fromhex(text) or None
    except ValueError:
        return text.encode() if GO_ID.fullmatch(text) else None
