"""Each function's cost over a series of profiles, and the profile at which it stepped."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from symbolizer.analysis.costs import Costs, OfEvent, of_event, unit_of
from symbolizer.analysis.noise import find_steps
from symbolizer.analysis.selection import WeighBy, Weight
from symbolizer.api.arguments import text_of
from symbolizer.api.result import Result, results_of
from symbolizer.api.sample_arguments import count_of, weight_of
from symbolizer.errors import UsageError
from symbolizer.model.data_frames import data_frame
from symbolizer.writers import report
from symbolizer.writers.report import (
    Table,
    amount,
    left_out,
    short_function,
    short_modules,
    short_paths,
)

if TYPE_CHECKING:
    import pandas

_TITLES = "before", "after", "step"
_BARS, _MOST_BARS = "▁▂▃▄▅▆▇█", 24
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class TrendRow:
    """One function's weight in each profile."""

    function: str
    module: str | None
    self: Sequence[int]
    total: Sequence[int]
    changed_at: str | None
    """The path of the first profile after a step in its self weight."""


class Trend(list[TrendRow]):
    """What `trend` returns: a list of `TrendRow` that prints as a table.

    The functions that stepped come first, by the size of the step, and then the heaviest.
    """

    def __init__(
        self, costs: Costs, event: str, weight: Weight, unit: str, count: int | None
    ) -> None:
        times = [run.recording.recorded_at for run in costs.runs]
        in_time = np.argsort([math.inf if time is None else time for time in times], kind="stable")
        self._recordings = [costs.runs[number].recording for number in in_time]
        self.profiles = [recording.path for recording in self._recordings]
        """The profiles' paths, in order of time."""
        self.event = event
        """The event that is followed."""
        self.unit = unit
        """The unit of the rows' weights."""
        own, total = (table.take(in_time) for table in costs.own_and_total(weight))
        unnamed = own.weights[costs.unnamed].sum(axis=0) / own.weights.sum(axis=0).clip(1)
        self.unnamed_shares: list[float] = unnamed.tolist()
        """For each profile, the share of its self weight that has no name, from 0 to 1."""
        steps, sums = find_steps(own), own.weights.cumsum(axis=1)
        before = sums[np.arange(len(steps)), steps - 1]
        sizes = (sums[:, -1] - before) / (len(times) - steps) - before / steps.clip(1)
        order = np.lexsort((-total.weights.sum(axis=1), -sums[:, -1], -abs(sizes) * (steps > 0)))
        order = order[total.weights.sum(axis=1)[order] > 0]
        self._function_count, self._steps = len(order), steps[order].tolist()
        super().__init__(
            TrendRow(
                function=costs.functions[row].name,
                module=costs.functions[row].module,
                self=own.weights[row].astype(np.uint64).tolist(),
                total=total.weights[row].astype(np.uint64).tolist(),
                changed_at=self.profiles[steps[row]] if steps[row] else None,
            )
            for row in order[:count].tolist()
        )

    def to_dict(self) -> dict[str, Any]:
        """What `symbolizer trend --json` prints."""
        keys = [field.name for field in fields(TrendRow)]
        return {
            "version": report.JSON_VERSION,
            "event": self.event,
            "unit": self.unit,
            "profiles": self.profiles,
            "recorded_at": [report.iso_time(recording) for recording in self._recordings],
            "rows": [{key: getattr(row, key) for key in keys} for row in self],
        }

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each function in each profile."""
        times = [report.end_of(recording) for recording in self._recordings]
        rows = (
            (row.function, row.module, profile, time, own, total, row.changed_at)
            for row in self
            for profile, time, own, total in zip(
                self.profiles, times, row.self, row.total, strict=True
            )
        )
        columns = "function", "module", "profile", "recorded_at", "self", "total", "changed_at"
        return data_frame(rows, columns)

    def text(self, count: int | None = 30) -> str:
        """As a table of `count` rows: by default 30, and with None all."""
        return self._table(count_of(count)).text()

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self, count: int | None = 30) -> Table:
        modules, paths = short_modules(row.module for row in self), short_paths(self.profiles)
        cells = [
            [
                *self._figures(row.self, step),
                _bars(row.self),
                paths[row.changed_at] if row.changed_at else "",
                modules[row.module],
                short_function(row.function),
            ]
            for row, step in zip(self[:count], self._steps, strict=False)
        ]
        stepped = sum(map(bool, self._steps))
        unit = "time" if self.unit == "nanoseconds" else self.unit
        return Table(
            f"{self.event}: mean self {unit} in {len(self.profiles):,} profiles, from "
            f"{paths[self.profiles[0]]} to {paths[self.profiles[-1]]}; "
            f"{stepped or 'no'} function{'' if stepped < 2 else 's'} stepped",
            [(*_TITLES, "series", "changed at", "module", "function"), *cells],
            len(_TITLES),
            left_out(self._function_count - len(cells)),
        )

    def _figures(self, weights: Sequence[int], step: int) -> list[str]:
        if not step:
            return [amount(fmean(weights), self.unit), "", ""]
        before, after = fmean(weights[:step]), fmean(weights[step:])
        change = f"{after / before - 1:+.0%}" if before else "new"
        return [amount(before, self.unit), amount(after, self.unit), change]


def _bars(weights: Sequence[int]) -> str:
    """A sparkline from 0 to the highest weight. In a long series, a bar is a mean."""
    means = [
        fmean(part.tolist()) for part in np.array_split(weights, min(len(weights), _MOST_BARS))
    ]
    highest = max(means) or 1
    return "".join(_BARS[round(mean / highest * (len(_BARS) - 1))] for mean in means)


def trend(
    results: Result | Iterable[Result],
    count: int | None = None,
    *,
    weight: WeighBy | None = None,
    event: str | None = None,
) -> Trend:
    """Each function's weight in each profile, and the profile at which it stepped.

    - `results`: one for each profile, or a merged one. They are read one at a time, and put in
      order of time.
    - `count`: how many rows to keep; by default, all.
    - `weight`: "period", the default, gives the event's own unit, and "samples" counts samples.
    - `event`: by default the first profile's first.
    """
    chosen, count = weight_of(weight) or Weight.PERIOD, count_of(count)
    events, with_lines = [], set()

    def of_one_event(name: str | None) -> Iterator[OfEvent]:
        for result in results_of(results, "each of results"):
            if name is None and len(result):
                name, *others = result.events
                if choices := " or ".join(others):
                    _log.warning("only %s is followed; choose %s with --event", name, choices)
            yield (one := of_event(result.resolved, name or ""))
            if len(one.resolved.profile):
                events.append(one.resolved.profile.events[0])
                with_lines.add(one.resolved.has_lines)
        if not events:
            raise UsageError("there are no samples to follow")

    costs = Costs(of_one_event(None if event is None else text_of(event, "event")))
    if len(with_lines) > 1:
        _log.warning("only some recordings have lines, so inlined functions differ; pass --lines")
    return Trend(costs, events[0].name, chosen, unit_of(map(chosen.unit, events)), count)
