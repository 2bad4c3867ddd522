"""Searching packages: the first run, which reads them, and the second, which asks the cache."""

import os
from pathlib import Path

import pytest

from benchmarks.harness import SYMBOLIZER, Process, kept
from symbolizer import Symbolizer
from tests.support.builds import debian_package, functions, with_id
from tests.support.perf_data import KERNEL, PerfData
from tests.support.tools import PROGRAMS, build_id_of, cli, compile_c, nm, run

PACKAGES = 1000
BINARIES_IN_EACH = 5
UNPACK_ALL = 'for p in "$0"/*.deb; do dpkg-deb -x "$p" "$1"; done'
SECOND_RUN_REACH = 0.67


def make_pool(folder):
    """The wanted program is in the last package, under another name than the recorded one."""
    (folder / "packages").mkdir(parents=True)
    binary = compile_c(folder / "wanted", PROGRAMS / "steps.c", "-g")
    data, build_id = binary.read_bytes(), bytes.fromhex(build_id_of(binary))
    for number in range(PACKAGES):
        files = {f"/usr/bin/p{number}-{n}": folder / f"{n}" for n in range(BINARIES_IN_EACH)}
        for path in files.values():
            path.write_bytes(data.replace(build_id, os.urandom(len(build_id))))
        if number == PACKAGES - 1:
            files["/usr/bin/renamed"] = binary
        debian_package(folder / f"packages/p{number:04}.deb", files)
    run("sh", "-c", UNPACK_ALL, folder / "packages", folder / "unpacked")


@pytest.fixture
def pool():
    return kept("pool", make_pool)


@pytest.fixture
def profile(pool, tmp_path):
    return with_id(pool / "wanted", "/gone/app", tmp_path / "perf.data")


def report(profile, search, cache=None):
    return Process((*SYMBOLIZER, "report", profile, "--search", search), cache=cache)


def kernel_recording(vmlinux, output):
    symbols, name = nm(vmlinux), "[kernel.kallsyms]_text"
    text, build_id = symbols["_text"][0], bytes.fromhex(build_id_of(vmlinux))
    data = PerfData().mmap(-1, text, 1 << 24, name, text, build_id=build_id)
    return data.sample(0, symbols["do_syscall_64"][0], mode=KERNEL).write(output)


def test_first_run_on_a_pool(compare, pool, profile, tmp_path):
    compare(
        "`report --search` a pool of 1,000 packages, first run",
        report(profile, pool / "packages"),
        "`dpkg-deb -x` on each",
        Process(("sh", "-c", UNPACK_ALL, pool / "packages", tmp_path / "unpacked")),
        reach=1,
        rounds=3,
    )


def test_second_run_on_a_pool(compare, pool, profile, tmp_path):
    with Symbolizer(search=pool / "packages") as symbolizer:
        assert "hot" in functions(symbolizer.symbolize(profile))
    compare(
        "the same, second run",
        report(profile, pool / "packages", tmp_path / "cache"),
        "`--search` their unpacked files",
        report(profile, pool / "unpacked", tmp_path / "cache"),
        reach=SECOND_RUN_REACH,
    )


def test_second_run_on_a_kernel_debug_package(compare, tmp_path):
    """`apt-get download` one, and name it in SYMBOLIZER_BENCH_KERNEL_PACKAGE."""
    if not (package := os.environ.get("SYMBOLIZER_BENCH_KERNEL_PACKAGE")):
        pytest.skip("needs a linux-image-*-dbg package in SYMBOLIZER_BENCH_KERNEL_PACKAGE")
    unpacked = kept(Path(package).stem, lambda folder: run("dpkg-deb", "-x", package, folder))
    (vmlinux,) = unpacked.glob("usr/lib/debug/boot/vmlinux-*")
    profile = kernel_recording(vmlinux, tmp_path / "perf.data")
    assert "do_syscall_64" in cli("report", profile, "--search", package).stdout
    compare(
        "`report --search` Debian's kernel debug package, second run",
        report(profile, package, tmp_path / "cache"),
        "`--search` its unpacked folder",
        report(profile, unpacked, tmp_path / "cache"),
        reach=SECOND_RUN_REACH,
    )
