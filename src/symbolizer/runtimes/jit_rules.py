"""The unwind rules of a jitdump, by the function that they are for."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from symbolizer.columns.arrays import U8, U32, U64, Indexes, Records
from symbolizer.columns.strings import Strings, distinct_rows


class RuledLoads(NamedTuple):
    """Loads of code that have rules, by run-time address."""

    addresses: U64
    bodies: U32
    """Their places in `JitRules.texts` and `JitRules.frames`."""


@dataclass(frozen=True, eq=False)
class JitRules:
    """CPython loads one trampoline for every function, so equal bodies of code are kept once."""

    texts: Strings
    """Each body's instructions."""
    frames: Strings
    """Each body's .eh_frame, which lay after its instructions at a multiple of 8 bytes."""
    big_endian: bool
    functions: U32
    """For each of `loads`, ascending, the number of its name."""
    loads: RuledLoads

    @classmethod
    def of_loads(
        cls,
        blob: U8,
        codes: Records,
        load_rows: Indexes,
        addresses: U64,
        functions: U32,
        *,
        big_endian: bool,
    ) -> Self | None:
        """From some rows of `sym_jit_code`, where each came to lie, and the number of its name."""
        ruled = np.flatnonzero(codes["rules_size"][load_rows])
        if not len(ruled):
            return None
        addresses, functions = addresses[ruled], functions[ruled]
        once, load_ids = np.unique_inverse(load_rows[ruled])  # a load may be moved many times
        texts = Strings(blob, codes["text_start"][once], codes["size"][once].astype(np.uint32))
        frames = Strings(blob, codes["rules_start"][once], codes["rules_size"][once])
        kept, body_ids = distinct_rows(texts.numbers(), frames.numbers())
        bodies = body_ids[load_ids]
        rows, _ = distinct_rows(functions, addresses, bodies)
        rows = rows[np.lexsort((addresses[rows], functions[rows]))]
        texts, frames = (Strings.concatenate([column.take(kept)]) for column in (texts, frames))
        return cls(
            texts, frames, big_endian, functions[rows], RuledLoads(addresses[rows], bodies[rows])
        )

    def loads_of(self, function: int) -> RuledLoads:
        """Where two of them overlap, a name does not tell which ran, so both are left out."""
        start, end = np.searchsorted(self.functions, np.array([function, function + 1], np.uint32))
        addresses, bodies = self.loads.addresses[start:end], self.loads.bodies[start:end]
        ends = addresses + self.texts.sizes[bodies]
        is_alone = ends > addresses
        is_alone[1:] &= addresses[1:] >= np.maximum.accumulate(ends)[:-1]
        is_alone[:-1] &= ends[:-1] <= addresses[1:]
        return RuledLoads(addresses[is_alone], bodies[is_alone])
