"""The three kinds of id by which a profile knows a file. All are kept as bytes.

A GNU id is the content of its note, and Go's id is the text of its own. OpenTelemetry's and Parca's
agents also hash the file.
"""

import re

GO_ID = re.compile(r"[\w-]{20}(/[\w-]{20}){1,3}", re.ASCII)
"""As the go command makes it. Any other was chosen by hand, and different builds may share it."""
HASH_SIZE = 16
USUAL_SIZES = (8, 16, 20)
"""Those of the GNU ids that linkers make."""
LONGEST_IN_PERF = 20
"""perf keeps only so many bytes of a longer GNU id, such as mold's `--build-id=sha256`."""
BAZEL_GO_ID = bytes.fromhex("498919aff001d8366249403a2544fba2d833084f")
"""Bazel links Go with `-buildid=redacted`, from which Go derives this. It counts as no id."""


def looks_fixed(build_id: bytes) -> bool:
    """Whether it is too regular for a hash, and so was given to the linker for every build."""
    return len(build_id) < min(USUAL_SIZES) or 2 * len(set(build_id)) <= len(build_id)


def id_of_text(text: str) -> bytes | None:
    """From hex, or from the text of Go's id. None for anything else."""
    try:
        return bytes.fromhex(text) or None
    except ValueError:
        return text.encode() if GO_ID.fullmatch(text) else None


def is_go_id(build_id: bytes) -> bool:
    return GO_ID.fullmatch(build_id.decode("latin-1")) is not None


def may_be_other_id(build_id: bytes) -> bool:
    """Whether it could be a hash or Go's id. A hash cannot be told from a GNU id of its size."""
    return len(build_id) == HASH_SIZE or is_go_id(build_id)
