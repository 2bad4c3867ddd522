"""The words that arguments take, as types, so that editors offer them and mypy checks them."""

from typing import Literal

CallsBy = Literal["function", "module", "file", "line"]
GroupBy = Literal[CallsBy, "process", "thread"]
WeighBy = Literal["samples", "period"]
SortBy = Literal["self", "total"]
TableName = Literal["samples", "stacks", "frames"]
FormatName = Literal[
    "folded", "perf-script", "pprof", "otlp", "callgraph", "callgrind", "flamegraph", "parquet"
]
