"""Where a guest program was loaded, judged by the guest addresses that a translator ran.

A function is entered at its start. With the right file and bias, nearly every function in which
something ran was jumped to at its first instruction, and nothing ran in the file's headers or data.
"""

import math
from typing import NamedTuple

import numpy as np

from symbolizer.columns.arrays import LAST, U64
from symbolizer.columns.ragged import Ragged
from symbolizer.model.object_file import FunctionSymbols, Linking, ObjectFile
from symbolizer.modules.policy import Refusal

_PAGE_SIZE = np.uint64(4096)
_FEWEST_ENTERED, _FEWEST_ENTERED_SHARE, _FEWEST_BEGUN_SHARE = 3, 0.8, 0.9
_CHANCE_OF_ENTRY = 1 / 3
"""At most this share of the addresses in code that ran were jumped to."""
_CLEAR_LEAD, _FEWEST_TO_CONTRADICT, _LONGEST_INSTRUCTION = 4, 8, 15
_MOST_VOTES, _MOST_BIASES_TRIED, _MOST_ADDRESSES_TRIED = 1 << 24, 1024, 2048


class BiasScore(NamedTuple):
    in_code: int
    """How many of the addresses lie in the file's code."""
    in_data: int
    ran: int
    """In how many functions something ran."""
    begun: int
    """Of those, how many ran their first instruction."""
    entered: int
    """Of those, how many were jumped to."""

    def is_good(self, biases_tried: int) -> bool:
        """Better than one of that many wrong biases is likely to be."""
        needed = max(_FEWEST_ENTERED, math.log(biases_tried, 1 / _CHANCE_OF_ENTRY))
        needed = max(needed, _FEWEST_ENTERED_SHARE * self.ran)
        is_begun = self.begun >= _FEWEST_BEGUN_SHARE * self.ran
        return is_begun and self.entered >= needed and not self.in_data

    @property
    def contradiction(self) -> str | None:
        if self.ran >= _FEWEST_TO_CONTRADICT and self.begun < self.ran / 2:
            return f"only {self.begun:,} of {self.ran:,} functions would have run from their start"
        if self.in_data >= _FEWEST_TO_CONTRADICT:
            return f"{self.in_data:,} addresses that ran would lie outside its code"
        return None


class GuestAddresses:
    def __init__(self, in_order_run: U64) -> None:
        self.ascending = np.unique_inverse(in_order_run).values
        is_jump = np.diff(in_order_run, prepend=np.uint64(0)) > _LONGEST_INSTRUCTION
        self.jumped_to = np.unique_inverse(in_order_run[is_jump]).values
        _, firsts = np.unique(in_order_run // _PAGE_SIZE, return_index=True)
        self.first_in_each_page = in_order_run[firsts]


class GuestLayout:
    """A file's code and functions, at link-time addresses."""

    def __init__(self, file: ObjectFile) -> None:
        self._is_fixed = file.linking is Linking.FIXED
        code = [(s.address, s.size) for s in file.sections if s.is_code]
        code = code or [(s.address, s.memory_size) for s in file.code_segments]
        self._code = np.array([(at, min(at + size, LAST)) for at, size in code], np.uint64)
        ends = (min(s.address + s.memory_size, LAST) for s in file.segments)
        self._image = np.array([min(s.address for s in file.segments), max(ends)], np.uint64)
        symbols = FunctionSymbols.concatenate(file.functions())
        starts, sizes = symbols.start, symbols.size
        if not file.has_symbol_table:
            starts = np.append(starts, unwound := file.function_starts())
            sizes = np.append(sizes, np.zeros_like(unwound))
        self._starts, places = np.unique(starts, return_index=True)
        self._sizes = np.where(sizes[places], sizes[places], np.uint64(LAST))
        self._entries = np.concatenate([self._starts, self._code[:, 0], [np.uint64(file.entry)]])

    def fit(self, ran: GuestAddresses, bias: int) -> BiasScore:
        addresses, shift = ran.ascending, np.uint64(bias & LAST)
        low, high = np.searchsorted(addresses, self._image + shift).tolist()
        in_code = int(np.diff(np.searchsorted(addresses, self._code + shift)).sum())
        tried = addresses[low : high : max(high - low, 0) // _MOST_ADDRESSES_TRIED + 1] - shift
        functions = np.searchsorted(self._starts, tried, side="right") - 1
        tried, functions = tried[functions >= 0], functions[functions >= 0]
        is_inside = tried - self._starts[functions] < self._sizes[functions]
        starts = self._starts[np.unique_inverse(functions[is_inside]).values] + shift
        entered, begun = _count_in(ran.jumped_to, starts), _count_in(addresses, starts)
        return BiasScore(in_code, max(high - low - in_code, 0), len(starts), begun, entered)

    def bias(self, ran: GuestAddresses) -> int:
        """Raises `Refusal` if none fits, or several do."""
        likely = [] if self._is_fixed else self._likely_biases(ran)
        fits = {bias: self.fit(ran, bias) for bias in likely}
        entered = {bias: fit.entered for bias, fit in fits.items() if fit.is_good(len(fits))}
        fitting = [bias for bias in entered if entered[bias] * _CLEAR_LEAD > max(entered.values())]
        if len(fitting) > 1:
            raise Refusal(f"it fits with each of the biases {', '.join(map(hex, fitting[:4]))}")
        if fitting:
            return fitting[0]
        if not (as_linked := self.fit(ran, 0)).in_code:
            where = "lies in it" if self._is_fixed else "shows where it was loaded"
            raise Refusal(f"no translated address {where}")
        if as_linked.contradiction:
            raise Refusal(f"it is not the build that ran, as {as_linked.contradiction}")
        return 0

    def _likely_biases(self, ran: GuestAddresses) -> list[int]:
        """The first thing to run in a file is one of its entries, and a bias is whole pages."""
        in_page = (self._entries % _PAGE_SIZE).astype(np.intp)
        counts = np.bincount(in_page, minlength=int(_PAGE_SIZE))
        entries_at = Ragged.of_lengths(counts, np.argsort(in_page))
        voters = ran.first_in_each_page
        offsets = (voters % _PAGE_SIZE).astype(np.intp)
        step = int(counts[offsets].sum()) // _MOST_VOTES + 1
        pairs = entries_at.take(offsets[::step])
        votes = np.repeat(voters[::step], pairs.lengths) - self._entries[pairs.items]
        biases, counts = np.unique(votes, return_counts=True)
        return list(biases[np.argsort(-counts, kind="stable")[:_MOST_BIASES_TRIED]].tolist())


def _count_in(distinct: U64, wanted: U64) -> int:
    """How many of the wanted are among these ascending addresses."""
    return int(
        (np.searchsorted(distinct, wanted, "right") - np.searchsorted(distinct, wanted)).sum()
    )
