"""`symbolizer filter`, on what real sanitizers and glibc print."""

import gzip
import io
import os
import re
import subprocess

import pytest

from symbolizer import Symbolizer
from symbolizer.cli.log_names import LogNamer
from tests.support.tools import CLI, PROGRAMS, build_id_of, cli, compile_c, nm, run

SOURCE = PROGRAMS / "report.c"
AT = {
    mark[1]: f"{mark[1]} {SOURCE}:{number}"
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
    if (mark := re.search(r"; /\* (\w+) \*/", line))
}


def answer(namer, text):
    namer.write(text.encode(), out := io.BytesIO())
    return out.getvalue().decode()


def named(text, *, lines=True, **settings):
    """The text with names, and the summary."""
    namer = LogNamer(Symbolizer(**settings), lines=lines)
    return answer(namer, text), namer.summary()


def output_of(app, *arguments):
    options = {f"{tool}_OPTIONS": "symbolize=0" for tool in ("ASAN", "TSAN")}
    environment = os.environ | options | {"LD_PRELOAD": ""}
    done = subprocess.run([app, *arguments], capture_output=True, text=True, env=environment)
    return done.stdout + done.stderr


def is_only_added_to(before, after):
    """Each line has all of its bytes still, in two parts at most."""
    return all(
        any(new.startswith(old[:at]) and new.endswith(old[at:]) for at in range(len(old) + 1))
        for old, new in zip(before.split("\n"), after.split("\n"), strict=True)
    )


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """lld's layout makes file offsets differ from link-time addresses, and its ids are short."""
    folder = tmp_path_factory.mktemp("my apps")
    return compile_c(folder / "app", SOURCE, "-g", "-fuse-ld=lld", "-Wl,--build-id=fast")


@pytest.fixture(scope="module")
def frame(app):
    return f"    #0 0x55d0  ({app}+{nm(app)['racer'][0]:#x}) (BuildId: {build_id_of(app)})"


@pytest.mark.parametrize("compiler", ["gcc -no-pie", "clang-19 -pie"])
def test_address_sanitizer(tmp_path, compiler):
    compiler, flag = compiler.split()
    app = compile_c(tmp_path / "app", SOURCE, "-g", flag, "-fsanitize=address", compiler=compiler)
    report = output_of(app, "fail")
    text, summary = named(report)
    place = re.escape(f" in {AT['peek']} inlined in {AT['reader']} ")
    assert re.search(rf"#0 0x\w+{place}\({app}\+0x", text)
    assert re.search(rf"SUMMARY: AddressSanitizer: heap-use-after-free .*\){place}", text)
    assert is_only_added_to(report, text)
    assert named(text)[0] == text
    assert "unverified" not in (summary or "") and "wrong-build" not in (summary or "")


def test_thread_sanitizer_has_base_names_and_data_addresses(tmp_path):
    app = compile_c(tmp_path / "app", SOURCE, "-g", "-fsanitize=thread")
    report = run(
        "sh", "-c", 'TSAN_OPTIONS=symbolize=0:exitcode=0 LD_PRELOAD= setarch -R "$0" fail 2>&1', app
    )
    text, _ = named(report, search=app)
    assert f"#0 {AT['racer']} (app+0x" in text
    assert re.search("Location is global .*", report)[0] + "\n" in text


@pytest.mark.parametrize("flags", ["-pie", "-no-pie", "-pie -rdynamic -Wl,--build-id=none"])
def test_backtrace_symbols_has_return_addresses_but_where_a_signal_struck(tmp_path, flags):
    (tmp_path / "my apps").mkdir()
    report = output_of(compile_c(tmp_path / "my apps" / "app", SOURCE, "-g", *flags.split()))
    text, summary = named(report)
    assert (
        re.findall(rf"\] in (\w+ {SOURCE}:\d+)$", text, re.M)
        == [AT["tracer"], AT["trap"], AT["main"]] * 2
    )
    assert is_only_added_to(report, text)
    assert named(text)[0] == text
    assert "unverified" not in (summary or "")
    assert named(report, strict=True)[0] == report


CHAIN = """#include <execinfo.h>
EXTRA
static int one(int n) { void *b[9]; backtrace_symbols_fd(b, backtrace(b, 9), 1); return n; }
static int two(int n) { return one(n) + 2; }
int main(int n, char **v) { return two(n) * 0; }
"""


def test_a_rebuild_names_nothing_if_it_is_newer_than_the_log_or_its_calls_moved(tmp_path):
    log, app = tmp_path / "log", tmp_path / "app"
    log.write_text(report := output_of(compile_c(app, CHAIN, "-O0", "-DEXTRA=")))
    assert " in two" in cli("filter", log).stdout
    os.utime(log, (0, app.stat().st_mtime - 60))
    assert " in two" not in cli("filter", log).stdout
    assert " in two" in cli("filter", log, "--search", app).stdout
    compile_c(app, CHAIN, "-O0", "-DEXTRA=int never_ran(int n) { return n * n + 7; }")
    text, summary = named(report)  # as through a pipe, which has no time
    assert not re.search(r"/app\(.* in ", text) and f"{app} to be what ran" in summary


def test_a_symbol_that_has_moved_since_gets_no_line(app):
    lines = [f"{app}(main+0x1) [{0x7000 + nm(app)['main'][0] + 1 + moved:#x}]" for moved in (0, 16)]
    right, moved = named("\n".join(lines))[0].split("\n")
    assert right.startswith(f"{lines[0]} in main {SOURCE}:") and moved == lines[1]


def test_bpftrace_has_padded_ids_and_file_offsets_of_which_the_first_is_exact(app):
    """As `format_build_id_stack` in its `types_format.cpp` prints them."""
    code = run("objdump", "-d", "-F", app)
    offset = int(re.search(r"<trap> \(File Offset: (\w+)\):", code)[1], 16)
    trap, end = (f"{build_id_of(app):0<40} {offset + step:#x}" for step in (0, nm(app)["trap"][1]))
    namer = LogNamer(Symbolizer(search=app), lines=False)
    lines = ["@[", trap, end, "7f0012345678", end, "]: 3", "", trap]
    answers = [answer(namer, f"{line}\n") for line in lines]
    assert answers == [f"{line}{' in trap' * (' 0x' in line)}\n" for line in lines]
    assert namer.summary() is None


def test_another_build_at_the_path_is_refused_and_the_right_one_found(app, frame, tmp_path):
    other = compile_c(tmp_path / "app", SOURCE, "-O0")
    moved = frame.replace(str(app), str(other))
    text, summary = named(moved)
    assert text == moved and "wrong-build 1" in summary and str(other) in summary
    assert " in racer " in named(moved, search=app, strict=True)[0]


def test_a_frame_that_has_a_name_only_gains_its_line(frame):
    with_name = frame.replace("  (", " in racer (")
    assert named(with_name) == (f"{with_name} in {AT['racer']}", None)
    assert named(with_name, lines=False) == (with_name, None)


def test_a_carriage_return_alone_ends_a_line_too(frame):
    assert named(f"9%\r{frame}\r{frame}")[0].count(" in racer ") == 2


def test_a_name_cannot_break_its_line_or_steer_the_terminal(known):
    address = known.addresses["odd"] & 0xFFFFFF
    text, _ = named(f"#0 0x1  ({known.app}+{address:#x})", lines=False)
    assert r"a\x0ab\x1b[31m" in text and text.isprintable()


def test_all_other_bytes_are_left_alone(frame):
    other = (
        b"\xef\xbb\xbf\0\xff caf\xe9 a[0x10] f(x+0x4) (main+0x4)\r\n\n" + b"x" * (6 << 20) + b"\n"
    )
    log = other + frame.encode() + b" \r\nno newline"
    wanted = log.replace(b"0x55d0 ", f"0x55d0 in {AT['racer']}".encode())
    done = cli("filter", input=log, text=False)
    assert done.stdout == wanted
    assert done.stderr == b"symbolizer: warning: a line longer than 4 MiB is copied unread\n"


def test_a_compressed_file_is_read_and_the_summary_is_on_standard_error(tmp_path):
    (tmp_path / "log").write_bytes(gzip.compress(line := b"#0 0x1  (/no/app+0x10)\n"))
    done = cli("filter", tmp_path / "log", text=False)
    assert done.stdout == line and b"1 of 1 frames are unnamed (missing-file 1)" in done.stderr


def test_each_line_is_answered_as_it_arrives(app, frame):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*CLI, "filter"], text=True, **pipes) as process:
        for line, part in (("a", "a\n"), (frame.partition(" (Build")[0], " in racer ")):
            print(line, file=process.stdin, flush=True)
            assert part in process.stdout.readline()
