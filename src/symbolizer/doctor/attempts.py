"""What the places that were tried for a module say, beyond that it was not there."""

import re
from collections.abc import Sequence
from contextlib import suppress

from symbolizer.errors import FileError
from symbolizer.model.provenance import Attempt, Reason
from symbolizer.model.resolved import ModuleRecord
from symbolizer.objects.elf import open_object

_DENIES_ID = re.compile(r"no fitting file of that build-id|not in perf's build-id cache")
_IS_ROUTINE = re.compile(
    rf"(?i)no such file|no fitting file|it gave no|it does not have|not asked|not shown to be"
    rf"|assumed|accepted|no DWARF|{_DENIES_ID.pattern}"
)
_LACKS_PROOF = re.compile(
    "nothing shows|fits as well|changed after the recording|was deleted|mapped under its name"
)


def tried(record: ModuleRecord) -> tuple[Attempt, ...]:
    """A search ends at the first file with the recorded id, so other places may have it too."""
    attempts = tuple(dict.fromkeys(record.tried))
    if any(_has_recorded_id(record, refusal) for refusal in refusals(record)):
        return tuple(one for one in attempts if not _DENIES_ID.fullmatch(one.outcome))
    return attempts


def refusals(record: ModuleRecord) -> list[Attempt]:
    """With only the reason as their outcome."""
    return [Attempt(one.place, one.detail) for one in record.tried if Reason(one.reason).is_refusal]


def unproven_file(record: ModuleRecord) -> str | None:
    """A refused file that nothing speaks against, and that `--map` can therefore insist on."""
    for refusal in refusals(record):
        if _LACKS_PROOF.search(refusal.outcome) and (
            not record.recorded.build_id or _has_recorded_id(record, refusal)
        ):
            return refusal.place
    return None


def mishap(attempts: Sequence[Attempt]) -> str:
    """A sentence on the first place that failed, as a damaged package or a server may; or none."""
    failed = (one for one in attempts if not _IS_ROUTINE.match(one.outcome))
    return next((f" {str(one).rstrip('.')}." for one in failed), "")


def _has_recorded_id(record: ModuleRecord, attempt: Attempt) -> bool:
    if ids := record.recorded.possible_ids:
        with suppress(FileError):
            return open_object(attempt.place).build_id in ids
    return False
