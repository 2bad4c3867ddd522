"""A pytest plugin that decides whether `.ci/confirm` may run the failed tests once more.

It may if each of them is statistical, and no signal ended a process that it started. A test is
statistical if it has that marker, or if it or one of its fixtures made a real recording.
A test in which any Python process crashed fails, even if nobody looked at that process's status.
"""

import faulthandler
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

SITE = Path(__file__).with_name("children")
SHELL_SIGNAL_STATUSES = range(129, 128 + signal.NSIG)

_recordings = 0


def note_recording():
    """Says that the running test or fixture uses what a sampler happened to record."""
    global _recordings
    _recordings += 1


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "statistical: judges what a sampler happened to record, or races a process"
    )
    config.pluginmanager.register(Watcher(config))
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Verdict())


class Children:
    """The processes that tests start, and the crashes of the Pythons among their descendants."""

    def __init__(self, config):
        self._started = started = []
        self._log = tempfile.NamedTemporaryFile(prefix="crashes-")  # noqa: SIM115

        class WatchedPopen(subprocess.Popen):
            def __init__(self, *arguments, **options):
                super().__init__(*arguments, **options)
                started.append(self)

        patch = pytest.MonkeyPatch()
        patch.setattr(subprocess, "Popen", WatchedPopen)
        patch.setenv("SYMBOLIZER_CRASH_LOG", self._log.name)
        patch.setenv("PYTHONPATH", str(SITE), prepend=os.pathsep)
        appending = os.open(self._log.name, os.O_WRONLY | os.O_APPEND)
        os.register_at_fork(after_in_child=lambda: faulthandler.enable(appending))
        config.add_cleanup(self._log.close)
        config.add_cleanup(patch.undo)

    def forget(self):
        self._started.clear()

    def ended_by_signal(self):
        statuses = [child.poll() or 0 for child in self._started]
        return any(status < 0 or status in SHELL_SIGNAL_STATUSES for status in statuses)

    def new_crashes(self):
        return self._log.read().decode(errors="replace")


class Watcher:
    """Where tests run, adds to each report whether its failure could be chance."""

    def __init__(self, config):
        self._children = Children(config)
        self._recording_fixtures = set()
        self._recordings_before = 0

    def pytest_collection_modifyitems(self, items):
        if listing := os.environ.get("SYMBOLIZER_RERUN"):
            chosen = Path(listing).read_text().splitlines()
            items[:] = [item for item in items if item.nodeid in chosen]

    def pytest_runtest_logstart(self):
        self._children.forget()
        self._recordings_before = _recordings

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        before = _recordings
        try:
            return (yield)
        finally:
            if _recordings > before:
                self._recording_fixtures.add(fixturedef)

    def _is_statistical(self, item):
        return (
            item.get_closest_marker("statistical") is not None
            or _recordings > self._recordings_before
            or any(
                fixture.argname in item.fixturenames and item.nodeid.startswith(fixture.baseid)
                for fixture in self._recording_fixtures
            )
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if crashes := self._children.new_crashes():
            report.outcome = "failed"
            report.longrepr = f"A child process crashed.\n{crashes}\n{report.longrepr or ''}"
        report.may_be_chance = (
            self._is_statistical(item) and not crashes and not self._children.ended_by_signal()
        )
        return report


class Verdict:
    """Counts the skips, and lists the failed tests for `.ci/confirm` if all may run again."""

    def __init__(self):
        self._failures = []

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self._failures.append(report)

    pytest_collectreport = pytest_runtest_logreport

    def pytest_sessionfinish(self, exitstatus):
        listing = os.environ.get("SYMBOLIZER_LIST_RERUNS")
        # Neither a failure to collect nor the crash of a worker has passed the watcher.
        all_by_chance = all(getattr(report, "may_be_chance", False) for report in self._failures)
        if listing and exitstatus == pytest.ExitCode.TESTS_FAILED and all_by_chance:
            Path(listing).write_text("".join(f"{report.nodeid}\n" for report in self._failures))

    def pytest_terminal_summary(self, terminalreporter):
        skipped = terminalreporter.stats.get("skipped", [])
        terminalreporter.write_line(f"Tests skipped: {len(skipped)}")
