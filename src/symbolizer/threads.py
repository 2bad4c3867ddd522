"""How many threads to use, and work on them whose results are taken in order."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor

_T = TypeVar("_T")


def in_order(
    pool: "Executor", work: Callable[..., _T], shares: Sequence[tuple[Any, ...]], most: int
) -> Iterator[_T]:
    """`work(*share)` for each. Unlike `pool.map`, it holds at most `most` results at a time."""
    waiting = deque(pool.submit(work, *share) for share in shares[:most])
    for share in shares[most:]:
        yield waiting.popleft().result()
        waiting.append(pool.submit(work, *share))
    while waiting:
        yield waiting.popleft().result()


def cores() -> int:
    """How many threads one call may use."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 16)
