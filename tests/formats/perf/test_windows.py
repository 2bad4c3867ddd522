import random

import pytest

from symbolizer import read_profile
from symbolizer.formats.perf import stream
from tests.support.perf_data import PerfData


@pytest.mark.parametrize("lost_bytes", [0, 100])
def test_every_record_is_read_wherever_a_window_ends(tmp_path, monkeypatch, lost_bytes):
    data, chance = PerfData(), random.Random(1)
    depths = [chance.choice((1, 2, 8000)) for _ in range(150)]
    for depth in [*depths, 8000]:
        data.sample(7, *range(0x1000, 0x1000 + depth))
    whole = data.as_pipe()
    (tmp_path / "p").write_bytes(whole[: len(whole) - lost_bytes])
    monkeypatch.setattr(stream, "_WINDOW", 70_001)
    profile = read_profile(tmp_path / "p")
    read = profile.stacks.lengths[profile.samples.stack].tolist()
    assert (read, len(profile.warnings)) == ((depths, 1) if lost_bytes else ([*depths, 8000], 0))
