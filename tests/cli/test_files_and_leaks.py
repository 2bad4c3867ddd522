"""No output replaces an input, or shows it to more users."""

import os
import shutil
import stat

import pytest

from symbolizer import Error, Symbolizer, diff, merge
from symbolizer.model.printable import printable
from tests.batch.test_batch import in_threads
from tests.support.known import DEMO
from tests.support.tools import cli, run


@pytest.fixture
def here(known, tmp_path, monkeypatch):
    """A working folder with a recording and its files, under the usual umask."""
    monkeypatch.chdir(tmp_path)
    for name in ("app", "jit.map", "kallsyms"):
        shutil.copy(known.folder / name, name)
    known.recording("/gone/app").write(tmp_path / "perf.data").chmod(0o644)
    usual = os.umask(0o022)
    yield tmp_path
    os.umask(usual)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


WRITERS = {
    "write": lambda finder, result, path: result.write(path, "folded"),
    "merge": lambda finder, result, path: merge([result, result]).write(path, "pprof"),
    "diff": lambda finder, result, path: diff(result, result).write(path),
    "archive": lambda finder, result, path: finder.archive("perf.data", path),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_no_writer_replaces_an_input(here, write):
    shutil.copy(DEMO / "app", "other-build")
    run("tar", "czf", "unused.tgz", "jit.map")
    (here / "link").symlink_to("perf.data")
    finder = Symbolizer(search=[".", "unused.tgz"], kallsyms="kallsyms", jit_maps={7: "jit.map"})
    result = finder.symbolize("perf.data")
    for name in ("perf.data", "link", "app", "other-build", "unused.tgz", "kallsyms", "jit.map"):
        content = (here / name).read_bytes()
        with pytest.raises(Error, match="one of the inputs"):
            write(finder, result, name)
        assert (here / name).read_bytes() == content
    for _ in range(2):
        write(finder, result, "out")


def test_a_recording_on_standard_input_is_not_replaced(here):
    with (here / "perf.data").open("rb") as stream:
        done = cli("convert", "-", "--to", "folded", "-o", "perf.data", stdin=stream, status=2)
    assert "is the recording itself" in done.stderr


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("recorded", [0o600, 0o640, 0o644])
def test_an_output_is_no_more_readable_than_its_recording(here, write, recorded):
    (here / "perf.data").chmod(recorded)
    (here / "old").write_text("replaced")
    finder = Symbolizer()
    for name in ("new", "old"):
        write(finder, finder.symbolize("perf.data"), name)
        assert mode(here / name) == recorded


def test_a_merge_is_as_private_as_its_most_private_part(here):
    shutil.copy("perf.data", "secret.data")
    (here / "secret.data").chmod(0o600)
    batch = in_threads(["perf.data", "secret.data"], "out", merge="all.folded")
    assert [mode(outcome.output) for outcome in batch] == [0o644, 0o600]
    assert mode(batch.merged) == 0o600


def test_another_group_cannot_read_what_only_the_recordings_group_could(here):
    if os.geteuid():
        pytest.skip("only root can give a file to any group")
    os.chown("perf.data", -1, 54321)
    (here / "perf.data").chmod(0o640)
    Symbolizer().symbolize("perf.data").write("out.folded")
    assert mode(here / "out.folded") == 0o600


def test_an_archive_is_no_more_readable_than_its_members(here):
    (here / "app").chmod(0o700)
    Symbolizer(search="app").archive("perf.data", "a.tar.zst")
    assert mode(here / "a.tar.zst") == 0o600


@pytest.mark.parametrize("before", ["absent", "open", "shared"])
def test_the_cache_is_private(here, before):
    cache = here / "home" / "cache"
    if before != "absent":
        (cache / "index").mkdir(parents=True)
    if before == "shared":
        (cache / "notes").touch()
    run("tar", "czf", "build.tgz", "app")
    result = Symbolizer(search="build.tgz", cache_dir=cache).symbolize("perf.data", lines=True)
    assert result.top(1, by="line")[0].line
    closed = [path for path in cache.iterdir() if path.is_dir()] if before == "shared" else [cache]
    assert {mode(folder) for folder in closed} == {0o700}
    assert mode(cache) == (0o755 if before == "shared" else 0o700)


def test_bidirectional_controls_are_escaped():
    assert printable("a\u202eb\u2066c\u200f \u05d0") == "a\\u202eb\\u2066c\\u200f \u05d0"
