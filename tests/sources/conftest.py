import pytest

from tests.support.builds import with_id


@pytest.fixture
def profile(builds, tmp_path):
    return with_id(builds["ran"], "/gone/app", tmp_path / "perf.data")


@pytest.fixture
def elf(builds):
    return builds["ran"].read_bytes()


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty one."""
    monkeypatch.setenv("SYMBOLIZER_CACHE_DIR", str(folder := tmp_path_factory.mktemp("cache")))
    return folder
