"""Stacks as text, gperftools' profiles and `filter`'s logs, from first bytes to names."""

import io
from contextlib import redirect_stderr

from fuzz.targets import counted, folded, gperftools, log_frames
from fuzz.targets.text_and_logs import symbolizer_in
from symbolizer.cli.log_names import LogNamer
from tests.support.stacks import read


def seeds(folder):
    yield from counted.seeds(folder)
    yield from (*folded.seeds(folder), *gperftools.seeds(folder), log_frames.LOG)


def parse(data, folder):
    with redirect_stderr(io.StringIO()):
        LogNamer(symbolizer_in(folder), lines=True).write(data, named := io.BytesIO())
    assert named.getvalue().count(b"\n") == data.count(b"\n")
    symbolizer_in(folder).symbolize(read(data)).write(io.BytesIO(), "pprof")
