"""JIT files that are not named by the recorded pid."""

import pytest

from tests.support.jitdump import JitDump
from tests.support.perf_data import PerfData
from tests.support.stacks import name_stacks

CODE, OTHER = 0x7F12_3456_7000, 0x7F65_4321_0000


@pytest.mark.parametrize("name", ["jit-14-7.dump", "code.log"], ids=["as Bun's", "any"])
def test_jitdump_that_the_process_mapped_is_found_whatever_its_name(tmp_path, name):
    JitDump(7).load(CODE, 0x20, "hot").write(tmp_path / name)
    data = PerfData().mmap(7, CODE, 0x1000, "//anon").mmap(7, OTHER, 0x1000, f"/gone/{name}")
    assert name_stacks(data.sample(7, CODE + 8).write(tmp_path / "p")) == [["hot"]]


def test_mapped_page_of_another_kind_is_no_jit_file(tmp_path, caplog):
    (tmp_path / "code").write_text(f"{CODE:x} 20 hot\n")
    data = PerfData().mmap(7, CODE, 0x1000, "//anon").mmap(7, OTHER, 0x1000, tmp_path / "code")
    assert name_stacks(data.sample(7, CODE + 8).write(tmp_path / "p")) == [["no-jit-map"]]
    assert not caplog.text


@pytest.fixture
def containers(tmp_path):
    data = PerfData().mmap(5007, CODE, 0x1000, "//anon").mmap(5008, OTHER, 0x1000, "//anon")
    (tmp_path / "recorded").mkdir()
    return data.sample(5007, CODE + 8).sample(5008, OTHER + 8).write(tmp_path / "recorded/p")


def test_containers_maps_are_paired_by_the_place_of_their_code(containers, tmp_path):
    (tmp_path / "web/tmp").mkdir(parents=True)
    (tmp_path / "web/tmp/perf-1.map").write_text(f"{OTHER:x} 20 web\n")
    containers.with_name("perf-7.map").write_text(f"{CODE:x} 20 db\n")
    assert name_stacks(containers, search=tmp_path / "web") == [["db"], ["web"]]


@pytest.mark.parametrize("starts", [[CODE + 0x100], [CODE, CODE + 4]], ids=["beside", "two"])
def test_map_that_misses_the_samples_or_has_a_rival_is_not_used(containers, starts):
    for pid, start in enumerate(starts, 1):
        containers.with_name(f"perf-{pid}.map").write_text(f"{start:x} 20 stale\n")
    assert name_stacks(containers) == [["no-jit-map"]] * 2


@pytest.mark.parametrize(("pid", "name"), [(1, "hot"), (4999, "no-jit-map")])
def test_fixed_address_pairs_no_map_that_an_earlier_process_may_have_left(tmp_path, pid, name):
    data = PerfData().mmap(5007, 0x1000_0000, 0x1000, "//anon").sample(5007, 0x1000_0008)
    (tmp_path / f"perf-{pid}.map").write_text("10000000 20 hot\n")
    assert name_stacks(data.write(tmp_path / "p")) == [[name]]
