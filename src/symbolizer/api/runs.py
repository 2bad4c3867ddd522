"""Takes the results that `diff` and `trend` compare."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from symbolizer.analysis.costs import RunReader
from symbolizer.analysis.selection import Filter, Weight, first_event, weight_for
from symbolizer.api.result import Result, result_of
from symbolizer.columns.ids import present
from symbolizer.errors import UsageError
from symbolizer.model.resolved import Resolved

_log = logging.getLogger(__name__)


def results_of(given: Any, what: str) -> Iterator[Result]:
    """One result, or each of several."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return (result_of(one, what) for one in (given if is_several else [given]))


def add_runs(reader: RunReader, result: Result, event: str) -> Resolved:
    """Returns that event's samples. A recording that has only other events is left out."""
    whole = result.resolved
    has_choice = len(result) and [one.name for one in whole.profile.events] != [event]
    chosen = first_event(Filter(event).apply(whole) if has_choice else whole)
    weight_for(chosen, Weight.PERIOD)  # refuses negative values
    recordings = whole.profile.all_recordings
    with_any, with_event = (
        set(present(one.profile.samples.recordings, len(recordings)).tolist())
        for one in (whole, chosen)
    )
    for number in sorted(lacking := with_any - with_event):
        _log.warning("%s has no samples of %s, and is left out", recordings[number].path, event)
    reader.add(chosen, [number for number in range(len(recordings)) if number not in lacking])
    return chosen


def unit_of(units: Iterable[str]) -> str:
    """That in which the weights of all runs are."""
    first, *others = dict.fromkeys(units)
    if others:
        raise UsageError(
            f"some recordings count {first} and others {others[0]}, so their weights cannot be "
            "compared; if they were sampled at one rate, pass --weight samples"
        )
    return first
