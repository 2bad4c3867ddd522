"""A recording and an address space are two doors to the same rules."""

import random

import pytest

import symbolizer
from symbolizer import Mark
from tests.support.perf_data import KERNEL, USER, PerfData
from tests.support.tools import compile_c, nm

PID, BASE, CACHE, PAGE, PAGES = 7, 0x5555_0000_0000, 0x9000_0000, 0x1000, 8
TEXT = 0xFFFF_FFFF_8100_0000


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Two, each with three pages of code from file offset 0x1000."""
    folder = tmp_path_factory.mktemp("engine")
    function = 'void {}(void) {{ __asm__(".skip 1300, 0x90"); }}'
    return [
        compile_c(
            folder / f"lib{name}.so",
            "\n".join(function.format(f"{name}{n}") for n in range(9)),
            *("-shared", "-nostdlib", "-g"),
        )
        for name in "ab"
    ]


class Doors:
    """Tells each change to a recording and to a space."""

    def __init__(self, folder, **settings):
        self.folder, self.data = folder, PerfData()
        (folder / "kallsyms").write_text(
            "".join(f"{TEXT + 0x100 * n:x} T {name}\n" for n, name in enumerate(KERNEL_NAMES))
        )
        kallsyms = folder / "kallsyms"
        self.symbolizer = symbolizer.Symbolizer(kallsyms=kallsyms, assume=True, **settings)
        self.space, self.samples = self.symbolizer.address_space(), []

    def map(self, start, size, path, offset, time, pid=PID):
        self.data.mmap(pid, start, size, path, offset, time=time)
        self.space.add_mapping(start, start + size, path, offset, time=time)

    def sample(self, address, time):
        self.data.sample(PID, address, time=time, mode=KERNEL if address >= TEXT else USER)
        self.samples.append((address, time))

    def answers(self, lines=False):
        """By the recording, by the space all at once, and by the space one by one."""
        path = self.data.write(self.folder / "perf.data")
        resolved = self.symbolizer.symbolize(path, lines=lines).resolved
        profile = resolved.profile
        sites = [profile.stacks[stack][0] for stack in profile.samples.stack]
        addresses, times = zip(*self.samples, strict=True)
        return (
            [resolved.locations[resolved.site_location[site]] for site in sites],
            list(self.space.lookup(addresses, times, lines=lines)),
            [self.space.lookup([a], time, lines=lines)[0] for a, time in self.samples],
        )


KERNEL_NAMES = "_text", "do_fault", "schedule", "_etext"


def random_history(draw, folder, libraries):
    def somewhere():
        return BASE + draw.randrange(PAGES * PAGE)

    lines = (f"{somewhere():x} {draw.randrange(1, PAGE):x} jit{n % 3}\n" for n in range(5))
    (folder / "perf.map").write_text("".join(lines))
    copies = [(CACHE + 0x100 * n, 0x100, somewhere()) for n in range(4)]
    (folder / "cache").write_text("".join("{:x} {:x} {:x}\n".format(*copy) for copy in copies))
    doors = Doors(
        folder,
        jit_maps={PID: folder / "perf.map"},
        translations={PID: folder / "cache"},
        strict=draw.random() < 0.2,
    )
    doors.space.add_jit_map(folder / "perf.map")
    for copy in copies:
        doors.space.add_translation(*copy)
    slide = draw.choice((0, 0x200000))
    doors.map(TEXT + slide, PAGE, "[kernel.kallsyms]_text", TEXT + slide, 0, pid=-1)
    for time in range(10, 300, 10):
        start = BASE + PAGE * draw.randrange(PAGES)
        path = draw.choice([*libraries, *["//anon"] * 3, "/gone/lib.so", None])
        if path in libraries:
            doors.map(start, 3 * PAGE, path, PAGE, time)
        elif path:
            doors.map(start, PAGE * draw.choice((1, 1, 2, 4)), path, 0, time)
        for _ in range(6):
            elsewhere = CACHE + draw.randrange(0x500), TEXT + slide + draw.randrange(0x400)
            doors.sample(draw.choice([somewhere(), somewhere(), *elsewhere]), time + 5)
    return doors


def test_random_histories_give_the_same_locations_through_both_doors(tmp_path, libraries):
    seen = set()
    for seed in range(60):
        doors = random_history(random.Random(seed), tmp_path, libraries)
        recorded, together, one_by_one = doors.answers(lines=seed % 2 == 1)
        assert recorded == together == one_by_one, f"seed {seed}"
        seen |= {found.status for found in recorded} | {m for f in recorded for m in f.marks}
    statuses = "ok", "unmapped", "missing-file", "unverified", "no-symbols", "no-jit-map"
    assert seen >= {*Mark, *statuses}


def agreed(doors):
    recorded, together, one_by_one = doors.answers()
    assert recorded == together == one_by_one
    return [(found.function, found.marks) for found in recorded]


def test_jit_map_yields_to_a_binary_but_not_to_its_moved_text(tmp_path, libraries):
    a0, a1 = (BASE + nm(libraries[0])[name][0] for name in ("a0", "a1"))
    (tmp_path / "perf.map").write_text(f"{a0:x} 10 jitted\n")
    doors = Doors(tmp_path, jit_maps={PID: tmp_path / "perf.map"})
    doors.space.add_jit_map(tmp_path / "perf.map")
    doors.map(BASE + PAGE, 3 * PAGE, libraries[0], PAGE, time=10)
    doors.map(BASE + PAGE, PAGE, "//anon", 0, time=20)
    for address, time in (a0, 15), (a0, 25), (a1, 25):
        doors.sample(address, time)
    assert agreed(doors) == [("a0", Mark(0)), ("jitted", Mark(0)), ("a1", Mark.MOVED_TEXT)]


def test_text_that_other_memory_replaced_does_not_come_back(tmp_path, libraries):
    doors = Doors(tmp_path)
    doors.map(BASE + PAGE, 3 * PAGE, libraries[0], PAGE, time=10)
    doors.map(BASE, 8 * PAGE, "//anon", 0, time=20)
    doors.map(BASE + PAGE, PAGE, "//anon", 0, time=30)
    doors.sample(BASE + nm(libraries[0])["a1"][0], 35)
    assert agreed(doors) == [(None, Mark(0))]


def test_reused_jit_address_has_both_names_and_a_mark(tmp_path):
    (tmp_path / "perf.map").write_text(f"{CACHE:x} 20 old\n{CACHE:x} 10 new\n")
    doors = Doors(tmp_path, jit_maps={PID: tmp_path / "perf.map"})
    doors.space.add_jit_map(tmp_path / "perf.map")
    doors.sample(CACHE + 1, 5)
    doors.sample(CACHE + 0x11, 5)
    assert agreed(doors) == [("old | new", Mark.AMBIGUOUS), ("old", Mark(0))]


def test_kernel_is_named_where_its_mapping_says_that_it_lay(tmp_path):
    doors, moved = Doors(tmp_path), TEXT + 0x400000
    doors.map(moved, PAGE, "[kernel.kallsyms]_text", moved, 0, pid=-1)
    doors.sample(moved + 0x208, 5)
    assert agreed(doors) == [("schedule", Mark(0))]
