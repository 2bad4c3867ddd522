"""Takes the arguments that choose and weigh samples, and that say where to write."""

import io
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import IO, Any, TypeAlias, TypeVar

from symbolizer.analysis.selection import Filter, Weight, choice
from symbolizer.api.arguments import integer, path_of, process_id, text_of
from symbolizer.errors import UsageError, WrongType
from symbolizer.files import Inputs, StrPath

Span: TypeAlias = tuple[float | None, float | None]
Output: TypeAlias = StrPath | IO[bytes]
_T = TypeVar("_T")
_UNKNOWN_PID = -1


def weight_of(weight: Any) -> Weight | None:
    """None leaves it to each event: samples, except for one that `weighs_by_period`."""
    return None if weight is None else choice(Weight, weight, "weight")


def count_of(count: Any, what: str = "count") -> int | None:
    """A number of rows, or None for all."""
    if count is not None and integer(count, what, -(1 << 63)) < 0:
        raise UsageError(f"{what} must not be negative")
    return None if count is None else int(count)


def filter_of(
    event: Any = None,
    *,
    pid: Any = (),
    comm: Any = (),
    time: Any = None,
    function: Any = (),
    tid: Any = (),
    module: Any = (),
    ignore: Any = None,
    hide: Any = None,
    show: Any = None,
) -> Filter:
    start, end = _span(time)
    return Filter(
        event=None if event is None else text_of(event, "event"),
        pids=_each(pid, _pid),
        comms=_each(comm, lambda name: text_of(name, "comm")),
        start=start,
        end=end,
        functions=_each(function, lambda name: text_of(name, "function")),
        tids=_each(tid, lambda value: _pid(value, "tid")),
        modules=_each(module, lambda name: path_of(name, "module")),
        ignore=_pattern(ignore, "ignore"),
        hide=_pattern(hide, "hide"),
        show=_pattern(show, "show"),
    )


def _pattern(given: Any, what: str) -> str:
    """One regular expression that matches what any of those given does."""
    texts = _each(given, lambda text: text_of(text, what))
    pattern = "|".join(filter(None, texts))
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"{what}: {pattern!r} is no regular expression: {error}") from error
    return pattern


def _each(values: Any, check: Callable[[Any], _T]) -> tuple[_T, ...]:
    """From None, one value or several."""
    if values is None:
        return ()
    is_one = isinstance(values, str | bytes | bytearray) or not isinstance(values, Iterable)
    return tuple(map(check, [values] if is_one else values))


def _pid(value: Any, what: str = "pid") -> int:
    # pandas turns a column with a missing value into floats.
    number = int(value) if isinstance(value, float) and value.is_integer() else value
    is_unknown = isinstance(number, int) and number == _UNKNOWN_PID
    return _UNKNOWN_PID if is_unknown else process_id(number, what)


def _span(time: Any) -> Span:
    bounds = (None, None) if time is None else _each(time, lambda bound: bound)
    if len(bounds) != 2 or not all(bound is None or isinstance(bound, Real) for bound in bounds):
        raise WrongType(f"time must be a pair of seconds or None, as in (1.5, None), not {time!r}")
    start, end = (None if bound is None else float(bound) for bound in bounds)
    if not 0 <= (start or 0) <= (math.inf if end is None else end):
        raise UsageError(f"time must go forward from the first sample, at 0, but is {time!r}")
    return start, end


def output_name(output: Any) -> str:
    """Its path, or for a binary stream nothing."""
    if isinstance(output, io.TextIOBase):
        raise WrongType("path must be a path or a binary stream, not a stream of text")
    return "" if hasattr(output, "write") else path_of(output)


@contextmanager
def opened_output(output: Any, inputs: Inputs) -> Iterator[IO[bytes]]:
    """A stream as it is, or a file that appears only once it is whole."""
    if hasattr(output, "write") and not output_name(output):
        yield output
    else:
        with inputs.output(path_of(output)) as stream:
            yield stream
