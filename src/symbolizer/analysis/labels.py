"""What each frame is called in reports, stacks and tables."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns.arrays import U32, Indexes, Mask
from symbolizer.columns.ids import Numbering, present
from symbolizer.columns.ragged import Ragged
from symbolizer.columns.strings import distinct_rows
from symbolizer.model.changes import DELETED, Kind, kind_of_user_path
from symbolizer.model.locations import LocationColumns

UNKNOWN = "[unknown]"


def base_name(module: str) -> str:
    return module.removesuffix(DELETED).rstrip("/").rpartition("/")[2] or module


def placeholder(module: str | None) -> str:
    """What stands for an unnamed frame of a module."""
    if not module or (
        module.startswith(("/", "[anon", "[heap", "[stack"))
        and kind_of_user_path(module) is Kind.ANONYMOUS
    ):
        return UNKNOWN
    name = base_name(module)
    return name if name.startswith("[") else f"[{name}]"


class Frames:
    """A row for each frame of each location. A location without any gets one, unnamed."""

    def __init__(self, locations: LocationColumns, *, with_labels: bool = True) -> None:
        """Without labels, which take most of the time, `label` only tells raw names apart."""
        names, counts = locations.names, locations.names.chains.lengths
        lengths = np.maximum(counts, 1)
        self.by_location = Ragged.of_lengths(lengths, np.arange(lengths.sum()))
        frame = np.full(len(self.by_location.items), len(names.line))
        frame[(counts > 0).repeat(lengths)] = names.chains.items

        def of_frames(values: U32, unnamed: int = 0) -> U32:
            return np.concatenate([values, np.array([unnamed], np.uint32)]).take(frame)

        self.raw_names, self.aliases = names.raw_names, names.aliases
        self.raw_name = of_frames(names.function, len(names.raw_names))
        """Its place in `raw_names`, where it is `named`."""
        self.named: Mask = of_frames(names.raw_names.sizes.take(names.function)) > 0
        self.part, self.status = locations.part.repeat(lengths), locations.status.repeat(lengths)
        modules, files = Numbering[str | None](), Numbering[str]()
        self.modules, self.files = modules.items, files.items
        self.module = modules.numbers([part.module for part in locations.parts]).take(self.part)
        file_ids = files.numbers([*names.files.decoded(), ""])
        self.file = file_ids.take(of_frames(names.file, len(names.files)))
        """Its place in `files`, where an unknown one is empty."""
        self.line, self.column = of_frames(names.line), of_frames(names.all_columns)
        self.start_line = of_frames(names.all_start_lines)
        self.inlined: Mask = np.ones(len(frame), bool)
        self.inlined[lengths.cumsum() - 1] = False
        self.labels: list[str] = []
        self.label: U32 = np.where(self.named, self.raw_name, len(names.raw_names) + self.module)
        """Its place in `labels`: its function, or else its module's placeholder."""
        if with_labels:
            placeholders = [UNKNOWN] * len(self.modules)
            for module in present(self.module[~self.named], len(self.modules)).tolist():
                placeholders[module] = placeholder(self.modules[module])
            labels = Numbering[str]()
            self.label = labels.numbers([*names.functions, *placeholders]).take(self.label)
            self.labels = labels.items

    def locations_with(self, is_marked: Mask) -> Mask:
        """Which locations have any of these frames."""
        return self.by_location.keeping(is_marked).lengths > 0

    def group(self, *columns: NDArray[Any]) -> tuple[Indexes, Ragged]:
        """One frame of each group that agrees in these columns, and each location's groups."""
        firsts, ids = distinct_rows(*columns)
        return firsts, Ragged(self.by_location.starts, ids)


_LONGEST_SHORTENED = 4096
# HotSpot's own perf map: `void java.io.PrintStream.print(int)`, or `Foo$$Lambda$1/0x7f00.run()`.
_JAVA_METHOD = re.compile(r"[\w$.[\]/]+ (?:[\w$]+\.)*([\w$]+)(?:/(?:0x)?[\da-f]+)?\.([\w$<>]+)\(")
# Agents: `Ljava/io/PrintStream;::print`, `…;.print` or `…;print(I)V`.
_JAVA_SIGNATURE = re.compile(
    r"L(?:[\w$]+/)*([\w$]+)(?:[/.](?:0x)?[\da-f]+)?;(?:::|\.)?([\w$<>]+)(?:\(|$)"
)
_INNERMOST_TEMPLATE = re.compile(r"(?<=\w)(?<!operator)<[^<>]*>")
_CPP_FUNCTION = re.compile(r"(?!.*operator )(?:[\w:*&]+ )*([\w:~]+)\([^()]*\)(?: const)?")


def short_name(name: str) -> str:
    """`Class.method` for Java. C++ and Rust lose their templates, return type and parameters.

    writers/flamegraph_names.js does the same in the page.
    """
    if len(name) > _LONGEST_SHORTENED:
        return name
    if java := _JAVA_METHOD.match(name) or _JAVA_SIGNATURE.match(name):
        return f"{java[1]}.{java[2]}"
    removed = 1
    while removed:
        name, removed = _INNERMOST_TEMPLATE.subn("", name)
    function = _CPP_FUNCTION.fullmatch(name)
    return function[1] if function else name
