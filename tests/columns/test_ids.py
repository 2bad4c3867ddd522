import numpy as np
import pytest

from symbolizer.columns.ids import ascending, is_among, renumber
from symbolizer.errors import FormatError


@pytest.mark.parametrize("count", [0, 1, 100, 50_000])
def test_answers_are_those_of_numpy(count):
    random = np.random.default_rng(count)
    ids = random.integers(9000, size=count, dtype=np.uint32)
    expected = np.unique_inverse(ids)
    for given in ids, ids.repeat(2)[::2]:
        used, places = renumber(given, 9000)
        assert used.tolist() == sorted(expected.values.tolist()) == ascending(ids).tolist()
        assert (used[places] == ids).all()
    values = ~np.arange(9000, dtype=np.uint64)
    assert (is_among(values, values[ids]) == np.isin(values, values[ids])).all()


def test_an_id_out_of_range_is_refused():
    ids = np.arange(5000, dtype=np.uint32)
    with pytest.raises(FormatError):
        renumber(ids, 4999)
