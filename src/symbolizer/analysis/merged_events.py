"""Which events of different recordings are one."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import U32, Mask
from symbolizer.columns.numbering import Numbering
from symbolizer.model.profile import Event

_NO_UNIT = "count"
_log = logging.getLogger(__name__)


class MergedEvents:
    """Events are one if they have the same name, unless their units contradict each other."""

    def __init__(self) -> None:
        self.items: list[Event] = []
        self._keys = Numbering[tuple[str, int]]()
        self._first: dict[str, Event] = {}
        self._without_periods: set[int] = set()

    def numbers(self, events: Sequence[Event]) -> U32:
        """For the events of one recording, which stay apart whatever they are called."""
        numbers, namesakes = [], Counter[str]()
        for event in events:
            if not _may_be_one(self._first.setdefault(event.name, event), event):
                event = replace(event, name=f"{event.name} ({event.unit})")
            numbers.append(self._keys.number((event.name, namesakes[event.name])))
            namesakes[event.name] += 1
            self._add(numbers[-1], event)
        return np.array(numbers, np.uint32)

    @property
    def lack_periods(self) -> Mask:
        """The events that some recording has no periods of, so that only their samples add up."""
        return np.isin(np.arange(len(self.items)), list(self._without_periods))

    def _add(self, number: int, event: Event) -> None:
        if number == len(self.items):
            self.items.append(event)
        elif (known := self.items[number]).unit != event.unit:
            if number not in self._without_periods:
                _log.warning(
                    "%s: some recordings lack its periods, so each sample's is 1", event.name
                )
            self._without_periods.add(number)
            self.items[number] = replace(known, unit=_NO_UNIT)
        elif event.weighs_by_period:
            self.items[number] = replace(known, weighs_by_period=True)


def _may_be_one(first: Event, other: Event) -> bool:
    """`perf script` text without periods gives a clock's samples no unit."""
    is_counted = not (first.weighs_by_period or other.weighs_by_period)
    return first.unit == other.unit or (is_counted and _NO_UNIT in (first.unit, other.unit))
