import pytest

from tests.support.builds import Builds


@pytest.fixture(scope="session")
def _builds(tmp_path_factory):
    return Builds(tmp_path_factory.mktemp("builds"))


@pytest.fixture
def builds(_builds, tmp_path, monkeypatch):
    monkeypatch.setenv("PERF_BUILDID_DIR", str(tmp_path / "no-perf-cache"))
    _builds.path.unlink(missing_ok=True)
    return _builds
