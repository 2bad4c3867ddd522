import random

import pytest

from symbolizer import read_profile, threads
from symbolizer.formats.perf import stream
from symbolizer.native import recorder
from tests.support.perf_data import PerfData
from tests.support.stacks import address_stacks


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


@pytest.mark.parametrize("cores", [1, 2])
def test_each_sample_keeps_its_chain_whatever_it_shares_with_others(tmp_path, monkeypatch, cores):
    data, chance, chains = PerfData(), random.Random(2), []
    last_chains = {pid: [] for pid in (7, 8, 7 + 64)}  # two share a place in the scan's memory
    for _ in range(4000):
        pid = chance.choice(list(last_chains))
        callers = last_chains[pid][chance.choice((0, 1, 30, 90)) :]
        last_chains[pid] = [
            0x1000 + chance.randrange(4) for _ in range(chance.randint(1, 30))
        ] + callers
        chains.append((pid, last_chains[pid]))
        data.sample(pid, *last_chains[pid])
    monkeypatch.setattr(threads, "cores", lambda: cores)
    monkeypatch.setattr(recorder, "_BATCH_SIZE", 1000)
    monkeypatch.setattr(stream, "_WINDOW", 200_000)
    profile = read_profile(data.write(tmp_path / "p"))
    assert address_stacks(profile) == [chain for _, chain in chains]
    owners = [set(profile.sites.pid[profile.stacks[s]].tolist()) for s in profile.samples.stack]
    assert owners == [{pid} for pid, _ in chains]
