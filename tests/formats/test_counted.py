"""bpftrace's and bcc's counted stacks. The texts follow what bpftrace 0.17 printed, and the
sources of later versions and of bcc.
"""

import pytest
from elftools.elf.elffile import ELFFile

from symbolizer import FileError, Symbolizer
from tests.support.stacks import comms, events, location_stacks, name_stacks, read
from tests.support.tools import build_id_of, compile_c, nm, run

KERNEL = b"    do_syscall_64+346\n    entry_SYSCALL_64_after_hwframe+118\n"
USER = b"    __getppid+7\n    main+33\n"
WHOLE = ["do_syscall_64", "entry_SYSCALL_64_after_hwframe", "__getppid", "main"]
MAPS = b"""Attaching 2 probes...


@[,\x20
%b, spin]: 3
@[, , idle]: 5
@calls[spin]: 34
@total: 9
@off[spin, 19539,\x20
%b]: 70
""" % (USER, USER)
PROFILE = b"""Sampling at 49 Hertz of all threads by user + kernel stack... Hit Ctrl-C to end.

    vfs_read
    --
    read
    [unknown]
    -                Web Content (25036)
        4

    [Missed User Stack]
    -                dd (7)
        12

WARNING: 1 stack traces could not be displayed.
"""


@pytest.mark.parametrize("stacks", [(KERNEL, USER), (USER, KERNEL)])
def test_kernels_frames_are_the_inner_in_either_order_of_the_key(stacks):
    assert name_stacks(read(b"@[\n%b, \n%b, spin]: 2\n" % stacks)) == [WHOLE]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\n\n"])
def test_each_map_with_stacks_is_an_event(line_end):
    profile = read(b"\xef\xbb\xbf" + MAPS.replace(b"\n", line_end).rstrip())
    assert (profile.format, profile.warnings) == ("bpftrace", ())
    assert events(profile) == ["samples", "samples", "off"]
    assert comms(profile) == ["spin", "idle", "spin"]
    assert profile.samples.counts.tolist() == [3, 5, 70]
    assert name_stacks(profile) == [WHOLE[2:], [], WHOLE[2:]]


@pytest.mark.parametrize(
    ("frame", "function", "module"),
    [
        (b"\t55bc9d5f5177 f(int, char)+30 (/opt/my app)", "f(int, char)", "/opt/my app"),
        (b"\t55bc9d5f5177 0x55bc9d5f5177 (/opt/app)", None, "/opt/app"),
        (b"\t55bc9d5f5177 0x55bc9d5f5177 ([unknown])", None, None),
        (b"    0x00007f0012345678 read+0x12 (/lib/c.so+0x1234)", "read", "/lib/c.so"),
        (b"    A::operator+(A)+12@/go/m@v1/a.cc:3", "A::operator+(A)", None),
        (b"    [inlined] step@a.c:3", "step", None),
        (b"    decade", "decade", None),
        (b"    0x7f0012345678", None, None),
        (b"7f0012345678", None, None),
    ],
)
def test_frame_gives_its_function_and_module(frame, function, module):
    ((location,),) = location_stacks(read(b"@[\n%b\n]: 1\n" % frame))
    assert (location.function, location.module) == (function, module)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_stacks_of_bcc_have_their_process(line_end):
    profile = read(PROFILE.replace(b"\n", line_end))
    assert (profile.format, len(profile), profile.warnings) == ("bcc", 16, ())
    assert name_stacks(profile) == [["vfs_read", "read", "unmapped"], ["[Missed User Stack]"]]
    assert (comms(profile), profile.samples.pid.tolist()) == (["Web Content", "dd"], [25036, 7])


def test_perf_script_whose_headings_are_only_pids_is_not_taken_for_bcc():
    assert read(b"    123 \n\n    123 \n\t          401136 main (/app)\n\n").format == "perf-script"


def test_stackcount_is_read():
    profile = read(b"  submit_bio+0x1\n  ext4_writepages+0x4d\n    tar [15069]\n    6\n")
    assert name_stacks(profile) == [["submit_bio", "ext4_writepages"]]
    assert (comms(profile), len(profile)) == (["tar"], 6)


def test_offcputime_counts_microseconds():
    profile = read(b"\xef\xbb\xbfTracing off-CPU time (us) of all threads\n" + PROFILE)
    assert (len(profile), profile.events[0].unit) == (2, "microseconds")
    assert (profile.samples.period.tolist(), profile.samples.tid.tolist()) == ([4, 12], [25036, 7])


def test_stack_without_a_count_is_left_out_with_a_warning():
    histogram = b"@h[\n" + USER + b"]: \n[1]   1 |@@@@|\n"
    profile = read(MAPS + histogram + b"@[\n" + USER)
    assert len(profile) == 78
    cut, skipped = profile.warnings
    assert "cut short" in cut and "the first is line 15" in skipped
    with pytest.raises(FileError, match="none of its stacks has a count"):
        read(histogram)


@pytest.mark.parametrize("flags", [["-no-pie", "-Wl,--build-id=md5"], ["-fuse-ld=lld"]])
def test_build_id_frames_are_file_offsets_and_callers_are_return_addresses(tmp_path, flags):
    source = "_Noreturn void stop(void) { for (;;); } void last(void) { stop(); } int main(void) {}"
    app = compile_c(tmp_path / "app", source, "-O0", "-Wl,--build-id", *flags)
    symbols, build_id = nm(app), build_id_of(app).ljust(40, "0")
    with app.open("rb") as file:
        (stop,) = ELFFile(file).address_offsets(symbols["stop"][0])
    # The call is the last instruction of `last`, so it returns to the start of `main`.
    assert sum(symbols["last"]) == symbols["main"][0]
    caller = stop + symbols["main"][0] - symbols["stop"][0]
    frames = f"{build_id} {stop:#x}\n{build_id} {caller:#x}\n{'1' * 40} 0x10\n7f0012345678\n"
    profile = read(f"@[\n{frames}]: 3\n".encode())
    run("objcopy", "--only-keep-debug", app, tmp_path / "debug")
    for search in (app, tmp_path / "debug"):
        expected = [["stop", "last", "missing-file", "unmapped"]]
        assert name_stacks(profile, search=search, strict=True) == expected
    diagnosis = Symbolizer().symbolize(profile).diagnose()
    assert f"{build_id_of(app)}: 100.0% of samples unnamed" in diagnosis.text()
    causes = [one.advice.cause for one in diagnosis.modules]
    assert sum("Only its build-id was recorded" in cause for cause in causes) == 2
