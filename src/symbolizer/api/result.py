"""A named recording, several added up, and the tables that it was exported as."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from symbolizer.analysis.selection import (
    CallsBy,
    FormatName,
    GroupBy,
    TableName,
    WeighBy,
    choice,
    event_names,
    first_event,
    only_sampled_stacks,
    weight_for,
)
from symbolizer.analysis.summary import coverage
from symbolizer.analysis.top import By, Ranking, Row, Side, rank, rank_neighbours
from symbolizer.api.arguments import flag, path_of, text_of
from symbolizer.api.sample_arguments import (
    Output,
    Span,
    count_of,
    filter_of,
    opened_output,
    output_name,
    weight_of,
)
from symbolizer.errors import UsageError, WrongType
from symbolizer.files import StrPath
from symbolizer.model.data_frames import data_frame_of
from symbolizer.model.printable import printable
from symbolizer.model.resolved import Resolved
from symbolizer.writers import format_for, format_named, report
from symbolizer.writers.report import html_notes

if TYPE_CHECKING:
    import pandas
    import pyarrow

    from symbolizer.analysis.source_files import FetchSource
    from symbolizer.api.annotation import Annotation
    from symbolizer.doctor.diagnosis import Diagnosis


class Top(list[Row]):
    """What `top`, `callers` and `callees` return: a list of `Row` that prints as a table."""

    def __init__(self, rankings: Sequence[Ranking], by: By) -> None:
        super().__init__(row for ranking in rankings for row in ranking.rows)
        self._rankings, self._by = rankings, by

    def to_pandas(self) -> "pandas.DataFrame":
        """A column for each field of `Row` that this grouping has."""
        return data_frame_of(self, ("event", *self._by.fields, *report.SUMS))

    def __repr__(self) -> str:
        return report.as_text(self._rankings, self._by)

    def _repr_html_(self) -> str:
        return report.as_html(self._rankings, self._by)


class Result:
    """A named recording, as `Symbolizer.symbolize` returns it. `len` is its number of samples.

    It pickles with only the names that it uses, so no binary is needed to read it.
    `resolved` is internal, and may change.
    """

    def __init__(self, resolved: Resolved, *, fetch_source: "FetchSource | None" = None) -> None:
        self.resolved, self._fetch_source = resolved, fetch_source

    def __reduce__(self) -> tuple[Any, ...]:
        """`fetch_source` belongs to a `Symbolizer` of this process, and stays behind."""
        resolved = only_sampled_stacks(self.resolved)
        return Result, (replace(resolved, profile=resolved.profile.without_naming_data()),)

    def __len__(self) -> int:
        """The number of samples."""
        return len(self.resolved.profile)

    @property
    def events(self) -> list[str]:
        """The names of the events that have samples."""
        return event_names(self.resolved)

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
        time: Span = (None, None),
        function: str | Iterable[str] = (),
        tid: int | Iterable[int] = (),
        module: str | Iterable[str] = (),
        ignore: str | Iterable[str] | None = None,
        hide: str | Iterable[str] | None = None,
        show: str | Iterable[str] | None = None,
    ) -> "Result":
        """A new `Result` with only the samples that match every argument.

        - `event`: an event's name. "cycles" matches "cycles:u" if no other event fits.
        - `pid`, `tid`, `comm`: a process, thread or thread name, or a list of them.
        - `time`: `(start, end)`, in seconds after the first sample. Either may be None.
        - `function`: keep the samples that have one of these functions anywhere in their stacks.
        - `module`: keep the samples whose innermost frame is in one of these files.
        - `ignore`, `hide`, `show`: regular expressions for a frame's function, source file or
          module, as in pprof. `ignore` drops the samples that have a matching frame, `hide` drops
          the matching frames, and `show` drops all other frames.
        """
        wanted = filter_of(
            event,
            pid=pid,
            comm=comm,
            time=time,
            function=function,
            tid=tid,
            module=module,
            ignore=ignore,
            hide=hide,
            show=show,
        )
        return Result(wanted.apply(self.resolved), fetch_source=self._fetch_source)

    def fold(self) -> "Result":
        """A new `Result` whose names lack suffixes such as `.cold`, and JITs' addresses."""
        from symbolizer.analysis.function_names import with_folded_names

        return Result(with_folded_names(self.resolved), fetch_source=self._fetch_source)

    def top(
        self,
        count: int | None = 20,
        *,
        by: GroupBy = "function",
        weight: WeighBy | None = None,
        event: str | None = None,
    ) -> Top:
        """Rank each event's groups by self weight, and keep `count` of them, or with None all.

        - `by`: "function", "module", "file", "line", "process" or "thread". Files and lines need
          `symbolize(..., lines=True)`.
        - `weight`: "samples" counts each sample once, and "period" by its cycles, nanoseconds or
          bytes. By default, an event is weighed by period if its samples' periods differ.
        - `event`: rank only this event.
        """
        grouping, chosen = self._grouping(by), filter_of(event).apply(self.resolved)
        return Top(rank(chosen, count_of(count), grouping, weight_of(weight)), grouping)

    def callers(
        self,
        name: str,
        count: int | None = None,
        *,
        by: CallsBy = "function",
        weight: WeighBy | None = None,
        event: str | None = None,
    ) -> Top:
        """Rank what calls the function `name`, by the total weight of those calls.

        `name` may be mangled, or lack its parameters. `by` is "function", "module", "file", or
        "line" for call sites. `weight` is "samples" or "period". It, `count` and `event` work as
        in `top`.
        """
        return self._neighbours("callers", name, count, by, weight, event)

    def callees(
        self,
        name: str,
        count: int | None = None,
        *,
        by: CallsBy = "function",
        weight: WeighBy | None = None,
        event: str | None = None,
    ) -> Top:
        """Rank what the function `name` calls, by the total weight of those calls.

        `by` is "function", "module", "file" or "line", and `weight` is "samples" or "period". All
        arguments work as in `callers`.
        """
        return self._neighbours("callees", name, count, by, weight, event)

    def _neighbours(
        self, side: str, name: Any, count: Any, by: Any, weight: Any, event: Any
    ) -> Top:
        grouping, chosen = self._grouping(by), filter_of(event).apply(self.resolved)
        rankings = rank_neighbours(
            chosen, text_of(name, "name"), Side(side), count_of(count), grouping, weight_of(weight)
        )
        return Top(rankings, grouping)

    def _grouping(self, by: Any) -> By:
        grouping = choice(By, by, "by")
        if grouping.needs_lines:
            self._need_lines(f"grouping by {grouping}")
        return grouping

    def _need_lines(self, purpose: str) -> None:
        if not self.resolved.has_lines:
            raise UsageError(f"{purpose} needs symbolize(..., lines=True)")

    def annotate(
        self,
        name: str,
        *,
        source_map: Mapping[StrPath, StrPath] | None = None,
        addresses: int | None = 10,
        weight: WeighBy | None = None,
        event: str | None = None,
    ) -> "Annotation":
        """The source of the function `name`, with each line's weight. It needs `lines=True`.

        - `source_map`: `{recorded folder: folder here}`, for sources that have moved.
        - `addresses`: how many of the hottest instructions to list, or None for all.
        - `weight`, `event`: "samples" or "period", and which event; by default the first.
        """
        from symbolizer.analysis.annotation import Annotator
        from symbolizer.analysis.source_files import SourceFinder
        from symbolizer.api.annotation import Annotation

        self._need_lines("annotate")
        finder = SourceFinder(_source_pairs(source_map), self._fetch_source)
        chosen = first_event(filter_of(event).apply(self.resolved))
        weighing = weight_for(chosen, weight_of(weight), signed=True)
        first = chosen.profile.events[0]
        annotator = Annotator(chosen, text_of(name, "name"), weighing)
        return Annotation(
            event=first.name,
            samples=len(chosen.profile),
            total=annotator.whole,
            unit=weighing.unit(first),
            listings=annotator.listings(finder),
            addresses=annotator.hottest_addresses(count_of(addresses, "addresses")),
            warnings=annotator.warnings,
        )

    def write(
        self,
        path: Output,
        format: FormatName | None = None,
        *,
        weight: WeighBy | None = None,
        event: str | None = None,
    ) -> None:
        """Write to a binary stream, or to a file that appears only once it is whole.

        - `format`: "folded" (.folded), "perf-script" (.txt), "pprof" (.pb.gz), "otlp" (.otlp),
          "callgraph" (.graph), "callgrind" (.callgrind), "flamegraph" (.html) or "parquet"
          (.parquet). By default the path's suffix decides.
        - `weight`: "samples" or "period", as in `top`.
        - `event`: write only this one. Folded stacks and flame graphs otherwise get the first.
        """
        name = output_name(path)
        writer = format_for(name) if format is None else format_named(text_of(format, "format"))
        chosen, weighing = filter_of(event).apply(self.resolved), weight_of(weight)
        with opened_output(path, self.resolved.inputs) as stream:
            writer.write(chosen, stream, weighing)

    def to_arrow(self, table: TableName = "samples") -> "pyarrow.Table":
        """One of three tables, which need pyarrow. docs/outputs.md lists their columns.

        - "samples" has a row for each sample, with its innermost frame and its `stack`.
        - "stacks" has a row for each `frame` of each `stack`. Its `depth` 0 is the innermost.
        - "frames" has a row for each `frame`, with its function, file and line.
        """
        from symbolizer.writers.tables import ResultTable, ResultTables

        return ResultTables(self.resolved)[choice(ResultTable, table)]

    def to_pandas(self, table: TableName = "samples") -> "pandas.DataFrame":
        """The table "samples", "stacks" or "frames" of `to_arrow`, as a DataFrame."""
        from symbolizer.writers.tables import to_pandas

        return to_pandas(self.to_arrow(table))

    def diagnose(self) -> "Diagnosis":
        """What is unnamed, why, and how to fix it."""
        from symbolizer.doctor.diagnosis import diagnose

        return diagnose(self.resolved)

    def _summary(self) -> str:
        events = f" of {', '.join(self.events)}" if self.events else ""
        named = f"{self.named_share:.1%} of frames named"
        return f"{self.resolved.profile.path}: {len(self):,} samples{events}, {named}"

    def __repr__(self) -> str:
        return f"<Result {printable(self._summary())}>"

    def _repr_html_(self) -> str:
        notes = filter(None, (self._summary(), coverage(self.resolved).line()))
        return html_notes(notes) + self.top(10)._repr_html_()


def merge(results: Iterable[Result], *, keep_samples: bool = True) -> Result:
    """Add up several results. docs/questions.md says how functions and events are matched.

    `results` is read one at a time. Without `keep_samples`, only a sum for each stack and thread
    name is kept, so that memory does not grow with the number of recordings.
    """
    from symbolizer.analysis.merging import merge_all

    fetch_source = None

    def recordings() -> Iterator[Resolved]:
        nonlocal fetch_source
        for result in results_of(results, "each of results"):
            fetch_source = fetch_source or result._fetch_source
            yield result.resolved

    merged = merge_all(recordings(), keep_samples=flag(keep_samples, "keep_samples"))
    if merged is None:
        raise UsageError("there is nothing to merge: results is empty")
    return Result(merged, fetch_source=fetch_source)


def read_table(path: StrPath, table: TableName = "samples") -> "pyarrow.Table":
    """The "samples", "stacks" or "frames" of a Parquet export, as `Result.to_arrow` gave them."""
    from symbolizer.writers import parquet, tables

    return parquet.read(path_of(path), choice(tables.ResultTable, table))


def results_of(given: Any, what: str) -> Iterator[Result]:
    """One result, or each of several."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    for one in given if is_several else [given]:
        if not isinstance(one, Result):
            kind = type(one).__name__
            raise WrongType(f"{what} must be a Result, as `symbolize` returns it, and not a {kind}")
        yield one


def _source_pairs(source_map: Any) -> list[tuple[str, str]]:
    if not (source_map is None or isinstance(source_map, Mapping)):
        raise WrongType("source_map must be a dict from the start of a recorded path to a folder")
    pairs = (source_map or {}).items()
    return [(path_of(old, "source_map"), path_of(new, "source_map")) for old, new in pairs]
