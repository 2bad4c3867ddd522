import pytest
from hypothesis import settings

from symbolizer import Symbolizer
from tests.support import reruns
from tests.support.builds import Builds
from tests.support.known import DEMO, Known
from tests.support.pprof import Pprof

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    reruns.pytest_configure(config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A logged path may hold bytes that are no UTF-8, which xdist cannot send."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's caches, and reach no debuginfod server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMBOLIZER_CACHE_DIR", str(tmp_path_factory.mktemp("index")))
        patch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path_factory.mktemp("debuginfod")))
        patch.delenv("DEBUGINFOD_URLS", raising=False)
        yield


@pytest.fixture(scope="session")
def _builds(tmp_path_factory):
    return Builds(tmp_path_factory.mktemp("builds"))


@pytest.fixture
def builds(_builds, tmp_path, monkeypatch):
    monkeypatch.setenv("PERF_BUILDID_DIR", str(tmp_path / "no-perf-cache"))
    _builds.path.unlink(missing_ok=True)
    return _builds


@pytest.fixture(scope="session")
def known(tmp_path_factory):
    return Known(tmp_path_factory.mktemp("known"))


@pytest.fixture(scope="session")
def result(known):
    return Symbolizer(**known.settings).symbolize(known.path)


@pytest.fixture(scope="session")
def uneven(known):
    """As `result`, with the periods of `PERIODS`."""
    path = known.recording(uneven=True).write(known.folder / "uneven.data")
    return Symbolizer(**known.settings).symbolize(path)


@pytest.fixture(scope="session")
def hostile(known):
    """Three samples in the function called `HOSTILE`, with an odd comm and odd paths."""
    data = known.started().comm(7, b"#a;b\n</title>\xff")
    data.mmap(7, 0x1000, 0x1000, b"/nowhere/<b>\n;\xfe.so")
    for _ in range(3):
        data.sample(7, known.addresses["odd"], 0x1800, known.addresses["main"])
    return Symbolizer().symbolize(data.write(known.folder / "<i>\udcff\n.data"))


@pytest.fixture(scope="session")
def demo():
    return Symbolizer(search=DEMO).symbolize(DEMO / "perf.data", lines=True)


@pytest.fixture(scope="session")
def two_events(tmp_path_factory):
    """`idle` has no samples, `cycles:u` three in f, and `misses:u` one in f and four in g."""
    types = [("idle", "count"), ("cycles_samples", "count"), ("cycles:u", "count")]
    profile = Pprof(*types, ("misses_samples", "count"), ("misses:u", "count"))
    profile.function(1, "f").function(2, "g").location(1, 0, 1, (1, 0)).location(2, 0, 2, (2, 0))
    profile.sample([1], [0, 3, 300, 1, 10], comm="app").sample([2, 1], [0, 0, 0, 4, 40], comm="app")
    return profile.write(tmp_path_factory.mktemp("events") / "two.pb")
