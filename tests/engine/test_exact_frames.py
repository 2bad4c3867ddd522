"""Frames that an interrupt or a signal stopped are named at their own addresses."""

import re
import struct

import pytest

from symbolizer import Symbolizer
from tests.support.perf_data import KERNEL, PerfData, padded
from tests.support.tools import compile_c, nm, run

TEXT, MODULE, BPF = 0xFFFF_FFFF_8100_0000, 0xFFFF_FFFF_C000_0000, 0xFFFF_FFFF_C100_0000
HANDLER, ENTRY, DIES, NEXT, PADDING, PADDED = (TEXT + 0x100 * n for n in range(1, 7))


def stacks(result):
    resolved, profile = result.resolved, result.resolved.profile
    assert set(profile.stacks.site[1:].tolist()) == set(range(len(profile.sites)))
    names = [resolved.locations[row].function for row in resolved.site_location.tolist()]
    return [[names[site] for site in profile.stacks[row]] for row in profile.samples.stack]


def kernel_stacks(folder, entry, *chains, release="6.12.0"):
    names = "_text", "handler", entry, "dies", "next", "__pfx_padded", "padded", "_etext"
    listed = "".join(f"{TEXT + 0x100 * n:x} T {name}\n" for n, name in enumerate(names))
    (folder / "kallsyms").write_text(f"{listed}{MODULE:x} t first\t[m]\n")
    data = (
        PerfData().text_feature(4, release).mmap(-1, TEXT, 0x1000, "[kernel.kallsyms]_text", TEXT)
    )
    data.mmap(-1, MODULE, 0x1000, "[m]")
    data.add_with_id(17, struct.pack("<QIHH", BPF, 64, 1, 0) + padded("bpf_prog"), 0, 1)
    for chain in chains:
        data.sample(0, *chain, mode=KERNEL)
    return stacks(Symbolizer(kallsyms=folder / "kallsyms").symbolize(data.write(folder / "p.data")))


@pytest.mark.parametrize(
    "entry",
    ["asm_sysvec_apic_timer_interrupt", "asm_exc_page_fault", "el1h_64_irq", "ext_int_handler"],
)
def test_one_address_is_interrupted_in_one_stack_and_a_return_in_another(tmp_path, entry):
    chains = [HANDLER, ENTRY + 8, NEXT, NEXT], [HANDLER, ENTRY + 8], [HANDLER, NEXT]
    assert kernel_stacks(tmp_path, entry, *chains) == [
        ["handler", entry, "next", "dies"],
        ["handler", entry],
        ["handler", "dies"],
    ]


def test_interrupt_at_the_first_byte_of_a_module_or_a_bpf_program(tmp_path):
    chains = ([HANDLER, ENTRY + 8, start] for start in (MODULE, BPF))
    assert [s[-1] for s in kernel_stacks(tmp_path, "el1h_64_irq", *chains)] == ["first", "bpf_prog"]


@pytest.mark.parametrize(("release", "expected"), [("4.18.0-553.el8", "next"), ("3.10.0", "dies")])
def test_old_kernels_chain_skips_the_interrupted_frame(tmp_path, release, expected):
    chain = [HANDLER, ENTRY + 8, NEXT]
    assert (
        kernel_stacks(tmp_path, "apic_timer_interrupt", chain, release=release)[0][-1] == expected
    )


def test_no_call_ends_in_the_padding_before_a_kernel_function(tmp_path):
    assert kernel_stacks(tmp_path, "helper", [HANDLER, PADDED], [PADDING + 4, ENTRY + 8, NEXT]) == [
        ["handler", "padded"],
        ["__pfx_padded", "helper", "dies"],
    ]


SIGNALS = """
.macro function name, code:vararg
.type \\name, @function; \\name: \\code; .size \\name, . - \\name
.endm
function handler, nop
function dies, call handler
function next, ret
function stopped, nop
function own_trampoline, .byte 0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05
function unrelated, ret
function __restore_rt, nop
"""


@pytest.mark.parametrize("trampoline", ["own_trampoline", "__restore_rt"])
def test_trampoline_is_exact_and_so_is_what_follows_it_unless_a_call_ends_there(
    tmp_path, trampoline
):
    """Frame pointers lead from it to a caller; an unwinder gives the stopped instruction."""
    (tmp_path / "app.s").write_text(SIGNALS)
    app = compile_c(tmp_path / "app", tmp_path / "app.s", "-nostdlib", "-static", "-e", "handler")
    at = {name: start for name, (start, _) in nm(app).items()}
    space = Symbolizer().address_space()
    space.add_module(app, 0)
    chains = [[at["handler"], at[trampoline], at[last]] for last in ("next", "stopped")]
    assert stacks(space.symbolize(chains)) == [
        ["handler", trampoline, "dies"],
        ["handler", trampoline, "stopped"],
    ]


def test_go_function_that_was_preempted_at_its_first_byte(tmp_path):
    (tmp_path / "main.go").write_text("package main\nfunc main() {}\n")
    run("go", "build", "-o", "app", "main.go", cwd=tmp_path)
    listed = re.findall(r"(\w+) T (runtime\.\w+)(?:\.abi0)?\n", run("nm", tmp_path / "app"))
    at = {name: int(start, 16) for start, name in listed}
    space = Symbolizer().address_space()
    space.add_module(tmp_path / "app", 0)
    chain = [at["runtime.asyncPreempt2"], at["runtime.asyncPreempt"] + 16, at["runtime.memmove"]]
    assert stacks(space.symbolize([chain]))[0][-1] == "runtime.memmove"
