import pytest

from tests.support.debug_builds import Reference, copy


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test starts with no index."""
    monkeypatch.setenv("SYMBOLIZER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "index"


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The `gcc` build of the matrix, which is checked against llvm-symbolizer there."""
    return Reference(tmp_path_factory.mktemp("reference"))


@pytest.fixture
def app(reference, tmp_path):
    """A copy of the reference build to tamper with."""
    return copy(reference.binary, tmp_path / "bin")
