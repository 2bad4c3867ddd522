"""Makes the search for a module end as it did where an archive of its recording was made."""

from collections.abc import Iterable, Iterator

from symbolizer.model.provenance import Candidate, Origin
from symbolizer.model.status import Trust
from symbolizer.sources.protocol import ArchivedVerdict


class Replay:
    """With no verdict, it changes nothing."""

    def __init__(self, verdict: ArchivedVerdict | None) -> None:
        self.binary, self._trust, self.missing = verdict or ArchivedVerdict(None, None, None)
        self.allows_archives = verdict is None
        """An archive may hold another file of this name or id, which was refused for this one."""

    def chosen_without_id(self) -> list[Candidate]:
        """The archived binary, if no build-id chose it; it then comes before any that has one."""
        return [] if self._trust is Trust.BUILD_ID else list(self.with_its_binary(()))

    def with_its_binary(self, others: Iterable[Candidate]) -> Iterator[Candidate]:
        if self.binary:
            yield Candidate(self.binary, Origin.ARCHIVED, was_assumed=self._trust is Trust.ASSUMED)
        for other in others:
            # What the archive's maker did not find is here likely another machine's file.
            is_late_find = other.origin is Origin.HOST and not self.allows_archives
            yield other._replace(needs_proof=True) if is_late_find else other
