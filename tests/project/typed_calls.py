"""A user's calls, which `make lint` checks and nothing runs.

Strict mypy refuses an ignore comment that is not needed, so each one asserts an error.
"""

from collections.abc import Sequence
from typing import assert_type

from symbolizer import Location, Result, Row, Symbol, Symbolizer, diff, symbolize_many, trend


def right_calls(s: Symbolizer) -> Sequence[Location]:
    result = s.symbolize("perf.data")
    assert_type(result.top(by="thread", weight="period")[0], Row)
    assert_type(s.module("app").symbols()[0], Symbol)
    result.write("out", "perf-script")
    return s.module("app").lookup([0x1170])


def wrong_calls(s: Symbolizer, result: Result) -> None:
    result.top(by="lines")  # type: ignore[arg-type]
    result.top(weight="time")  # type: ignore[arg-type]
    result.callers("main", by="thread")  # type: ignore[arg-type]
    result.write("out", "svg")  # type: ignore[arg-type]
    result.to_pandas("addresses")  # type: ignore[arg-type]
    result.annotate("main").to_pandas("frames")  # type: ignore[arg-type]
    s.module("app").lookup([0]).to_arrow("samples")  # type: ignore[arg-type]
    diff(result, result, sort="own")  # type: ignore[arg-type]
    trend(result, weight="count")  # type: ignore[arg-type]
    symbolize_many("in", "out", "html")  # type: ignore[arg-type]
