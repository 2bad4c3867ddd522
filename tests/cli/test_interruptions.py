"""However a run ends, it leaves the old file or the whole new one, and nothing beside it."""

import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from symbolizer import Error
from symbolizer.writers import FORMATS
from tests.support.known import DEMO
from tests.support.pprof import Pprof
from tests.support.tools import CLI, cli


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """A small profile whose perf-script text takes gigabytes."""
    profile = Pprof().function(1, "f" * 100).location(1, 0, 1, (1, 0))
    return profile.sample([1], [20_000_000, 1]).write(tmp_path_factory.mktemp("endless") / "p")


def has_written(pid, folder):
    with suppress(OSError):  # the process, or one of its files, has just gone
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            if descriptor.readlink().is_relative_to(folder) and descriptor.stat().st_size > 10**6:
                return True
    return False


def descendants(pid):
    """From Python 3.14 on, workers are the children of a fork server."""
    with suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return [*children, *(one for child in children for one in descendants(child))]
    return []


def writers(pid, folder):
    return [one for one in descendants(pid) if has_written(one, folder)]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def start(*arguments, **options):
    def take_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [*CLI, *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=take_interrupts, **options)


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, -15), (signal.SIGINT, 130)]
)
def test_a_signal_while_converting_leaves_the_old_file(endless, tmp_path, sent, status):
    (tmp_path / "out").write_text("old")
    with start("convert", endless, "--to", "perf-script", "-o", tmp_path / "out") as process:
        wait_until(lambda: has_written(process.pid, tmp_path))
        process.send_signal(sent)
        assert (process.stderr.read(), process.wait()) == (b"", status)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_signal_ends_a_batch_and_its_workers(endless, tmp_path, sent, status, monkeypatch):
    if sent == signal.SIGKILL:  # Python 3.14 says that it removes the dead process's semaphores
        monkeypatch.setenv("PYTHONWARNINGS", "ignore:resource_tracker")
    with start("batch", endless, "--to", "perf-script", "-o", tmp_path) as process:
        wait_until(lambda: writers(process.pid, tmp_path))
        workers = descendants(process.pid)
        process.send_signal(sent)
        assert (process.stderr.read(), process.wait()) == (b"", status)
    wait_until(lambda: not any(map(is_running, workers)))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_profile_that_kills_its_worker_twice_fails_alone(endless, known, tmp_path):
    """The kills stand in for the kernel's, when memory runs out."""
    options = "--to", "perf-script", "-o", tmp_path, "-j", 1
    with start("batch", endless, known.path, *options, stdout=subprocess.PIPE) as process:
        for _ in range(2):
            wait_until(lambda: writers(process.pid, tmp_path))
            (worker,) = writers(process.pid, tmp_path)
            os.kill(int(worker), signal.SIGKILL)
            wait_until(lambda: not is_running(worker))  # noqa: B023
        summary, messages = process.communicate()
    assert f"{endless}: its worker process died twice" in messages.decode()
    assert summary.endswith(b"1 written, 0 skipped, 1 failed\n")


def test_a_closed_pipe_ends_quietly(endless):
    with start("convert", endless, "--to", "perf-script", stdout=subprocess.PIPE) as process:
        assert process.stdout.read(9) == b"[unknown]"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_running_out_of_room_leaves_the_old_file(demo, tmp_path, format, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # or imports would leave cut .pyc files
    (tmp_path / "out").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(Error) as raised:
            demo.write(tmp_path / "out", format.name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(raised.value) == f"{tmp_path}/out: File too large"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("call", ["report", "convert --to=pprof", "convert --to=parquet"])
def test_a_full_disk_behind_standard_output_gets_one_line(call):
    with Path("/dev/full").open("wb") as full:
        process = start(*call.split(), DEMO / "perf.data", stdout=full)
        messages = process.communicate()[1]
    assert messages == b"symbolizer: standard output: No space left on device\n"
    assert process.returncode == 1


def test_the_recording_itself_is_never_overwritten(known, tmp_path):
    (tmp_path / "link").symlink_to(known.path)
    done = cli("convert", known.path, "--to", "folded", "-o", tmp_path / "link", status=2)
    assert "is the recording itself" in done.stderr


def test_standard_output_appends_to_a_file(two_events, tmp_path):
    (tmp_path / "all").write_text("earlier 1\n")
    with (tmp_path / "all").open("ab") as output:
        start("convert", two_events, "--to", "folded", stdout=output).communicate()
    assert (tmp_path / "all").read_text() == "earlier 1\napp;f 3\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report $1 >&-", "standard output: Bad file descriptor"),
        ("--version >&-", "standard output: Bad file descriptor"),
        ("report - <&-", "standard input: it is closed"),
        ("filter <&-", "standard input: Bad file descriptor"),
    ],
)
def test_a_closed_standard_stream_gets_one_line(two_events, line, message):
    done = in_shell(line, two_events)
    assert (done.returncode, done.stderr) == (1, f"symbolizer: {message}\n")


@pytest.mark.parametrize("streams", ["<&- >&- 2>&-", "2>/dev/full"])
def test_work_that_needs_no_standard_stream_is_done_without(two_events, tmp_path, streams):
    """The second event brings a warning, which must not get into the output."""
    done = in_shell(f"convert $1 --to folded -o $2 {streams}", two_events, tmp_path / "out")
    assert (done.returncode, done.stdout, (tmp_path / "out").read_text()) == (0, "", "app;f 3\n")


def in_shell(line, *arguments):
    command = ["sh", "-c", f"{subprocess.list2cmdline(CLI)} {line}", "sh", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


INTERRUPTED_IMPORT = """
import signal, sys
from symbolizer.cli import main

def interrupt(): signal.raise_signal(signal.SIGINT)

def turned_into_another_error():
    try: interrupt()
    except KeyboardInterrupt: raise ImportError("failed to import")

class in_a_finalizer:
    def __del__(self): interrupt()

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, what: event == "import" and what[0] == {!r} and {}())
main()
"""


@pytest.mark.parametrize(
    ("module", "how"),
    [
        ("typing", "interrupt"),
        ("logging", "interrupt"),
        ("click", "interrupt"),
        ("numpy", "turned_into_another_error"),
        ("numpy", "in_a_finalizer"),
    ],
)
def test_ctrl_c_during_start_up_ends_quietly(two_events, module, how):
    command = [sys.executable, "-c", INTERRUPTED_IMPORT.format(module, how), "report", two_events]
    done = subprocess.run(command, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"")
