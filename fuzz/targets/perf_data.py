"""Whole perf.data files, read and then unwound and placed with no binaries at hand."""

import importlib

import symbolizer
from tests.support import perf_data as p
from tests.support import simpleperf
from tests.support.off_cpu import OffCpuData
from tests.support.perf_data import LinkRegisterData, PerfData, StackCopyData, compressed

KERNEL = 0xFFFF_FFFF_8100_0000

# Loaded now, while atheris instruments imports.
importlib.import_module("symbolizer.formats.perf.simpleperf")


def recordings():
    for order in "<>":
        data = PerfData(order).text_feature(6, "x86_64").build_id("/app", b"\1" * 20)
        data.features[12] = data.pack("II128sII8sQ", 1, 128, data.attr(), 1, 8, b"event", 1)
        data.mmap(-1, KERNEL, 0x1000, "[kernel.kallsyms]_text", KERNEL).mmap(-1, 9, 9, "[module]")
        data.comm(7, "app", exec=True).mmap(7, 0x1000, 0x1000, "/app").fork(8, 7)
        data.add_with_id(17, data.pack("QIHH", KERNEL + 9, 9, 1, 0) + p.padded("bpf"), 0, 7)
        data.sample(8, 0x1100, 0x1200).add_with_id(2, data.pack("QQ", 1, 5), 0, 7)
        data.sample(7, KERNEL, mode=p.KERNEL, chain=[KERNEL, p.CONTEXT_USER_DEFERRED, 5])
        data.add_with_id(22, data.pack("4Q", 5, 2, 0x1100, 0x1200), p.USER, 7)
        yield data.add(79, bytes(24)).add(66, data.pack("I4x", 0))
    calls = PerfData()
    calls.sample_type, calls.branch_sample_type = calls.sample_type | 1 << 11, 1 << 11
    yield calls.sample(7, 0x1100, tail=calls.pack("4Q", 1, 0x1200, 0x1000, 0))
    for machine, names in (("x86_64", ("rip", "rsp", "rbp")), ("aarch64", ("pc", "sp", "x29"))):
        copies = StackCopyData(machine).mmap(7, 0x1000, 0x1000, "//anon")
        registers = dict(zip(names, (0x1100, 64, 64), strict=True))
        yield copies.copy(7, registers, copies.pack("4Q", 80, 0x1200, 0, 0x1300), kernel=[KERNEL])
        yield copies.copy(7, registers, bytes(8), flags=p.PRECISE)
    yield LinkRegisterData().mmap(7, 0x1000, 0x1000, "//anon").linked(0x1200, 0x1100, 0x1300)
    waits = OffCpuData(is_raw=True).mmap(7, 0x1000, 0x1000, "//anon")
    yield waits.wait((8, 7), 9, [0x1100], time=5).wait((7, 7), 9, [0x1100, 0x1200])
    sleeps = StackCopyData().copy(7, {"rip": 0x1100}, bytes(8))
    sleeps.features[12] = sleeps.pack("II128sII8s", 1, 128, sleeps.attr(), 0, 8, b"cs")
    yield sleeps.add_with_id(14, b"", 1 << 13, 7).add_with_id(14, b"", 0, 7)
    for feature in (simpleperf.FILE, simpleperf.FILE2):
        data = simpleperf.every_kind(feature).meta(event_type_info="cpu-clock,1,0", timestamp=1)
        data.features[simpleperf.INIT_MAP] = data.records[0]
        data.kallsyms(b"10 T _text\n20 t idle\n").chain(7, 1, 0x5010).add(1 << 20, b"unknown")
        yield data.add(simpleperf.EVENT_ID, data.pack("3Q", 1, 0, 13))


def seeds(folder):
    for data in recordings():
        yield from (bytes(data), data.as_pipe(), bytes(compressed(data, kind=83)))


def parse(data, folder):
    (folder / "perf.data").write_bytes(data)
    profile = symbolizer.read_profile(folder / "perf.data")
    if profile.stack_copies or profile.hooks.has_symbol_tables:
        symbolizer.Symbolizer(sysroot=folder).symbolize(profile)
