"""All that a door knows of one file, by which the candidates for it are judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from symbolizer.columns.arrays import LAST, U32, U64, Mask
from symbolizer.columns.ids import ascending, groups
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.model.object_file import ObjectFile
from symbolizer.model.profile import System
from symbolizer.modules.call_sites import FEWEST_HITS, CallSites
from symbolizer.modules.geometry import moved_back, pieces_of
from symbolizer.modules.instructions import CLEAR_STARTS, MOST_ADDRESSES, Instructions


@dataclass(eq=False, repr=False, slots=True)
class Evidence:
    recorded: RecordedFile
    mappings: Sequence[Mapping] = ()
    """Those that hold sampled addresses. None are given where the file is needed to place it."""
    system: System = field(default_factory=System)
    return_addresses: U64 = field(default_factory=lambda: np.empty(0, np.uint64))
    """Run-time addresses, as recorded, that callers in this file were to return to."""
    return_mappings: U32 = field(default_factory=lambda: np.empty(0, np.uint32))
    """Each one's place in `mappings`."""
    is_reliable: Callable[[], Mask] | None = None
    """Which return addresses are no junk, asked only in doubt; None for all."""
    sampled_addresses: U64 = field(default_factory=lambda: np.empty(0, np.uint64))
    """Run-time addresses at which samples found the processor."""
    sampled_mappings: U32 = field(default_factory=lambda: np.empty(0, np.uint32))
    known_code: dict[int, bytes] | None = None
    """Instructions that ran, by their file offsets, as a translator's log has them."""
    uptime: float = 0
    """The time of the last sample, in seconds since the boot; 0 if it is not known."""
    is_provisional: bool = False
    """The file is needed to find its samples, and is to be judged by them afterwards."""
    fits: Callable[[ObjectFile], bool] | None = None
    """While it is provisional, this chooses among builds that are equally likely."""
    maps_only_code: bool = False
    """No mapping is one of the file's data, as none of a recording's is."""
    is_path_given: bool = False
    """The user gave the path, and not a recording or a log."""

    @property
    def has_exact_extents(self) -> bool:
        """Linux itself described the mappings, so their extents and the inode are exact."""
        return any(self.recorded.inode)

    @property
    def may_prove(self) -> bool:
        """Whether it could prove a file that has another name."""
        if self.is_provisional:
            return bool(self.mappings)
        return (
            len(self.return_addresses) >= FEWEST_HITS or len(self.sampled_addresses) >= CLEAR_STARTS
        )

    def moved_back(self, distance: int) -> "Evidence":
        """As it would be of a file whose code lies that much nearer to its start."""
        mappings = [moved_back(mapping, distance) for mapping in self.mappings]
        return replace(self, mappings=mappings, known_code=None)

    def file_offsets(self) -> tuple[U64, U64]:
        """Those of the return addresses, and of the sampled ones."""
        shifts = np.array([(m.offset - m.start) & LAST for m in self.mappings], np.uint64)
        return (
            self.return_addresses + shifts[self.return_mappings],
            self.sampled_addresses + shifts[self.sampled_mappings],
        )

    def instructions(self, file: ObjectFile, most: int = MOST_ADDRESSES) -> Instructions:
        if self.known_code and file.has_code:
            return Instructions.of_bytes(file, self.known_code)
        sampled = self._linked(file, self.sampled_addresses, self.sampled_mappings, step_back=0)
        return Instructions.of(file, ascending(sampled[sampled != 0]), most)

    def call_sites(self, file: ObjectFile, step: int = 1) -> CallSites:
        addresses, places = self.return_addresses[::step], self.return_mappings[::step]
        if not len(addresses):
            return CallSites()
        returns = self._linked(file, addresses, places, step_back=1)
        return CallSites.of(file, returns, self.is_reliable if step == 1 else None)

    def _linked(self, file: ObjectFile, addresses: U64, places: U32, *, step_back: int) -> U64:
        """Link-time addresses for run-time ones; 0 in a mapping that shows no code of the file."""
        result = np.zeros(len(addresses), np.uint64)
        for place, rows in groups(places):
            for piece in pieces_of(file, self.mappings[place]):
                link = addresses[rows] - np.uint64(piece.bias)
                at = link - np.uint64(step_back)
                holds = (at >= piece.first) & (at <= piece.last)
                result[rows[holds]] = link[holds]
        return result
