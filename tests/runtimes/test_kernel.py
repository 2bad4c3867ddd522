"""The Linux kernel, its modules, BPF programs and the vdso."""

import gzip
import lzma
import shutil
import struct
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import symbolizer
from symbolizer.compression import zstd
from symbolizer.runtimes.kallsyms import Kallsyms
from symbolizer.sources import running_kernel
from symbolizer.sources.archive import write_archive
from tests.support.perf_data import CONTEXT_KERNEL, CONTEXT_USER, KERNEL, PerfData, padded
from tests.support.pprof import Pprof
from tests.support.spinning import library, program
from tests.support.tools import build_id_of, cli, compile_c, corpus, folded, leaves, nm, record, run

TEXT, SLIDE, MODULE = 0xFFFF_FFFF_8100_0000, 0x20_0000, 0xFFFF_FFFF_C000_0000
KALLSYMS = f"""{TEXT + 0x300:x} T _etext
{TEXT:x} T _text
{TEXT + 0x100:x} T _stext
{TEXT + 0x100:x} T schedule
{TEXT + 0x200:x} t do_idle
{TEXT + 0x280:x} r table_in_text
{MODULE + 0x10:x} t nf_hook\t[nf_tables]
{MODULE + 0x9000:x} t other\t[other]
"""


def kernel_data(*addresses, anchor=("_text", TEXT), slide=SLIDE, **mapping):
    name, address = anchor
    data = PerfData().mmap(
        -1, TEXT + slide, 0x1000, f"[kernel.kallsyms]{name}", address + slide, **mapping
    )
    for address in addresses:
        data.sample(0, address, mode=KERNEL)
    return data


def named(folder, data, lines=False, **settings):
    """The function, or else the status, at each sample's own address."""
    path = data if isinstance(data, Path) else data.write(folder / "perf.data")
    found = symbolizer.Symbolizer(**settings).symbolize(path, lines=lines).resolved
    profile = found.profile
    sites = (profile.stacks[stack][0] for stack in profile.samples.stack.tolist())
    return [
        (one := found.locations[found.site_location[site]]).function or one.status for site in sites
    ]


@pytest.fixture
def kallsyms(tmp_path):
    (tmp_path / "kallsyms").write_text(KALLSYMS)
    return tmp_path / "kallsyms"


@pytest.mark.parametrize(
    "anchor", [("_text", TEXT), ("_stext", TEXT + 0x100)], ids=["_text", "_stext"]
)
def test_kallsyms_of_another_boot_is_shifted_by_the_anchor(tmp_path, kallsyms, anchor):
    data = kernel_data(*(TEXT + SLIDE + at for at in (0x1FF, 0x200, 0x280, 0x300)), anchor=anchor)
    assert named(tmp_path, data, kallsyms=kallsyms) == [
        "schedule",
        "do_idle",
        "no-symbols",
        "no-symbols",
    ]


@pytest.mark.parametrize(
    "save",
    [
        lambda t: t.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda t: lzma.compress(t.encode()),
        lambda t: t.replace("\t", "  ").replace("ffff", "FFFF").encode()[:-1],
    ],
    ids=["crlf", "xz", "retyped"],
)
def test_kallsyms_as_people_save_it(tmp_path, kallsyms, save):
    kallsyms.write_bytes(save(KALLSYMS))
    data = kernel_data(TEXT + 0x200, MODULE + 0x20, MODULE + 0x5000, slide=0)
    assert named(tmp_path, data, kallsyms=kallsyms) == ["do_idle", "nf_hook", "no-symbols"]


def test_all_zero_kallsyms_is_reported_as_kptr_restrict(tmp_path, kallsyms):
    kallsyms.write_text("0000000000000000 T _text\n0000000000000000 T schedule\n")
    data = kernel_data(TEXT + SLIDE).write(tmp_path / "perf.data")
    assert named(tmp_path, data, kallsyms=kallsyms) == ["no-kernel-symbols"]
    assert "kptr_restrict" in cli("convert", data, "--to", "folded", "--kallsyms", kallsyms).stderr


def test_kallsyms_that_no_slide_can_explain_is_refused(tmp_path, kallsyms):
    data = kernel_data(TEXT + SLIDE + 0x200, anchor=("_stext", TEXT + 0x140))
    assert named(tmp_path, data, kallsyms=kallsyms) == ["no-kernel-symbols"]


def why_refused(folder, data, **settings):
    path = data if isinstance(data, Path) else data.write(folder / "perf.data")
    modules = symbolizer.Symbolizer(**settings).symbolize(path).resolved.modules
    (kernel,) = [one for one in modules if one.recorded.path == "[kernel.kallsyms]"]
    assert kernel.unnamed == "no-kernel-symbols"
    return kernel.tried[0].outcome


def test_kallsyms_with_a_text_of_another_length_is_refused(tmp_path, kallsyms):
    kallsyms.write_text(KALLSYMS.replace(f"{TEXT + 0x300:x}", f"{TEXT + 0x5300:x}"))
    assert "4,096 bytes long" in why_refused(tmp_path, kernel_data(TEXT + SLIDE), kallsyms=kallsyms)


def test_kallsyms_of_another_processor_is_refused(tmp_path, kallsyms):
    kallsyms.write_text(KALLSYMS + f"{TEXT + 0x240:x} T __arm64_sys_read\n")
    data = kernel_data(TEXT + SLIDE).text_feature(6, "x86_64")
    assert "another machine" in why_refused(tmp_path, data, kallsyms=kallsyms)


def test_kallsyms_that_shares_no_module_with_the_recording_is_refused(tmp_path, kallsyms):
    data = kernel_data(TEXT + SLIDE)
    for n in range(4):
        data.mmap(-1, MODULE + n * 0x1000, 0x1000, f"[ours{n}]")
    kallsyms.write_text(KALLSYMS + "".join(f"{MODULE + n:x} t f\t[theirs{n}]\n" for n in range(4)))
    assert "none of the 4 recorded modules" in why_refused(tmp_path, data, kallsyms=kallsyms)


def test_module_that_moved_shows_another_boot_though_the_kernel_did_not(tmp_path, kallsyms):
    data = kernel_data(TEXT + 0x200, MODULE + 0x20, slide=0)
    data.mmap(-1, MODULE + 0x20000, 0x1000, "[other]")
    assert named(tmp_path, data, kallsyms=kallsyms) == ["do_idle", "no-symbols"]


def test_kallsyms_whose_padding_holds_return_addresses_is_refused(tmp_path, kallsyms):
    kallsyms.write_text(KALLSYMS + f"{TEXT + 0x1F0:x} t __pfx_do_idle\n")
    for callers, is_refused in (((0x120, 0x1F0, 0x200), False), ((0x1F2, 0x1F4, 0x1F8), True)):
        stack = (TEXT + SLIDE + at for at in (0x210, *callers))
        data = kernel_data().sample(0, *stack, mode=KERNEL)
        expected = "no-kernel-symbols" if is_refused else "do_idle"
        assert named(tmp_path, data, kallsyms=kallsyms) == [expected]


def test_running_kernels_list_is_refused_for_another_build(tmp_path, kallsyms, monkeypatch):
    monkeypatch.setattr(running_kernel, "KALLSYMS", shutil.copy(kallsyms, tmp_path / "live"))
    monkeypatch.setattr(running_kernel, "kernel_build_id", lambda: b"\1" * 20)
    other, same = (kernel_data(TEXT + SLIDE + 0x200, build_id=b * 20) for b in (b"\2", b"\1"))
    assert "running kernel's, build 0101" in why_refused(tmp_path, other, kallsyms=kallsyms)
    assert named(tmp_path, same, kallsyms=kallsyms) == ["do_idle"]


@pytest.mark.parametrize(
    ("shift", "length", "expected"),
    [(0, 0x300, "do_idle"), (SLIDE, 0x300, "do_idle"), (SLIDE, 0x9000, "no-kernel-symbols")],
)
def test_pprofs_plain_kernel_mapping_is_placed_by_start_and_length(
    tmp_path, kallsyms, shift, length, expected
):
    profile = Pprof().mapping(1, TEXT + shift, TEXT + shift + length, 0, "[kernel.kallsyms]")
    profile.location(1, 1, TEXT + shift + 0x210).sample([1], [1, 1])
    (tmp_path / "k.pb").write_bytes(bytes(profile))
    assert named(tmp_path, tmp_path / "k.pb", kallsyms=kallsyms) == [expected]


def test_vmlinux_is_not_taken_as_unmoved(tmp_path, vmlinux):
    data = PerfData().sample(0, nm(vmlinux)["schedule"][0], mode=KERNEL)
    assert named(tmp_path, data, vmlinux=vmlinux) == ["unverified"]
    assert named(tmp_path, data, vmlinux=vmlinux, assume=True) == ["schedule"]


def test_kallsyms_is_found_in_perfs_cache_by_build_id(tmp_path, kallsyms):
    folder = tmp_path / "cache" / ".build-id" / "ab" / ("ab" * 19)
    folder.mkdir(parents=True)
    shutil.move(kallsyms, folder)
    data = kernel_data(TEXT + SLIDE + 0x200, build_id=b"\xab" * 20)
    assert named(tmp_path, data, search=tmp_path / "cache", strict=True) == ["do_idle"]
    assert named(tmp_path, data) == ["no-kernel-symbols"]


def test_module_that_lay_elsewhere_in_that_boot_is_not_named_from_kallsyms(tmp_path, kallsyms):
    data = kernel_data().mmap(-1, MODULE, 0x2000, "[other]").sample(0, MODULE + 0x20, mode=KERNEL)
    assert named(tmp_path, data, kallsyms=kallsyms) == ["no-kernel-symbols"]
    data = (
        kernel_data()
        .mmap(-1, MODULE, 0x2000, "/lib/nf-tables.ko.xz")
        .sample(0, MODULE + 0x20, mode=KERNEL)
    )
    assert named(tmp_path, data, kallsyms=kallsyms) == ["nf_hook"]


@pytest.mark.parametrize(
    "name",
    [
        "quipper/perf.data.piped.target-3.4",
        "quipper/perf.data.piped.lost_samples-4.4",
        "linuxtracepoints/pipe.data",
        "quipper/perf.data.callgraph-3.8",
    ],
)
def test_foreign_recording_is_never_named_from_the_running_kernel(name):
    found = symbolizer.Symbolizer().symbolize(corpus(name)).resolved
    rows = found.site_location[found.profile.sites.in_kernel].tolist()
    assert {found.locations[row].status for row in rows} == {"no-kernel-symbols"}


def test_public_arm_kallsyms(tmp_path):
    path = corpus("blazesym/kallsyms.xz")
    rows = [line.split() for line in lzma.decompress(path.read_bytes()).decode().splitlines()]
    count = Counter(row[0] for row in rows if row[2][0] != "$")
    alone = [
        row
        for row in rows
        if row[1] in "tT" and row[2][0] != "$" and count[row[0]] == 1 and "text" not in row[2]
    ]
    data = PerfData()
    for row in alone[::20]:
        data.sample(0, int(row[0], 16) + 1, mode=KERNEL)
    assert any(len(row) == 4 for row in alone[::20])
    assert named(tmp_path, data, kallsyms=path) == [row[2] for row in alone[::20]]


@pytest.fixture(scope="module")
def vmlinux(tmp_path_factory):
    source = 'asm(".globl _text; _text: nop");\nint schedule(int x) { return x + 1; }'
    flags = (
        "-g",
        "-nostdlib",
        "-static",
        "-mcmodel=kernel",
        "-fno-pie",
        f"-Wl,-Ttext={TEXT:#x},--build-id",
    )
    return compile_c(tmp_path_factory.mktemp("kernel") / "vmlinux", source, *flags)


def test_vmlinux_is_shifted_and_checked_by_build_id(tmp_path, vmlinux):
    address, build_id = nm(vmlinux)["schedule"][0] + SLIDE, bytes.fromhex(build_id_of(vmlinux))
    assert named(tmp_path, kernel_data(address, build_id=build_id), vmlinux=vmlinux) == ["schedule"]
    assert named(tmp_path, kernel_data(address), vmlinux=vmlinux) == ["schedule"]
    assert named(tmp_path, kernel_data(address, build_id=b"\1" * 20), vmlinux=vmlinux) == [
        "no-kernel-symbols"
    ]
    debug = tmp_path / "root/usr/lib/debug/boot"
    debug.mkdir(parents=True)
    shutil.copy(vmlinux, debug / "vmlinux-9.9")
    data = kernel_data(address, build_id=build_id).text_feature(4, "9.9")
    assert named(tmp_path, data, sysroot=tmp_path / "root") == ["schedule"]


KO = """
.section .init.text, "ax"
.type setup, @function; setup: .fill 64, 1, 0x90; .size setup, 64
.text
.type first, @function; first: .fill 20, 1, 0x90; .size first, 20
.section .text.unlikely, "ax"; .balign 32
.type second, @function; second: .fill 8, 1, 0x90; .size second, 8
"""


@pytest.mark.parametrize("suffix", ["", ".gz", ".xz", ".zst"])
def test_sections_of_a_module_are_placed_one_by_one(tmp_path, suffix):
    (tmp_path / "driver.s").write_text(KO)
    plain = compile_c(tmp_path / "driver.o", tmp_path / "driver.s", "-c").read_bytes()
    compress = {"": bytes, ".gz": gzip.compress, ".xz": lzma.compress, ".zst": zstd().compress}
    module = tmp_path / f"driver.ko{suffix}"
    module.write_bytes(compress[suffix](plain))
    for name in (module, "[driver]"):
        data = kernel_data().mmap(-1, MODULE, 0x1000, name)
        for offset in (19, 20, 32, 40):
            data.sample(0, MODULE + offset, mode=KERNEL)
        assert named(tmp_path, data, search=module) == [
            "first",
            "no-symbols",
            "second",
            "no-symbols",
        ]


def test_module_of_a_processor_whose_layout_is_unknown_needs_assume(tmp_path):
    flags = "-c", "--target=riscv64-linux-gnu"
    module = compile_c(tmp_path / "driver.ko", "void first(void) {}", *flags, compiler="clang-19")
    data = kernel_data().mmap(-1, MODULE, 0x1000, module).sample(0, MODULE, mode=KERNEL)
    assert named(tmp_path, data, search=module) == ["unverified"]
    assert named(tmp_path, data, search=module, assume=True) == ["first"]


def test_bpf_programs_are_named_while_they_are_loaded(tmp_path):
    data = kernel_data()
    for name in ("bpf_prog_one", "bpf_prog_two"):
        for unloading in (0, 1):
            body = struct.pack("<QIHH", MODULE, 64, 1, unloading) + padded(name)
            data.add_with_id(17, body, 0, 1).sample(0, MODULE + 8, mode=KERNEL)
    assert named(tmp_path, data) == [
        "bpf_prog_one",
        "no-kernel-symbols",
        "bpf_prog_two",
        "no-kernel-symbols",
    ]


def test_first_address_of_each_context_is_no_return_address(tmp_path, kallsyms):
    lib, idle = library(tmp_path / "lib.so", "SPIN(hot)"), TEXT + 0x200
    chain = [CONTEXT_KERNEL, idle, idle, CONTEXT_USER, nm(lib)["hot"][0]]
    data = (
        kernel_data(slide=0)
        .comm(1, "app")
        .load(1, lib, 0)
        .sample(1, idle, mode=KERNEL, chain=chain)
    )
    stacks = folded(data.write(tmp_path / "perf.data"), "--kallsyms", kallsyms, "--search", lib)
    assert stacks == {("app", "hot", "schedule", "do_idle"): 1}


@pytest.mark.parametrize("options", [(), ("-z",)], ids=["build-id", "no build-id"])
def test_running_kernel_names_its_own_recording_as_perf_does(tmp_path, options):
    listed = [line.split() for line in Path("/proc/kallsyms").read_text().splitlines()]
    address_of = {(row[2], int(row[0], 16)) for row in listed}
    if not any(address for _, address in address_of):
        pytest.skip("the kernel forbids reading its addresses")
    command = "dd", "if=/dev/urandom", "of=/dev/null", "bs=4k", "count=20000"
    data = record(tmp_path / "perf.data", *command, event="cpu-clock:k", options=options)
    theirs = run("perf", "script", "-i", data, "-F", "ip,sym,symoff").splitlines()
    starts = [int(line.split()[0], 16) - int(line.rpartition("+")[2], 16) for line in theirs]
    ours = named(tmp_path, data)
    assert len(ours) == len(starts) > 20
    for name, count in Counter(ours).items():  # aliases may differ, so compare where they start
        assert count == sum((name, start) in address_of for start in starts)


def test_vdso_is_named_only_when_it_is_the_recorded_one(tmp_path):
    source = "int main(void) { for (int i = 0; i < 50000000; i++) time(0); }"
    data = record(tmp_path / "perf.data", program(tmp_path / "app", source), options=())
    assert leaves(folded(data))["time"] > 5
    listing = run("perf", "buildid-list", "-i", data)
    build_id = bytes.fromhex(listing.partition(" [vdso]")[0][-40:])
    data.write_bytes(data.read_bytes().replace(build_id, b"\1" * 20))
    counts = leaves(folded(data))
    assert counts["[vdso]"] > 5 and not counts["time"]


def symbolize(folder, data, **settings):
    return symbolizer.Symbolizer(**settings).symbolize(data.write(folder / "perf.data"))


FOLLOWING = f"{TEXT + 0x200:x} t do_idle\n"


@pytest.mark.parametrize(
    "line",
    [
        f"[ 12.3] eth0: link up {FOLLOWING}",
        FOLLOWING.replace("do_", "do_[ 12.3] eth0: link up\n"),
        FOLLOWING.replace("do_", "do_\n"),
        FOLLOWING.replace("ffff", "ff?f", 1),
        FOLLOWING.replace(" t ", " "),
        FOLLOWING.replace(" do_idle", ""),
        FOLLOWING.replace("\n", ""),
    ],
    ids=["message before", "message amid", "broken", "address", "no type", "no name", "joined"],
)
def test_bad_line_of_a_kallsyms_gives_its_code_to_no_other_function(tmp_path, kallsyms, line):
    late = f"{TEXT + 0x240:x} t late\n{TEXT + 0x260:x} t later\n"
    kallsyms.write_text(KALLSYMS.replace(FOLLOWING, line + late))
    data = kernel_data(TEXT + 0x210, TEXT + 0x270, MODULE + 0x20, slide=0)
    assert named(tmp_path, data, kallsyms=kallsyms) == ["no-symbols", "later", "nf_hook"]
    (warning,) = symbolize(tmp_path, data, kallsyms=kallsyms).resolved.warnings
    assert warning.startswith(f"{kallsyms}: line ")


def test_kallsyms_that_is_cut_at_any_byte_gives_no_wrong_name(tmp_path, kallsyms):
    lines = sorted(KALLSYMS.splitlines(keepends=True))
    lines.insert(-1, f"{MODULE + 0x40:x} t nf_last\t[nf_tables]\n")
    right = ["schedule", "do_idle", "nf_hook", "nf_last"]
    data = kernel_data(TEXT + 0x110, TEXT + 0x210, MODULE + 0x20, MODULE + 0x50, slide=0)
    path, text = data.write(tmp_path / "perf.data"), "".join(lines)
    for size in range(text.index("schedule"), len(text)):
        if "]" in text[size - 2 : size]:  # nothing shows that a whole line of a module is missing
            continue
        kallsyms.write_text(text[:size])
        for name, expected in zip(named(tmp_path, path, kallsyms=kallsyms), right, strict=True):
            assert name in (expected, "no-symbols"), text[:size]
    assert named(tmp_path, path, kallsyms=kallsyms)[:2] == right[:2]
    kallsyms.write_text(text[: text.index("_idle")])
    assert "cut short" in symbolize(tmp_path, data, kallsyms=kallsyms).resolved.warnings[0]


def test_bad_line_among_a_modules_unsorted_ones_costs_that_module_alone(tmp_path, kallsyms):
    lost = (
        f"{MODULE + 0x80:x} t nf_late\t[nf_tables]\n?\n{MODULE + 0x90:x} t nf_last\t[nf_tables]\n"
    )
    kallsyms.write_text(KALLSYMS.replace("[nf_tables]\n", "[nf_tables]\n" + lost))
    data = kernel_data(TEXT + 0x210, MODULE + 0x20, MODULE + 0x9000, slide=0)
    assert named(tmp_path, data, kallsyms=kallsyms) == ["do_idle", "no-symbols", "other"]


@pytest.mark.parametrize(
    ("aliases", "expected"),
    [
        (("t __do_sys_getpid", "T __ia32_sys_getpid", "T __x64_sys_getpid"), "__x64_sys_getpid"),
        (("T __ia32_sys_read",), "__ia32_sys_read"),
        (("T __softirqentry_text_start", "t __do_softirq"), "__do_softirq"),
        (("T __kprobes_text_end", "T __noinstr_text_start", "t __check_eq"), "__check_eq"),
        (
            ("T __x86_indirect_thunk_array", "T __x86_indirect_thunk_rax"),
            "__x86_indirect_thunk_rax",
        ),
        (("T __blk_mq_start",), "__blk_mq_start"),
    ],
)
def test_of_a_kernels_aliases_the_one_that_describes_the_code(
    tmp_path, kallsyms, aliases, expected
):
    kallsyms.write_text(KALLSYMS + "".join(f"{TEXT + 0x240:x} {one}\n" for one in aliases))
    assert named(tmp_path, kernel_data(TEXT + SLIDE + 0x244), kallsyms=kallsyms) == [expected]


def test_last_function_of_a_module_does_not_reach_over_unlisted_code(tmp_path, kallsyms):
    far_data = f"{MODULE + 0x8000:x} d table\t[nf_tables]\n"
    exits = "".join(f"{MODULE + 0x9100:x} t {name}\t[other]\n" for name in ("cleanup_module", "x"))
    kallsyms.write_text(KALLSYMS + far_data + exits)
    data = kernel_data(MODULE + 0x1020, MODULE + 0x4000, MODULE + 0x90FF, MODULE + 0x9180, slide=0)
    assert named(tmp_path, data, kallsyms=kallsyms) == [
        "nf_hook",
        "no-symbols",
        "other",
        "no-symbols",
    ]


@pytest.mark.parametrize(("first", "name"), [(8, "no-symbols"), (0x50, "last")], ids=["ld", "lld"])
def test_arm64_stubs_do_not_get_the_name_of_a_modules_last_function(tmp_path, first, name):
    """GNU ld puts them after the functions, and lld before."""
    (tmp_path / "kallsyms").write_text(
        f"{TEXT + 0x240:x} T __arm64_sys_read\n{KALLSYMS}"
        f"{MODULE + 0x4000 + first:x} t first\t[m]\n{MODULE + 0x4100:x} t last\t[m]\n"
    )
    data = kernel_data(MODULE + 0x40FC, MODULE + 0x4180, slide=0).text_feature(6, "aarch64")
    assert named(tmp_path, data, kallsyms=tmp_path / "kallsyms") == ["first", name]


def test_recordings_own_kallsyms_is_proven_and_archived(tmp_path, kallsyms):
    data = kernel_data(TEXT + 0x200, MODULE + 0x20, slide=0).write(tmp_path / "perf.data")
    profile = symbolizer.read_profile(data)
    own = replace(profile, system=profile.system._replace(kallsyms=kallsyms))
    result = symbolizer.Symbolizer(strict=True).symbolize(own)
    assert {row.function for row in result.top()} == {"do_idle", "nf_hook"}
    write_archive([result.resolved], tmp_path / "symbols.tar.zst")
    kallsyms.write_text(KALLSYMS.replace("ffff8100", "ffff8200"))
    assert "another boot" in symbolizer.Symbolizer().symbolize(own).resolved.warnings[0]
    archive = tmp_path / "symbols.tar.zst"
    assert named(tmp_path, data, search=archive, strict=True) == ["do_idle", "nf_hook"]


ARM_MODULE = 0xFFFF_8000_7A00_0000
SCRIPT = "SECTIONS { .plt 0 : { BYTE(0) } .init.plt 0 : { BYTE(0) } .text.ftrace_trampoline 0 : { BYTE(0) } }"


def lld_module(folder, release):
    """Function i takes 16 bytes, and calls `outside{i % 10}` by its first instruction."""
    body = ".type f{0}, @function; f{0}: bl outside{1}; adrp x0, data; nop; ret; .size f{0}, 16\n"
    functions = "".join(body.format(i, i % 10) for i in range(20))
    (folder / "m.s").write_text(
        f'{functions}.section .modinfo, "a"; .asciz "vermagic={release} SMP"'
    )
    (folder / "module.lds").write_text(SCRIPT)
    run("aarch64-linux-gnu-gcc", "-g", "-c", "m.s", cwd=folder)
    run("ld.lld", "-r", "--build-id=sha1", "-T", "module.lds", "m.o", "-o", "m.ko", cwd=folder)
    build_id = bytes.fromhex(build_id_of(folder / "m.ko"))
    data = kernel_data(slide=0).text_feature(6, "aarch64")
    return data.mmap(-1, ARM_MODULE, 0x1000, folder / "m.ko", build_id=build_id)


@pytest.mark.parametrize(("release", "stubs"), [("6.12.9", 12), ("6.1.0-50", 13), ("5.4.0", 12)])
def test_stubs_that_arm64_adds_move_the_code_of_a_module_from_lld(tmp_path, release, stubs):
    """Ten targets and a spare, and one or two for ftrace; each takes 12 bytes."""
    data, text = lld_module(tmp_path, release), ARM_MODULE + 12 * stubs
    for address in (text - 4, text, text + 44, text + 48):
        data.sample(0, address, mode=KERNEL)
    assert named(tmp_path, data, strict=True) == ["no-symbols", "f0", "f2", "f3"]


def test_module_that_the_kernel_placed_otherwise_goes_by_kallsyms_or_is_refused(tmp_path, kallsyms):
    data, text = lld_module(tmp_path, "6.12.9"), ARM_MODULE + 12 * 12 + 20
    for i in range(20):
        data.sample(0, text + 16 * i, text + 16 * i + 4, TEXT + 0x210, mode=KERNEL)
    assert set(named(tmp_path, data)) == {"no-kernel-symbols"}
    names = [f"f{i}" for i in range(20)]
    for gap, has_lines in ((0, True), (4, False)):  # with a gap, no one bias fits
        starts = [text + 16 * i - gap * (i == 0) for i in range(20)]
        listed = (f"{at:x} t {name}\t[m]\n" for at, name in zip(starts, names, strict=True))
        kallsyms.write_text(KALLSYMS + "".join(listed))
        assert named(tmp_path, data, kallsyms=kallsyms, lines=True) == names
        space = symbolizer.Symbolizer(kallsyms=kallsyms)
        found = space.symbolize(tmp_path / "perf.data", lines=True).resolved.locations
        frames = [frame for row in range(len(found)) for frame in found[row].frames]
        assert {frame.line for frame in frames if frame.function == "f19"} == {
            20 if has_lines else None
        }


def test_tree_of_some_addresses_names_them_as_the_whole_tree_does():
    table = Kallsyms((KALLSYMS + f"{ARM_MODULE:x} t first\t[m]\n").encode())
    addresses = [0, *range(TEXT - 16, TEXT + 0x2000, 8), ARM_MODULE, ARM_MODULE + 0x1000]

    def names(source, asked):
        rows, found = source.lookup(asked, 0)
        return [(found.frames(row), found.extent(row)) for row in rows.tolist()]

    for start in range(12):  # the last few get the whole tree
        asked = np.array(addresses[start::12], np.uint64)
        assert names(table.source_for(asked, None), asked) == names(table.source(None), asked)
