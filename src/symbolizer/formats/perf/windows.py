"""A range of a recording in windows, which other threads read while this one scans."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from symbolizer.formats.input import Input
from symbolizer.threads import cores

WINDOW = 1 << 19
"""Small enough to stay in the processor's cache."""
_WORTH_THREADS = 1 << 25
_STEP, _AHEAD = 1 << 21, 3
_OVERLAP = (1 << 16) + 8
"""The largest record, and the header of the next."""


@contextmanager
def windows(source: Input, start: int, end: int) -> Iterator[Callable[[int], memoryview]]:
    """Gives the bytes from a file offset on: a whole record at least, unless the range ends first.

    The offsets that it is asked for must not descend.
    """
    if end - start < _WORTH_THREADS or cores() == 1:
        yield lambda offset: memoryview(source.read(offset, min(WINDOW, end - offset)))
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    reads: dict[int, Future[bytes]] = {}

    def window_at(offset: int) -> memoryview:
        first = offset - (offset - start) % _STEP
        reads.pop(first - _STEP, None)
        for at in range(first, first + _AHEAD * _STEP, _STEP):
            if at not in reads:
                reads[at] = threads.submit(source.read, at, min(_STEP + _OVERLAP, end - at))
        return memoryview(reads[first].result())[offset - first :]

    with ThreadPoolExecutor(2) as threads:
        yield window_at
