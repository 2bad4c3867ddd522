"""What changed between two results."""

import logging
from dataclasses import fields
from typing import Any

from symbolizer.analysis.comparison import Comparison, DiffRow, Share
from symbolizer.analysis.selection import Filter, Weight, choice, first_event, weight_for
from symbolizer.api.arguments import text_of
from symbolizer.api.result import Result, result_of
from symbolizer.api.sample_arguments import Output, count_of, opened_output, weight_of
from symbolizer.errors import FileError, UsageError
from symbolizer.model.resolved import Resolved
from symbolizer.writers import report
from symbolizer.writers.layout import Table, counted, left_out, short_module

SHOWN_ROWS = 30
_TITLES = "before", "after", "self change ", "before", "after", "total change "
_NOISE = "~"
_log = logging.getLogger(__name__)


class Diff(list[DiffRow]):
    """What `diff` returns: a list of rows, the largest change first, that shows as a table."""

    def __init__(self, comparison: Comparison, order: Share, count: int | None) -> None:
        rows, self._function_count = comparison.rows(order, count)
        super().__init__(rows)
        self._comparison = comparison

    def to_dict(self) -> dict[str, Any]:
        """What `symbolizer diff --json` prints."""
        keys, comparison = [field.name for field in fields(DiffRow)], self._comparison
        return {
            "version": report.JSON_VERSION,
            "before": _side_json(comparison.before),
            "after": _side_json(comparison.after),
            "weight": comparison.weight.value,
            "rows": [{key: getattr(row, key) for key in keys} for row in self],
        }

    def write(self, path: Output) -> None:
        """Write a flame graph that is coloured by the change, as one HTML page."""
        from symbolizer.writers.flamegraph import write_change

        both = self._comparison
        with opened_output(path) as stream:
            write_change(both.before, both.after, stream, both.weight, fold=both.fold)

    def text(self, count: int | None = SHOWN_ROWS) -> str:
        """The first `count` rows, or with None all of them."""
        return self._table(count_of(count)).text()

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self._table(SHOWN_ROWS).html()

    def _table(self, count: int | None) -> Table:
        before, after = self._comparison.before.profile, self._comparison.after.profile
        events = " and ".join(dict.fromkeys(one.events[0].name for one in (before, after)))
        rows = list(map(_cells, self[:count]))
        return Table(
            f"{events}: {counted(len(before))} before and {len(after):,} after, weighed by "
            f"{self._comparison.weight}; {_NOISE} marks what sampling noise could explain",
            [(*_TITLES, "module", "function"), *rows],
            len(_TITLES),
            left_out(self._function_count - len(rows)),
        )


def _cells(row: DiffRow) -> list[str]:
    return [
        f"{row.before_percent:.2f}%",
        f"{row.after_percent:.2f}%",
        f"{row.delta_percent:+.2f}{_NOISE if row.noise else ' '}",
        f"{row.before_total_percent:.2f}%",
        f"{row.after_total_percent:.2f}%",
        f"{row.delta_total_percent:+.2f}{_NOISE if row.total_noise else ' '}",
        short_module(row.module),
        row.function,
    ]


def _side_json(side: Resolved) -> dict[str, Any]:
    return {**report.about(side.profile), "event": side.profile.events[0].name}


def diff(
    before: Result,
    after: Result,
    count: int | None = None,
    *,
    sort: str = "self",
    weight: str | None = None,
    event: str | tuple[str, str] | None = None,
) -> Diff:
    """The `count` functions whose `self` or `total` share changed most; by default, all.

    `event` may be a pair, to compare one event before with another after.
    """
    for side in (result_of(before, "before"), result_of(after, "after")):
        _need_samples(side.resolved)
    old_event, new_event = _events(before, after, event)
    old = _need_samples(first_event(Filter(old_event).apply(before.resolved)))
    new = _need_samples(first_event(Filter(new_event).apply(after.resolved)))
    if old.has_lines != new.has_lines:
        _log.warning("only one side has lines, so inlined functions differ; pass --lines")
    weights = {weight_for(side, weight_of(weight)) for side in (old, new)}
    comparison = Comparison.of(old, new, weights.pop() if len(weights) == 1 else Weight.PERIOD)
    return Diff(comparison, choice(Share, sort, "sort"), count_of(count))


def _need_samples(resolved: Resolved) -> Resolved:
    if not len(resolved.profile.samples):
        raise FileError(resolved.profile.path, "there are no samples to compare")
    return resolved


def _events(before: Result, after: Result, event: Any) -> list[str]:
    if event is not None:
        pair = event if isinstance(event, tuple | list) and len(event) == 2 else (event, event)
        return [text_of(name, "event") for name in pair]
    shared = [name for name in before.events if name in after.events]
    if not shared:
        raise UsageError(
            f"the recordings share no event: {', '.join(before.events)} before, and "
            f"{', '.join(after.events)} after; choose one of each with --event and --after-event"
        )
    if others := " or ".join(shared[1:]):
        _log.warning("only %s is compared; choose %s with --event", shared[0], others)
    return [shared[0], shared[0]]
