"""The one place where C opens files."""

import os
import shutil
from pathlib import Path

import pytest

from symbolizer.model.changes import RecordedFile
from symbolizer.native.symbols import only_functions
from symbolizer.runtimes.perf_inject import is_injected
from tests.support.jitdump import ONE_FUNCTION_ID as ID
from tests.support.jitdump import file_of_one_function
from tests.support.tools import nm


@pytest.fixture
def injected(tmp_path):
    return file_of_one_function(tmp_path / "jitted-1-1.so")


def test_each_path_gets_its_own_answer(injected, tmp_path):
    odd = shutil.copy(injected, tmp_path / os.fsdecode(b"jitted-\xff.so"))
    found = list(only_functions([injected, injected, odd], [ID, ID[::-1], ID]))
    assert [one.raw_name for one in found] == ["only", "", "only"]
    assert [(one.link_address, one.size) for one in found[:2]] == [nm(injected)["only"], (0, 0)]


def test_only_small_regular_files_are_read(injected, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (large := tmp_path / "large").write_bytes(injected.read_bytes().ljust(1 << 16, b"\0"))
    (cut := tmp_path / "cut").write_bytes(injected.read_bytes()[:-1])
    others = [pipe, tmp_path, large, cut, tmp_path / "gone", f"{injected}\0", "/" * 9000, ""]
    before = len(list(Path("/proc/self/fd").iterdir()))
    found = only_functions([*others, injected], [ID] * (len(others) + 1))
    assert [one.raw_name for one in found] == [""] * len(others) + ["only"]
    assert len(list(Path("/proc/self/fd").iterdir())) == before


def test_only_the_names_that_perf_gives_count_as_injected():
    paths = "/a/jitted-7-12.so", "/opt/jitted-app/lib.so", "/a/jitted-code.so", "/a/jitted-7-1.so.1"
    assert [is_injected(RecordedFile(path)) for path in paths] == [True, False, False, False]
