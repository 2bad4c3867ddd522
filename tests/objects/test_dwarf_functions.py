"""Functions that only the DWARF names."""

import pytest

from symbolizer import Frame, Symbolizer
from tests.support.tools import compile_c, nm

SOURCE = """
static inline __attribute__((always_inline)) void step(void) { for (volatile int i = 0; i < 9; i++); }
static __attribute__((noinline)) void hot(void) { step(); }
int main(void) { hot(); }
"""


@pytest.fixture
def app(tmp_path):
    return compile_c(tmp_path / "app", SOURCE, "-O1", "-g", "-Wl,--discard-all")


@pytest.fixture
def symbols(tmp_path):
    return nm(compile_c(tmp_path / "whole", SOURCE, "-O1", "-g"))


def test_discarded_function_is_named_as_its_symbol_would_name_it(app, symbols):
    assert "hot" not in nm(app)
    found = Symbolizer().module(app).lookup([symbols["hot"][0], symbols["main"][0], 0])
    assert [one.frames for one in found] == [(Frame("hot"),), (Frame("main"),), ()]
    assert [one.status for one in found] == ["ok", "ok", "no-symbols"]


def test_dwarf_is_not_read_for_what_the_symbols_answer(app, symbols, tmp_path):
    module = Symbolizer(cache_dir=tmp_path / "cache").module(app)
    assert [one.function for one in module.lookup([symbols["main"][0], 0])] == ["main", None]
    assert not list(tmp_path.glob("cache/**/*.index"))
    module.lookup([symbols["hot"][0]])
    assert list(tmp_path.glob("cache/**/*.index"))
