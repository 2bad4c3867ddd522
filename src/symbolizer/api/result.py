"""A named recording."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from symbolizer.analysis.selection import (
    USUAL_WEIGHT,
    Filter,
    choice,
    chosen_weight,
    sampled_events,
)
from symbolizer.analysis.summary import coverage
from symbolizer.analysis.top import By, Ranking, Row, rank
from symbolizer.errors import UsageError
from symbolizer.files import StrPath, atomic_output
from symbolizer.model.printable import printable
from symbolizer.model.resolved import Resolved
from symbolizer.writers import format_for, format_named, report

if TYPE_CHECKING:
    import pandas
    import pyarrow

    from symbolizer.analysis.diagnosis import Diagnosis

FetchSource: TypeAlias = Callable[[bytes, str], Path | None]
"""Gives a source file, by its binary's build-id and its recorded path."""


class Top(list[Row]):
    """What `Result.top` returns: a list of rows that shows as a table."""

    def __init__(self, rankings: Sequence[Ranking], by: By) -> None:
        super().__init__(row for ranking in rankings for row in ranking.rows)
        self._rankings, self._by = rankings, by

    def __repr__(self) -> str:
        return report.as_text(self._rankings, self._by)

    def _repr_html_(self) -> str:
        return report.as_html(self._rankings, self._by)


class Result:
    """What `Symbolizer.symbolize` returns."""

    def __init__(self, resolved: Resolved, *, fetch_source: FetchSource | None = None) -> None:
        self.resolved, self._fetch_source = resolved, fetch_source

    def __reduce__(self) -> tuple[Any, ...]:
        """`fetch_source` belongs to a `Symbolizer` of this process, and stays behind."""
        return Result, (self.resolved,)

    def __len__(self) -> int:
        """The number of samples."""
        return len(self.resolved.profile)

    @property
    def events(self) -> list[str]:
        """The names of the events that have samples."""
        profile = self.resolved.profile
        return [profile.events[event].name for event in sampled_events(profile)]

    @property
    def named_share(self) -> float:
        """The share of all frames that have a name, from 0 to 1."""
        return coverage(self.resolved).named_share

    def filter(
        self,
        *,
        event: str | None = None,
        pid: int | Iterable[int] = (),
        comm: str | Iterable[str] = (),
        time: tuple[float | None, float | None] = (None, None),
    ) -> "Result":
        """Only the samples that match. `time` is from and until, in seconds after the first."""
        chosen = Filter.of(event, pid, comm, time).apply(self.resolved)
        return Result(chosen, fetch_source=self._fetch_source)

    def top(
        self,
        count: int | None = 20,
        *,
        by: str = "function",
        weight: str | None = USUAL_WEIGHT,
        event: str | None = None,
    ) -> Top:
        """The `count` heaviest groups of each event, or with None all of them."""
        if count is not None and count < 0:
            raise UsageError("count must not be negative")
        grouping = choice(By, by)
        if grouping is By.LINE and not self.resolved.lines:
            raise UsageError("grouping by line needs symbolize(..., lines=True)")
        chosen = Filter(event).apply(self.resolved)
        return Top(rank(chosen, count, grouping, chosen_weight(weight)), grouping)

    def write(
        self,
        path: StrPath | IO[bytes],
        format: str | None = None,
        *,
        weight: str | None = USUAL_WEIGHT,
        event: str | None = None,
    ) -> None:
        """Write to a binary stream, or to a file that appears only once it is whole.

        Without `format`, the path's suffix decides.
        """
        name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
        writer = format_for(name) if format is None else format_named(format)
        chosen, weighing = Filter(event).apply(self.resolved), chosen_weight(weight)
        if isinstance(path, str | os.PathLike):
            with atomic_output(path) as stream:
                writer.write(chosen, stream, weighing)
        else:
            writer.write(chosen, path, weighing)

    def to_arrow(self, table: str = "samples") -> "pyarrow.Table":
        """The table of `samples`, each with its own function, or that of `stacks` or `frames`."""
        from symbolizer.writers.tables import ResultTable, ResultTables

        return ResultTables(self.resolved)[choice(ResultTable, table)]

    def to_pandas(self, table: str = "samples") -> "pandas.DataFrame":
        """As `to_arrow`."""
        from symbolizer.writers.tables import to_pandas

        return to_pandas(self.to_arrow(table))

    def diagnose(self) -> "Diagnosis":
        """What is unnamed, why, and how to mend it."""
        from symbolizer.analysis.diagnosis import diagnose

        return diagnose(self.resolved)

    def _summary(self) -> str:
        events = f" of {', '.join(self.events)}" if self.events else ""
        named = f"{self.named_share:.1%} of frames named"
        return f"{self.resolved.profile.path}: {len(self):,} samples{events}, {named}"

    def __repr__(self) -> str:
        return f"<Result {printable(self._summary())}>"

    def _repr_html_(self) -> str:
        from html import escape

        notes = filter(None, (self._summary(), coverage(self.resolved).line()))
        return "".join(f"<p>{escape(printable(note))}</p>" for note in notes) + (
            self.top(10)._repr_html_()
        )
