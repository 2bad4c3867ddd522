"""What became of each profile in a batch."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from symbolizer.model.data_frames import data_frame_of
from symbolizer.model.printable import printable
from symbolizer.writers.report import html_table, text_table

if TYPE_CHECKING:
    import pandas


class State(StrEnum):
    """What a batch did with a profile. It compares equal to its string."""

    WRITTEN = "written"
    SKIPPED = "skipped"
    """An earlier run's output is still the best there is."""
    FAILED = "failed"
    MERGED = "merged"
    """It is in the merged file, and no output of its own was asked for."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of one profile of a batch."""

    path: Path
    state: State
    output: Path | None = None
    samples: int = 0
    named_share: float | None = None
    """The share of its frames that have a name, from 0 to 1."""
    error: str | None = None
    warnings: tuple[str, ...] = ()


class Batch(list[Outcome]):
    """What `symbolize_many` returns: a list of `Outcome` that prints as a table."""

    def __init__(
        self, outcomes: Iterable[Outcome], ignored: Iterable[Path], merged: Path | None = None
    ) -> None:
        super().__init__(outcomes)
        self.ignored = list(ignored)
        """The files in folders that are not recordings."""
        self.merged = merged
        """The file that has all the profiles added up, if one was written."""

    @property
    def failed(self) -> list[Outcome]:
        """The outcomes that have an `error`."""
        return [outcome for outcome in self if outcome.state is State.FAILED]

    def to_pandas(self) -> "pandas.DataFrame":
        """A column for each field of `Outcome`."""
        return data_frame_of(self, [field.name for field in fields(Outcome)])

    def _summary(self) -> str:
        counts = Counter(outcome.state for outcome in self)
        shown = [State.WRITTEN, State.SKIPPED, State.FAILED]
        if counts[State.MERGED]:
            shown = [State.FAILED]
        parts = [f"{counts[state]:,} {state}" for state in shown]
        if self.merged:
            parts.insert(0, f"{len(self) - len(self.failed):,} merged into {self.merged}")
        if self.ignored:
            parts.append(f"{len(self.ignored):,} ignored as not recordings")
        return ", ".join(parts)

    def _cells(self) -> list[Sequence[str]]:
        rows = [
            ("-", "-", o.state, str(o.path))
            if o.named_share is None
            else (_percent(o.named_share), f"{o.samples:,}", o.state, str(o.path))
            for o in self
        ]
        return [("named", "samples", "state", "profile"), *rows]

    def __repr__(self) -> str:
        return "\n".join([*text_table(self._cells(), numeric=2), printable(self._summary())])

    def _repr_html_(self) -> str:
        return html_table(self._summary(), self._cells(), numeric=2)


def _percent(share: float) -> str:
    """Only a profile with every frame named shows 100%."""
    return f"{share if share == 1 else min(share, 0.999):.1%}"
