"""A named recording."""

from typing import TYPE_CHECKING

from symbolizer.analysis.top import Row, top
from symbolizer.files import StrPath, atomic_output
from symbolizer.model.resolved import Resolved

if TYPE_CHECKING:
    from symbolizer.analysis.diagnosis import Diagnosis


class Result:
    """What `Symbolizer.symbolize` returns."""

    def __init__(self, resolved: Resolved) -> None:
        self.resolved = resolved

    def top(self, count: int | None = 20) -> list[Row]:
        return top(self.resolved, count)

    def write(self, path: StrPath, format: str = "folded") -> None:
        from symbolizer.writers import folded

        with atomic_output(path) as stream:
            folded.write(self.resolved, stream)

    def diagnose(self) -> "Diagnosis":
        """What is unnamed, why, and how to mend it."""
        from symbolizer.analysis.diagnosis import diagnose

        return diagnose(self.resolved)
