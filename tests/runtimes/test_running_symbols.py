"""The running kernel in a live address space. Files of the tests' own stand for /proc and /sys."""

import errno
from pathlib import Path

import pytest

from symbolizer import Symbolizer
from symbolizer.runtimes import kallsyms
from symbolizer.sources import running_kernel

TEXT, MODULE, BPF = 0xFFFF_FFFF_8100_0000, 0xFFFF_FFFF_C000_0000, 0xFFFF_FFFF_C100_0000
OWN = f"{TEXT:x} T _stext\n{TEXT + 16:x} T schedule\n{TEXT + 32:x} T idle\n{TEXT + 48:x} T _etext\n"


class Host:
    def __init__(self, folder, monkeypatch):
        self.folder, self.reads, self.loads, self.error = folder, 0, 0, None
        for name in ("KALLSYMS", "MODULES", "MODULE_FOLDERS"):
            monkeypatch.setattr(running_kernel, name, folder / name)
        running_kernel.MODULE_FOLDERS.mkdir()
        self._read_file = kallsyms.read_file
        monkeypatch.setattr(kallsyms, "read_file", self._read)
        self.load()

    def _read(self, path, limit):
        self.reads += 1
        with kallsyms.blame(path):
            if self.error:
                raise OSError(self.error, "it failed")
        return self._read_file(path, limit)

    def load(self, module=None, function=None, state="Live"):
        """In the place of any other."""
        self.loads += 1
        for folder in running_kernel.MODULE_FOLDERS.iterdir():
            folder.rename(self.folder / f"gone{self.loads}")  # so that its inode is not used again
        listed = loaded = ""
        if module:
            (running_kernel.MODULE_FOLDERS / module).mkdir()
            listed = f"{MODULE:x} t {function}\t[{module}]\n"
            loaded = f"{module} 4096 {self.loads} - {state} {MODULE:#x} (OE)\n"
        running_kernel.KALLSYMS.write_text(f"{OWN}{listed}{BPF:x} t bpf_prog_1_old\t[bpf]\n")
        running_kernel.MODULES.write_text(loaded)


@pytest.fixture
def host(tmp_path, monkeypatch):
    return Host(tmp_path, monkeypatch)


def live_space(symbolizer):
    space = symbolizer.address_space()
    space.add_proc_maps("/proc/self/maps")
    return space


def test_list_is_read_once_for_all_spaces(host):
    host.load("nf", "hook")
    symbolizer = Symbolizer(strict=True)
    for _ in range(3):
        found = live_space(symbolizer).lookup([TEXT + 20, MODULE + 4])
        assert [(one.function, one.trust) for one in found] == [
            ("schedule", "build-id"),
            ("hook", "build-id"),
        ]
    top = live_space(symbolizer).symbolize([[MODULE, TEXT + 32]]).top(None)
    assert {row.function for row in top} == {"hook", "schedule"}
    assert host.reads == 1


@pytest.mark.parametrize("is_mapped", [False, True])
def test_module_that_went_or_changed_leaves_no_stale_name(host, is_mapped):
    host.load("nf", "hook")
    space = live_space(Symbolizer())
    if is_mapped:
        space.add_mapping(MODULE, MODULE + 4096, "[nf]")
    for loaded, expected in (
        (("nf", "hook"), "hook"),
        (("nf", "rebuilt"), "rebuilt"),
        ((), None),
        (("nf", "freed_soon", "Loading"), None),
        (("other", "probe"), None if is_mapped else "probe"),
    ):
        host.load(*loaded)
        assert space.lookup([MODULE])[0].function == expected
        assert space.lookup([MODULE, TEXT + 16]).functions == [expected, "schedule"]


def test_bpf_program_is_named_only_by_the_profiler(host):
    space = live_space(Symbolizer())
    assert space.lookup([BPF])[0].status == "no-symbols"
    space.add_jit_symbol(BPF, 8, "bpf_prog_2_new")
    assert space.lookup([BPF])[0].function == "bpf_prog_2_new"


def test_passing_error_is_not_remembered(host):
    space = live_space(Symbolizer())
    host.error = errno.EMFILE
    assert space.lookup([TEXT + 16])[0].status == "no-kernel-symbols"
    host.error = None
    host.load("nf", "hook")
    assert space.lookup([TEXT + 16, MODULE]).functions == ["schedule", "hook"]
    host.load("other", "probe")
    host.error = errno.EMFILE
    assert space.lookup([TEXT + 16, MODULE]).functions == ["schedule", None]
    host.error = None
    assert space.lookup([TEXT + 16, MODULE]).functions == ["schedule", "probe"]


def test_hidden_addresses_are_reported_and_read_once(host):
    running_kernel.KALLSYMS.write_text("0000000000000000 T _stext\n")
    symbolizer = Symbolizer()
    for _ in range(3):
        assert "kptr_restrict" in live_space(symbolizer).symbolize([[TEXT]]).diagnose().text()
    assert host.reads == 1


def test_this_machines_own_kernel():
    lines = Path("/proc/kallsyms").read_text().splitlines()
    address = int(next(line for line in lines if line.endswith(" T schedule")).split()[0], 16)
    if not address:
        pytest.skip("the kernel forbids reading its addresses")
    assert live_space(Symbolizer(strict=True)).lookup([address + 1]).functions == ["schedule"]
