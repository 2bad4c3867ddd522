"""Reading `perf script` text. Names for [unknown] frames are in test_perf_script_names.py."""

import re
from collections import Counter

import pytest

import symbolizer
from tests.support.perf_data import stacks_of
from tests.support.stacks import address_stacks, comms, events, location_stacks, name_stacks, read
from tests.support.tools import compile_c, corpus, parse_folded, record, run

PROGRAM = """
#include <pthread.h>
#include <unistd.h>
volatile long sink;
static inline __attribute__((always_inline)) void spin(void) {
    for (int i = 0; i < 15000000; i++) sink += i;
}
__attribute__((noinline)) void hot(void) { spin(); sink++; }
__attribute__((noinline)) void *work(void *none) { hot(); sink++; return none; }
int main(void) {
    pthread_t other;
    pthread_create(&other, 0, work, 0);
    work(0);
    return pthread_join(other, 0);
}
"""
CORPUS = """flamegraph/perf-cycles-instructions-01 flamegraph/perf-dd-stacks-01
flamegraph/perf-funcab-cmd-01 flamegraph/perf-funcab-pid-01 flamegraph/perf-iperf-stacks-pidtid-01
flamegraph/perf-java-stacks-01 flamegraph/perf-java-stacks-02 flamegraph/perf-js-stacks-01
flamegraph/perf-mirageos-stacks-01 flamegraph/perf-rust-Yamakaky-dcpu speedscope/forks.linux-perf
speedscope/rust-mangled.linux-perf speedscope/simple-with-header.linux-perf"""
HEADING = "app 7 1.000001: 5 cycles: \n"
CHAIN = "\t            1152 hot+0xc (/no/app)\n\t            11ac main+0x14 (/no/app)\n\n"


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("script")
    program = compile_c(folder / "app", PROGRAM, "-g", "-pthread").rename(folder / "dd 1: (x)")
    styles = {"flat": (), "chain": ("-g",), "dwarf": ("--call-graph", "dwarf"), "data": ("-d",)}
    return {
        name: record(folder / name, program, options=("-F", "499", "--sample-cpu", *options))
        for name, options in styles.items()
    }


def script(recording, *options):
    return read(run("perf", "script", "-i", recording, *options).encode())


def by_time(samples, column):
    return [value for _, value in sorted(zip(samples.time.tolist(), column, strict=True))]


@pytest.mark.parametrize("name", CORPUS.split())
def test_public_text_keeps_every_name_and_module(name, tmp_path):
    text = re.sub(r"(?m)^#.*\n", "", corpus(f"{name}.txt").read_text())
    expected = []
    for block in filter(str.strip, text.split("\n\n")):
        heading, *lines = block.strip().splitlines()
        frames = [re.fullmatch(r"\s*(\w+) (.*?)(?:\+0x\w+)? \((\S*)\)", line) for line in lines]
        expected.append((heading.split()[0], [(int(f[1], 16), f[2], f[3]) for f in frames]))
    profile = symbolizer.read_profile(corpus(f"{name}.txt"))
    assert profile.warnings == ()
    assert comms(profile) == [comm for comm, _ in expected]
    assert address_stacks(profile) == [[frame[0] for frame in stack] for _, stack in expected]
    assert [
        [(place.raw_name or "[unknown]", place.module or "[unknown]") for place in stack]
        for stack in location_stacks(profile, sysroot=tmp_path)
    ] == [
        [(name, re.sub(r"/tmp/perf-\d+\.map", "//anon", module)) for _, name, module in stack]
        for _, stack in expected
    ]


@pytest.mark.parametrize("style", ["flat", "chain"])
@pytest.mark.parametrize(
    "fields",
    [
        "comm,pid,tid,cpu,time,period,event,ip,sym,symoff,dso",
        "comm,pid,tid,cpu,misc,time,period,event,ip,sym,dso,srcline",
        "comm,tid,time,ip,sym,dso,srccode",
        "comm,tid,event,ip,sym,dso",
        "comm,tid,period,event,ip,sym",
        "tid,cpu,time,ip,sym,insn,insnlen",
        "pid,tid,ip,sym,dso",
        "time,period,ip,dso",
        "period,ip,sym",
        "ip,sym,dso",
        "ip,sym",
        "ip",
    ],
)
def test_any_choice_of_fields_gives_the_samples_of_the_recording(recordings, style, fields):
    binary = symbolizer.read_profile(recordings[style])
    if "comm" in fields and "time" not in fields:
        fields = fields.replace("comm,", "")  # this comm has a word that reads as an event
    text, fields = script(recordings[style], "--ns", "-F", fields), fields.split(",")
    assert (len(text), text.warnings) == (len(binary), ())
    for field in {"pid", "tid", "cpu", "time", "period"} & set(fields):
        expected = by_time(binary.samples, getattr(binary.samples, field).tolist())
        assert getattr(text.samples, field).tolist() == expected, field
    if "comm" in fields:
        assert set(comms(text)) == {"dd 1: (x)"}
    if "event" in fields:
        assert events(text) == events(binary)
        assert (text.events[0].unit, text.events[0].excludes_kernel) == (
            "nanoseconds" if "period" in fields else "count",
            True,
        )
    # Whether perf prints an offset or a run-time address, the place in the page is the same.
    assert [[address % 4096 for address in stack] for stack in address_stacks(text)] == by_time(
        binary.samples, [[address % 4096 for address in stack] for stack in address_stacks(binary)]
    )
    if "sym" in fields:
        leaves = Counter(stack[0] for stack in name_stacks(text))
        assert leaves["hot"] == sum(stack[0] == "hot" for stack in name_stacks(binary)) > 0


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize("style", ["flat", "chain", "dwarf"])
def test_our_own_text_reads_back_as_the_same_stacks(recordings, tmp_path, style, lines):
    result = symbolizer.Symbolizer().symbolize(recordings[style], lines=lines)
    result.write(tmp_path / "text", format="perf-script")
    result.write(tmp_path / "before", format="folded")
    symbolizer.Symbolizer().symbolize(tmp_path / "text").write(tmp_path / "after", format="folded")
    expected = parse_folded((tmp_path / "before").read_text())
    assert parse_folded((tmp_path / "after").read_text()) == expected
    assert any(stack[-1] == ("spin" if lines else "hot") for stack in expected)


def test_data_address_is_not_taken_for_the_frame(recordings):
    expected = address_stacks(script(recordings["data"], "-F", "time,ip"))
    assert address_stacks(script(recordings["data"], "-F", "+addr")) == expected


@pytest.mark.parametrize("options", [(), ("-F", "+srcline")])
def test_inlined_functions_are_frames_of_one_address(recordings, options):
    stacks = location_stacks(script(recordings["dwarf"], "--inline", *options))
    leaf = Counter(stack[0] for stack in stacks).most_common(1)[0][0]
    assert [frame.function for frame in leaf.frames] == ["spin", "hot"]
    assert leaf.module.endswith("/dd 1: (x)")
    if options:
        assert [(f.file, f.line) for f in leaf.frames] == [("app.c", 6), ("app.c", 8)]


def test_header_and_records_give_the_system_and_the_process_of_each_thread(recordings):
    binary = symbolizer.read_profile(recordings["chain"])
    options = "--header", "--show-mmap-events", "--show-task-events", "--show-round-events"
    text = script(recordings["chain"], "-F", "-comm", *options)
    assert (len(text), text.warnings) == (len(binary), ())
    assert len(set(text.samples.tid)) == 2
    assert set(text.samples.pid) == set(binary.samples.pid)
    assert set(comms(text)) == {"dd 1: (x)"}
    for field in ("hostname", "release", "machine"):
        assert getattr(text.system, field) == getattr(binary.system, field) is not None
    assert abs(text.system.recorded_at - recordings["chain"].stat().st_mtime) < 2


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        (
            "C2 CompilerThre 12/34 [003] 5.000000007: 9 cycles:u: ",
            ("C2 CompilerThre", 12, 34, 3, 9),
        ),
        ("worker 1    4321     5.000007:          9 cycles:u: ", ("worker 1", 4321, 4321, -1, 9)),
        ("kworker/0:1-ev 8 [000] 5.000007: cycles:u: ", ("kworker/0:1-ev", 8, 8, 0, 1)),
        (":-1    -1 [002] 5.000007: cycles:u: ", (":-1", -1, -1, 2, 1)),
        ("#x 8 2020-08-05 18:43:21.123456 5.000007: cycles:u: ", ("#x", 8, 8, -1, 1)),
        ("dd    3333333 cycles:u: ", ("dd", -1, -1, -1, 3333333)),
        ("V8 WorkerThread 25607 cycles:u: ", ("V8 WorkerThread", 25607, 25607, -1, 1)),
        ("sh 8 [001] 5.000007: cycles:u: prev_comm=a 1.5: ==> b (c)", ("sh", 8, 8, 1, 1)),
    ],
)
def test_fields_of_a_heading_are_told_from_its_comm(heading, expected):
    profile = read(f"{heading}\n{CHAIN}".encode() * 2)
    columns = (getattr(profile.samples, name)[1] for name in ("pid", "tid", "cpu", "period"))
    assert (comms(profile)[1], *columns) == expected
    assert (events(profile), name_stacks(profile)) == (["cycles:u"] * 2, [["hot", "main"]] * 2)


@pytest.mark.parametrize(
    ("text", "name", "module"),
    [
        ("f(int) const+0x1 (/no/a (x86)/b (deleted))", "f(int) const", "/no/a (x86)/b (deleted)"),
        ("(anonymous namespace)::f (/no/a)", "(anonymous namespace)::f", "/no/a"),
        ("RegExp:(a|\\() (/tmp/perf-999999999.map)", "RegExp:(a|\\()", "//anon"),
        ("JS:*f (/no/x.js:1) (/tmp/perf-999999999.map)", "JS:*f (/no/x.js:1)", "//anon"),
        ("operator+ (/no/smile :))", "operator+", "/no/smile :)"),
        ("f+0x10 (/no/a+0x1152)", "f", "/no/a"),
        ("_Z5gammav (/no/a)", "gamma()", "/no/a"),
        ("main.(*T).f(int)", "main.(*T).f(int)", None),
    ],
)
def test_name_and_module_may_hold_spaces_and_brackets(text, name, module):
    ((place,),) = location_stacks(read(f"{HEADING}\t1152 {text}\n".encode()))
    assert (place.function, place.module) == (name, module)


def test_first_address_of_the_kernel_and_of_the_process_is_no_return_address():
    kernel = "\tffffffff81000010 a ([kernel.kallsyms])\n\tffffffffc0000020 b ([ext4])\n"
    profile = read((HEADING + kernel + CHAIN).encode())
    sites = profile.sites.take(profile.stacks[profile.samples.stack[0]])
    assert sites.in_kernel.tolist() == [True, True, False, False]
    assert sites.is_return.tolist() == [False, True, False, True]


def test_sample_of_a_tracepoint_or_a_branch_has_its_own_frame():
    text = (
        "sh 8 1.000001: sched:sched_wakeup: comm=add pid=10 ffffffff81000010 wake ([kernel.kallsyms])\n"
        "sh 8 1.000002: 1 branches:      55b6df6fe7d5 from (/no/a) =>     55b6df6fe800 to (/no/a)\n"
        "sh 8 1.000003: syscalls:sys_enter_read: fd: 0x00000003, count: 0x00000340\n"
    )
    assert name_stacks(read(text.encode())) == [["wake"], ["from"], []]


def test_perf_s_own_messages_are_left_out_and_reported():
    first, second = CHAIN.splitlines(keepends=True)[:2]
    text = f"Warning:\nProcessed 9 events and lost 1 chunks!\n\n{HEADING}{first}BFD: oops\n{second}"
    profile = read(f"{text}app 7 2.000000: PERF_RECORD_LOST lost 12\n".encode())
    assert name_stacks(profile) == [["hot", "main"]]
    assert profile.warnings == (
        "3 lines were not understood, and were left out; the first is line 1",
        "perf lost 12 samples",
    )


def test_text_cut_within_a_line_loses_only_its_last_sample():
    whole = HEADING + CHAIN
    for size in range(1, len(whole) - 2):
        if (
            whole[size - 1] != "\n"
            and whole[size] != "\n"
            and whole[:size].rpartition("\n")[2].strip()
        ):
            profile = read((whole + whole[:size]).encode())
            assert name_stacks(profile) == [["hot", "main"]], whole[:size]
            assert "cut short" in profile.warnings[0]


def test_lines_that_span_chunks_are_read():
    text = "".join(f"{HEADING}\t{n:x} f{n}{'x' * 300} (/no/a)\n\n" for n in range(7000))
    assert name_stacks(read(text.encode())) == [[f"f{n}{'x' * 300}"] for n in range(7000)]


@pytest.mark.parametrize(
    ("rest", "cause"),
    [("x" * (6 << 20), "a line is longer"), ("\t1 f (/a)\n" * 70000, "a stack is larger")],
    ids=["line", "stack"],
)
def test_text_past_a_limit_is_refused(rest, cause):
    with pytest.raises(symbolizer.Error, match=cause):
        read((HEADING + rest).encode())


IN_SYSCALL = "\tffffffff81000108 do_syscall_64+0x8 ([kernel.kallsyms])\n"


@pytest.mark.parametrize("time", ["1.000001: ", ""])
def test_deferred_chain_joins_the_samples_with_its_thread_and_cookie(time):
    def sample(tid, cookie):
        return f"app {tid} {time}cycles: \n{IN_SYSCALL}\t       {cookie} (cookie) ([unknown])\n\n"

    samples = sample(7, "b00000006") * 2 + sample(8, "b00000006") + sample(7, "b00000007")
    chain = f"app 7 {time}DEFERRED CALLCHAIN [cookie: b00000006]\n{CHAIN}"
    profile = read((samples + chain).encode())
    joined, alone = [0xFFFFFFFF81000108, 0x1152, 0x11AC], [0xFFFFFFFF81000108]
    assert stacks_of(profile) == [joined, joined, alone, alone]
    assert profile.sites.is_return[profile.stacks[profile.samples.stack[0]]].tolist() == [0, 0, 1]
    assert ([event.name for event in profile.events], profile.comms) == (["cycles"], ["app"])
    assert not profile.warnings
