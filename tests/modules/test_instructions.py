"""Builds without ids or stacks are told apart by their instructions, as objdump has them."""

import random
import re
import shutil
from functools import cache

import numpy as np
import pytest

from symbolizer import Symbolizer
from symbolizer.modules import policy
from symbolizer.modules.call_sites import Fit
from symbolizer.modules.instructions import Instructions
from symbolizer.objects import open_object
from tests.support.perf_data import PerfData
from tests.support.tools import PROGRAMS, build_id_of, compile_c, need, nm, record, run

BIAS = 0x5555_0000_0000
LIBC = "/lib/x86_64-linux-gnu/libc.so.6"
SOURCE = PROGRAMS / "mixed.c"


@cache
def starts_in(binary):
    """The link-time address of each instruction in .text that is no padding."""
    text = run("objdump", "-d", "-j", ".text", "--no-show-raw-insn", binary)
    rows = re.findall(r"^ *([0-9a-f]+):\t(.*)", text, re.MULTILINE)
    return [int(address, 16) for address, what in rows if not re.search("nop|int3|xchg +%ax", what)]


def fit(binary, addresses):
    return Instructions.of(open_object(binary), np.array(sorted(addresses), np.uint64)).fit


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")

    @cache
    def build(name, *flags):
        (folder / name).mkdir()
        options = "-O2", "-fomit-frame-pointer", "-Wl,--build-id=none", "-fno-toplevel-reorder"
        return compile_c(folder / name / "app", SOURCE, *options, *flags)

    return build


def test_stripped_libc_is_never_refused_and_a_shifted_one_nearly_always():
    draw, starts = random.Random(1), starts_in(need(LIBC))
    assert fit(LIBC, draw.sample(starts, 4000)) is Fit.GOOD
    refused = 0
    for trial in range(100):
        first = draw.randrange(len(starts) - 3000)
        sampled = draw.sample(starts[first : first + 3000], 20)
        assert fit(LIBC, sampled) is Fit.GOOD
        shifted = [address + (16, 48, 4096)[trial % 3] for address in sampled]
        refused += (
            fit(LIBC, [*draw.sample(starts[: first + 1], min(first, 30)), *shifted]) is Fit.NONE
        )
    assert refused >= 95


@pytest.mark.parametrize("machine", ["x86_64", "i386"])
def test_data_and_patch_sites_within_code_refuse_nothing(tmp_path, machine):
    table = ", ".join(map(str, random.Random(2).randbytes(11)))
    # A table that is jumped over, a prefix that is jumped over, and a nop that a tracer overwrites.
    piece = f"""
        jmp 1f; .byte {table}, 0xb8
    1:  ran{{0}}a: addl $1000, %eax; ran{{0}}b: je 2f; lock
    2:  ran{{0}}c: incl (%ecx); .byte 0x0f, 0x1f, 0x44; ran{{0}}d: .byte 0, 0; ran{{0}}e: decl %edx
    """
    text = "".join(map(piece.format, range(30))).replace("ran", ".Lran")
    labels = [f".Lran{number}{letter}" for number in range(30) for letter in "abcde"]
    (tmp_path / "a.s").write_text(
        f".type f, @function\nf: {text} ret\n.size f, . - f\n"
        + "".join(f".set at{n}, {label} - f\n" for n, label in enumerate(labels))
    )
    flags = f"--target={machine}-linux-gnu", "-shared", "-nostdlib", "-fuse-ld=lld"
    symbols = nm(
        binary := compile_c(tmp_path / "a.so", tmp_path / "a.s", *flags, compiler="clang-19")
    )
    ran = [symbols["f"][0] + symbols[f"at{n}"][0] for n in range(len(labels))]
    assert fit(binary, ran) is Fit.GOOD
    assert fit(binary, [address + 1 for address in ran[::5]]) is Fit.NONE


def sampled(binary, path, count=60, also=()):
    """A made-up recording of a file that is gone, with no id and no stacks."""
    data = PerfData().mmap(7, BIAS + 0x1000, 0x1000, "/gone/app", 0x1000, inode=9)
    for address in [*random.Random(3).sample(starts_in(binary), count), *also]:
        data.sample(7, BIAS + address)
    return data.write(path)


def verdict(profile, **settings):
    (module,) = (
        m
        for m in Symbolizer(**settings).symbolize(profile).diagnose().modules
        if m.path.endswith("/app")
    )
    return module.trust or module.status


def test_right_build_is_proven_and_a_rebuild_refused_however_it_comes(built, tmp_path):
    profile, rebuilt = sampled(built("ran"), tmp_path / "perf.data"), built("added", "-DADDED")
    assert verdict(profile, search=built("ran"), strict=True) == "instructions"
    assert verdict(profile, search=[rebuilt.parent, built("ran").parent]) == "instructions"
    assert verdict(profile, search=rebuilt) == "wrong-build"
    assert verdict(profile, maps={"app": rebuilt}) == "wrong-build"
    run("strip", rebuilt, "-o", tmp_path / "app")
    assert verdict(profile, search=tmp_path / "app") == "wrong-build"


@pytest.mark.parametrize(("count", "expected"), [(7, "unverified"), (8, "instructions")])
def test_eight_instruction_starts_prove_a_namesake(built, tmp_path, count, expected):
    profile = sampled(built("ran"), tmp_path / "perf.data", count)
    assert verdict(profile, search=built("ran").parent) == expected


def test_one_miss_refuses_a_file_unless_the_user_maps_it(built, tmp_path):
    binary = built("ran")
    starts, (start, size) = starts_in(binary), nm(binary)["collatz"]
    within = next(
        at + 1 for at in starts if start + 14 < at < start + size and at + 1 not in starts
    )
    profile = sampled(binary, tmp_path / "perf.data", also=[within])
    assert verdict(profile, search=binary) == "wrong-build"
    assert verdict(profile, maps={"app": binary}) == "assumed"


@pytest.mark.parametrize("others", [2, 40])
def test_renamed_file_is_found_among_many_that_are_each_judged_at_most_once(
    built, tmp_path, others, monkeypatch
):
    for number in range(others):
        shutil.copy(built("added", "-DADDED"), tmp_path / f"other{number}")
    shutil.copy(built("ran"), tmp_path / "renamed")
    judged, judge = [], policy.judge
    monkeypatch.setattr(
        policy, "judge", lambda file, *rest: judged.append(file.path.name) or judge(file, *rest)
    )
    assert verdict(sampled(built("ran"), tmp_path / "perf.data"), search=tmp_path) == "instructions"
    assert len(judged) == len(set(judged)) <= 3


def test_real_recording_without_ids_or_stacks(built, tmp_path):
    binary = shutil.copy(built("ran"), tmp_path)
    profile = record(tmp_path / "perf.data", binary, options=("-F", 10_000))
    shutil.copy(built("added", "-DADDED"), binary)
    assert verdict(profile) == "wrong-build"
    assert verdict(profile, search=built("ran")) == "instructions"


@pytest.mark.parametrize("kind", ["-no-pie", "-pie"])
def test_build_id_does_not_vouch_for_where_the_code_lay_in_the_file(built, tmp_path, kind):
    binary = built(kind, kind, "-Wl,--build-id=sha1")
    base, start = (0, 0x401000) if kind == "-no-pie" else (BIAS, BIAS + 0x1000)
    data = PerfData().mmap(
        7, start, 0x1000, "/gone/app", 0x2000, build_id=bytes.fromhex(build_id_of(binary))
    )
    data.sample(7, base + nm(binary)["collatz"][0] + 1)
    run("objcopy", "--only-keep-debug", binary, tmp_path / "debug")
    for search in binary, tmp_path / "debug":
        result = Symbolizer(search, strict=True).symbolize(data.write(tmp_path / "perf.data"))
        assert result.top(1)[0].function == "collatz"


def test_original_names_a_program_that_patchelf_changed(built, tmp_path):
    original = built("fixed", "-no-pie", "-Wl,--build-id=sha1")
    run("patchelf", "--set-rpath", "/opt/app/lib", original, "--output", tmp_path / "app")
    (tmp_path / "app").chmod(0o755)
    profile = record(tmp_path / "perf.data", tmp_path / "app", options=("--buildid-mmap",))
    expected = Symbolizer().symbolize(profile).top(None)
    (tmp_path / "app").unlink()
    assert Symbolizer(original).symbolize(profile).top(None) == expected
    assert "collatz" in {row.function for row in expected}
