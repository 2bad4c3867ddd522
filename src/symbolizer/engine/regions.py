"""Numbers the distinct mappings, and tells text that was moved to anonymous memory."""

from collections.abc import Hashable

import numpy as np

from symbolizer.columns.arrays import U32
from symbolizer.columns.numbering import Numbering
from symbolizer.model.changes import Kind, Mapping, RecordedFile
from symbolizer.model.locations import NO_MARKS, Mark
from symbolizer.model.resolved import Region

NOWHERE = Mapping(0, 0, 0, 0, RecordedFile("[unknown]", Kind.ANONYMOUS))


class Regions:
    """Region 0 is `NOWHERE`. Regions keep their numbers."""

    def __init__(self) -> None:
        self.items = [Region(0, NOWHERE)]
        self._numbers: dict[Hashable, int] = {}
        self._modules: Numbering[Hashable] = Numbering([None])

    def number(self, mapping: Mapping, marks: Mark = NO_MARKS) -> int:
        file = mapping.file
        module = file, owner_of(mapping), mapping.offset_in_zip
        # Anonymous memory is announced again whenever it grows, and means the same each time.
        place = None
        if file.may_be_binary:
            place = mapping.start, mapping.end, mapping.offset, mapping.bias
        if (number := self._numbers.get(key := (module, place, marks))) is None:
            self.items.append(Region(self._modules.number(module), mapping, marks))
            number = self._numbers[key] = len(self.items) - 1
        return number

    def number_over(self, beneath: int, anonymous: int, first: int, last: int) -> int:
        """The region of anonymous memory at `first` to `last` that replaces the region `beneath`.

        If it lies wholly within a file's mapping, it is that file's text, moved as to huge pages.
        """
        mapping = self.items[beneath].mapping
        if mapping.file.kind is Kind.FILE and mapping.start <= first and last < mapping.end:
            return self.number(mapping, Mark.MOVED_TEXT)
        return anonymous

    def copy(self) -> "Regions":
        twin = Regions()
        twin.items, twin._numbers = self.items.copy(), self._numbers.copy()
        twin._modules = self._modules.copy()
        return twin

    def keeping(self, numbers: U32) -> tuple["Regions", U32]:
        """A table of only these, and the number that each has there."""
        kept, old = Regions(), map(self.items.__getitem__, numbers.tolist())
        new = (kept.number(one.mapping, one.marks) if one.module else 0 for one in old)
        return kept, np.fromiter(new, np.uint32, len(numbers))


def owner_of(mapping: Mapping) -> int | None:
    """Anonymous code is a module of its own in each process; a file is one in all."""
    is_own = mapping.file.kind is Kind.ANONYMOUS and mapping is not NOWHERE
    return mapping.pid if is_own else None
