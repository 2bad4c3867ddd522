"""How many threads to use, and work on them whose results are taken in order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from symbolizer.errors import TransientErrors

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

_T = TypeVar("_T")


def thread_pool(threads: int, *, is_speculative: bool = False) -> "Executor":
    """Threads that work for this one, and so have its context.

    Their transient errors count as its own, unless it will do again whatever they fail at.
    """
    from concurrent.futures import ThreadPoolExecutor

    context, transient_errors = copy_context(), TransientErrors()

    def start_thread() -> None:
        for variable, value in context.items():
            variable.set(value)
        if not is_speculative:
            transient_errors.include_this_thread()

    return ThreadPoolExecutor(threads, initializer=start_thread)


def in_order(
    pool: "Executor", work: Callable[..., _T], shares: Iterable[tuple[Any, ...]], most: int
) -> Iterator[_T]:
    """`work(*share)` for each. Unlike `pool.map`, it holds at most `most` results at a time."""
    remaining = iter(shares)
    waiting = deque(pool.submit(work, *share) for share in islice(remaining, most))
    for share in remaining:
        yield waiting.popleft().result()
        waiting.append(pool.submit(work, *share))
    while waiting:
        yield waiting.popleft().result()


@contextmanager
def used_behind(use: Callable[[_T], None], most_waiting: int) -> Iterator[Callable[[_T], None]]:
    """Gives a function that has each item used on another thread, while this one makes the next.

    This thread uses the first itself, so that small work needs no other.
    """
    pool: Executor | None = None
    waiting: deque[Future[None]] = deque()
    is_first = True

    def hand_over(item: _T) -> None:
        nonlocal pool, is_first
        if is_first or cores() == 1:
            is_first = False
            use(item)
            return
        pool = pool or running.enter_context(thread_pool(1))
        waiting.append(pool.submit(use, item))
        if len(waiting) > most_waiting:
            waiting.popleft().result()

    with ExitStack() as running:
        yield hand_over
        for future in waiting:
            future.result()


def cores() -> int:
    """How many threads one call may use."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 16)
