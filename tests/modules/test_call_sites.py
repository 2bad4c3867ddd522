import re

import numpy as np
import pytest

from symbolizer import Symbolizer
from symbolizer.modules.call_sites import follows_call
from symbolizer.objects import open_object
from tests.support.builds import made_up, module_of, return_addresses
from tests.support.tools import compile_c, need, run

CALLS = {
    "x86_64": "call f; call *%rax; call *%r11; call *(%rax); call *8(%rbp); call *(%rsp);"
    "call *8(%rsp); call *800(%rbx); call *800(%r12,%rax,8); call *f(%rip); call *64(,%rax,8);"
    "notrack call *%rdx; jmp *%rax; jmp f; push 8(%rax); mov $0xe8,%eax; inc %eax; ret",
    "i386": "call f; call *%eax; call *0x1234; call *4(%esp); call *400(%ebx); jmp *%eax; ret",
    "aarch64": "bl f; blr x3; blraa x1, x2; blrabz x4; b f; br x3; braa x1, x2; bl f; ret",
}


def instructions(binary):
    """The link-time address at which each instruction ends, and whether LLVM calls it a call."""
    listing = run("llvm-objdump-19", "-d", "--no-show-raw-insn", "-j", ".text", binary)
    rows = re.findall(r"^ *([0-9a-f]+):\s+(.*)$", listing, re.MULTILINE)
    calls = [bool(re.search(r"\bcall|^bl\b|^blr", text)) for _, text in rows[:-1]]
    return np.array([int(address, 16) for address, _ in rows[1:]], np.uint64), np.array(calls)


def assemble(folder, machine, code):
    (folder / "a.s").write_text(f".text\nf: nop; {code}; nop\n")
    flags = ["-march=armv8.3-a"] if machine == "aarch64" else []
    target = f"--target={machine}-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-shared"
    return compile_c(folder / "a.so", folder / "a.s", *target, *flags, compiler="clang-19")


@pytest.mark.parametrize("machine", CALLS)
def test_every_form_of_call_is_told_from_other_instructions(tmp_path, machine):
    binary = assemble(tmp_path, machine, CALLS[machine])
    ends, calls = instructions(binary)
    assert calls.any() and not calls.all()
    assert follows_call(open_object(binary), ends).tolist() == calls.tolist()


def test_real_program_agrees_with_a_disassembler():
    binary = need("/usr/bin/sort")
    ends, calls = instructions(binary)
    found = follows_call(open_object(binary), ends)
    assert calls.sum() > 500 and found[calls].all()
    assert found[~calls].mean() < 0.002


def test_addresses_outside_the_code_follow_no_call(tmp_path):
    file = open_object(assemble(tmp_path, "x86_64", "call f"))
    start = file.code_segments[0].address
    addresses = np.array([0, start, start + 1, 1 << 40, 2**64 - 1], np.uint64)
    assert not follows_call(file, addresses).any()


def test_debug_files_and_other_machines_cannot_be_judged(tmp_path):
    addresses = np.array([0x1000], np.uint64)
    run("objcopy", "--only-keep-debug", assemble(tmp_path, "x86_64", "call f"), tmp_path / "d")
    assert follows_call(open_object(tmp_path / "d"), addresses) is None
    assert follows_call(open_object(assemble(tmp_path, "riscv64", "jal f")), addresses) is None


def test_callers_less_one_from_convert_callchain_do_not_refuse_the_file(builds, tmp_path):
    binary = builds["ran"]
    early = [address - 1 for address in return_addresses(binary)]
    path = made_up(binary, "/gone/app", early).write(tmp_path / "p")
    for build, status in ((binary, "ok"), (builds["added"], "wrong-build")):
        assert module_of(Symbolizer(search=build).symbolize(path)).status == status
