import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's caches, and reach no debuginfod server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMBOLIZER_CACHE_DIR", str(tmp_path_factory.mktemp("index")))
        patch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path_factory.mktemp("debuginfod")))
        patch.delenv("DEBUGINFOD_URLS", raising=False)
        yield
