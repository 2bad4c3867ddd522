"""What changed between two results, or two sets of runs."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from symbolizer.analysis.comparison import Comparison, DiffRow, Share
from symbolizer.analysis.costs import Costs, of_event, unit_of
from symbolizer.analysis.selection import SortBy, WeighBy, Weight, choice, event_names, weight_for
from symbolizer.api.arguments import flag, text_of
from symbolizer.api.result import Result, results_of
from symbolizer.api.sample_arguments import Output, count_of, opened_output, weight_of
from symbolizer.errors import FileError, UsageError
from symbolizer.files import Inputs
from symbolizer.model.data_frames import data_frame_of
from symbolizer.model.resolved import Resolved
from symbolizer.writers import report
from symbolizer.writers.report import (
    Table,
    amount,
    counted,
    left_out,
    short_function,
    short_modules,
)

if TYPE_CHECKING:
    import pandas

_KEYS = [field.name for field in fields(DiffRow)]
_TITLES = "before", "after", "self change ", "before", "after", "total change "
_NOISE, _WITHHELD = "~", "-"
_log = logging.getLogger(__name__)


class Diff(list[DiffRow]):
    """What `diff` returns: a list of `DiffRow`, largest change first, that prints as a table."""

    def __init__(
        self,
        comparison: Comparison,
        sides: Sequence[Sequence[Resolved]],
        unit: str,
        order: Share,
        count: int | None,
    ) -> None:
        rows, self._function_count = comparison.rows(order, count)
        super().__init__(rows)
        self._comparison, self._sides = comparison, sides
        self.unit = unit
        """The unit of the rows' weights."""
        self.warnings = [
            f"totals are withheld: {share:.0%} of the stacks {side} end early, where those of the "
            "other side go on; `symbolizer doctor` says why"
            for side, share in comparison.broken_sides.items()
        ]
        """Why totals are withheld, if they are."""

    def to_dict(self) -> dict[str, Any]:
        """What `symbolizer diff --json` prints."""
        return {
            "version": report.JSON_VERSION,
            "before": _side_json(self._sides[0]),
            "after": _side_json(self._sides[1]),
            "weight": self._comparison.weight.value,
            "unit": self.unit,
            "absolute": self._comparison.absolute,
            "warnings": self.warnings,
            "rows": [{key: getattr(row, key) for key in _KEYS} for row in self],
        }

    def to_pandas(self) -> "pandas.DataFrame":
        """A column for each field of `DiffRow`."""
        return data_frame_of(self, _KEYS)

    def write(self, path: Output) -> None:
        """Write a flame graph that is coloured by the change in share, as one HTML page."""
        from symbolizer.writers.flamegraph import write_change

        costs, (before, after) = self._comparison.costs, self._sides
        renamed = [costs.with_common_names(one, n) for n, one in enumerate([*before, *after])]
        before, after = renamed[: len(before)], renamed[len(before) :]
        inputs = Inputs().joined(*(one.inputs for one in renamed))
        with opened_output(path, inputs) as stream:
            write_change(_merged(before), _merged(after), stream, self._comparison.weight)

    def text(self, count: int | None = 30) -> str:
        """As a table of `count` rows: by default 30, and with None all."""
        return self._table(count_of(count)).text()

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self, count: int | None = 30) -> Table:
        rows, modules = self[:count], short_modules(row.module for row in self)
        cells = [
            [*self._figures(row), modules[row.module], short_function(row.function)] for row in rows
        ]
        return Table(
            self._caption(),
            [(*_TITLES, "module", "function"), *cells],
            len(_TITLES),
            "\n".join([left_out(self._function_count - len(rows)), *self.warnings]).strip(),
        )

    def _caption(self) -> str:
        comparison, sides = self._comparison, self._sides
        events = " and ".join(dict.fromkeys(side[0].profile.events[0].name for side in sides))
        before, after = (sum(len(one.profile) for one in side) for side in sides)
        caption = f"{events}: {counted(before)} before and {after:,} after"
        noise, runs = "sampling noise", comparison.costs.runs
        if len(runs) > 2:
            before_count = sum(run.result < len(sides[0]) for run in runs)
            caption += f", in {before_count:,} and {len(runs) - before_count:,} runs"
            noise += " or the spread of the runs"
        weighed = "for each run" if comparison.absolute else f"weighed by {comparison.weight}"
        if comparison.absolute and self.unit != "nanoseconds":
            weighed = f"{self.unit} {weighed}"
        return f"{caption}, {weighed}; {_NOISE} marks what {noise} could explain"

    def _figures(self, row: DiffRow) -> list[str]:
        if self._comparison.absolute:
            own = row.before_weight, row.after_weight, row.delta_weight
            total = row.before_total_weight, row.after_total_weight, row.delta_total_weight
        else:
            own = row.before_percent, row.after_percent, row.delta_percent
            total = row.before_total_percent, row.after_total_percent, row.delta_total_percent
        cells = []
        for (before, after, delta), is_noise in (own, row.noise), (total, row.total_noise):
            mark = _NOISE if is_noise and delta is not None else " "
            cells += [self._figure(before), self._figure(after), self._figure(delta, "+") + mark]
        return cells

    def _figure(self, value: float | None, sign: str = "") -> str:
        if value is None:
            return _WITHHELD
        if self._comparison.absolute:
            return amount(value, self.unit, sign)
        return f"{value:+.2f}" if sign else f"{value:.2f}%"


def _merged(side: Sequence[Resolved]) -> Resolved:
    from symbolizer.analysis.merging import merge_all

    return merge_all(side, keep_samples=True) or side[0]


def _side_json(side: Sequence[Resolved]) -> dict[str, Any]:
    profile = _merged(side).profile
    return {**report.about(profile), "event": profile.events[0].name}


def diff(
    before: Result | Iterable[Result],
    after: Result | Iterable[Result],
    count: int | None = None,
    *,
    absolute: bool = False,
    sort: SortBy = "self",
    weight: WeighBy | None = None,
    event: str | tuple[str, str] | None = None,
) -> Diff:
    """How each function's share changed. Each side is a result, or a list of runs.

    - `count`: how many rows to keep; by default, all.
    - `absolute`: compare the weight for each run, such as time, instead of shares.
    - `sort`: order the rows by the change in "self" or in "total".
    - `weight`: "samples" counts each sample once, and "period" by its cycles, nanoseconds or bytes.
    - `event`: by default the first that both sides have. A pair compares two different events.
    """
    absolute, chosen = flag(absolute, "absolute"), weight_of(weight)
    order, count = choice(Share, sort, "sort"), count_of(count)
    old, new = _side_of(before, "before"), _side_of(after, "after")
    old_event, new_event = _events(old, new, event)
    old_runs = [of_event(one, old_event) for one in old]
    new_runs = [of_event(one, new_event) for one in new]
    sides = [_with_samples([one.resolved for one in runs]) for runs in (old_runs, new_runs)]
    sampled = [one for side in sides for one in side if len(one.profile)]
    if len({one.has_lines for one in sampled}) > 1:
        _log.warning("only one side has lines, so inlined functions differ; pass --lines")
    cost, weights = chosen or Weight.PERIOD, {weight_for(one, chosen) for one in sampled}
    units = [cost.unit(one.profile.events[0]) for one in sampled]
    if len(set(units)) > 1 and not absolute:
        cost, units = Weight.SAMPLES, ["samples"]
    unit = unit_of(units)
    comparison = Comparison(
        Costs([*old_runs, *new_runs]),
        before_count=sum(len(one.recordings) for one in old_runs),
        weight=weights.pop() if len(weights) == 1 else Weight.PERIOD,
        cost=cost,
        absolute=absolute,
    )
    changes = Diff(comparison, sides, unit, order, count)
    for warning in changes.warnings:
        _log.warning("%s", warning)
    return changes


def _side_of(given: Any, what: str) -> list[Resolved]:
    if not (side := [result.resolved for result in results_of(given, what)]):
        raise UsageError(f"{what} must be a result or several, but there is none")
    return _with_samples(side)


def _with_samples(side: list[Resolved]) -> list[Resolved]:
    if not any(len(one.profile) for one in side):
        raise FileError(side[0].profile.path, "there are no samples to compare")
    return side


def _events(before: Sequence[Resolved], after: Sequence[Resolved], event: Any) -> list[str]:
    if event is not None:
        pair = event if isinstance(event, tuple | list) and len(event) == 2 else (event, event)
        return [text_of(name, "event") for name in pair]
    old, new = (next(filter(None, map(event_names, side))) for side in (before, after))
    shared = [name for name in old if name in new]
    if not shared:
        raise UsageError(
            f"the recordings share no event: {', '.join(old)} before, and "
            f"{', '.join(new)} after; choose one of each with --event and --after-event"
        )
    if others := " or ".join(shared[1:]):
        _log.warning("only %s is compared; choose %s with --event", shared[0], others)
    return [shared[0], shared[0]]
