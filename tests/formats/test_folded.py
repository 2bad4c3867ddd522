"""Folded stacks as a profile."""

import io
import re

import pytest

from symbolizer import Error, Symbolizer
from tests.support.known import STACKS
from tests.support.pprof import our_top
from tests.support.stacks import location_stacks, name_stacks, read
from tests.support.tools import compile_c, nm, run

SOURCE = (
    "".join(
        f'__attribute__((noinline)) void f{n}(void) {{ __asm__(".skip 1019, 0x90"); {f"f{n - 1}();" * (n > 0)} }}'
        for n in range(12)
    )
    + "int main(void) { f11(); }"
)


def names(text, **options):
    """Each line's frames, from the root."""
    return [stack[::-1] for stack in name_stacks(read(text.encode()), **options)]


def test_our_own_output_reads_back(result):
    result.write(out := io.BytesIO(), "folded")
    profile = read(out.getvalue())
    stacks = (tuple(stack[::-1]) for stack in name_stacks(profile))
    assert dict(zip(stacks, profile.samples.count.tolist(), strict=True)) == STACKS
    assert (profile.format, len(profile)) == ("folded", STACKS.total())


@pytest.mark.parametrize(
    "name",
    [
        *("f(int, char) const", "work (app/main.py:12)", "java/io/File.read_[j]", "thread 7"),
        *("main+0x1a", "run+0x1a2b", "operator++0x2000", "libc.so.6`read+0x10", "größe"),
        *("JS:* add (/srv/a.js:1)+0x200", "/bin/app`main+0x10"),
    ],
)
def test_names_are_kept(name):
    assert names(f"root;{name};leaf 1\nroot;{name} 2\n") == [["root", name, "leaf"], ["root", name]]


def test_unknown_frames_do_not_pass_for_named_ones():
    stacks = names("_Z1fv;[unknown];0x7f0012;libgone.so.1+0x1234;/no/app+0x12 1")
    assert stacks == [["f()", "unmapped", "unmapped", "missing-file", "missing-file"]]


def test_counts_add_up_and_a_fraction_is_rounded_with_a_warning():
    profile = read(b"# a comment\na;b 2\na;b\t3.0\na;c 1.5\na;d 0\na 1\n")
    assert our_top(Symbolizer().symbolize(profile)) == {"b": (5, 5), "c": (2, 2), "a": (1, 8)}
    assert profile.warnings == ("1 of its counts had fractions, and were rounded",)


def test_bad_and_cut_lines_are_left_out_with_a_warning():
    profile = read(b"a;b 2\na;b -1\na;c 3\na;c 4\na;cut")
    assert len(profile) == 9
    assert "cut short" in profile.warnings[0] and "line 2 was not" in profile.warnings[1]


def test_a_first_stack_may_be_longer_than_what_tells_the_format():
    assert read(b"frame;" * 20000 + b"leaf 3\n").stacks.lengths.max() == 20001


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"a;b 9223372036854775807\na;b 1\n", "add up to more than 63 bits"),
        (b"a;" * 70000 + b"b 1\n", "a stack is larger than the limit"),
        (b"a;b 1\na;" + b"b" * 70000 + b" 1\n", "a frame is longer than the limit"),
        (b"x=1;" * 70000, "not a recording"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_passes_a_limit_gets_an_error_with_its_cause(text, cause):
    with pytest.raises(Error, match=cause):
        read(text)


@pytest.fixture(scope="module", params=["-pie", "-no-pie", "-pie -fuse-ld=lld"])
def app(request, tmp_path_factory):
    return compile_c(
        tmp_path_factory.mktemp("folded") / "app", SOURCE, "-g", *request.param.split()
    )


def return_addresses(app):
    """By function, the link-time address after its call, and that as a file offset."""
    text = run("objdump", "-d", "-F", "--no-show-raw-insn", app)
    found = {}
    for start, name, offset, body in re.findall(
        r"(\w+) <(\w+)> \(File Offset: (\w+)\):\n(.*?)\n\n", text, re.S
    ):
        if after := re.search(r"call .*\n *(\w+):", body):
            link = int(after[1], 16)
            found[name] = {"link": link, "offset": link - int(start, 16) + int(offset, 16)}
    return found


@pytest.mark.parametrize("less", [0, 1])
@pytest.mark.parametrize("kind", ["link", "offset"])
def test_the_file_tells_which_kind_of_address_the_offsets_are(app, kind, less):
    """Under lld, the two kinds differ by four functions, and both lie in code."""
    after, wanted = return_addresses(app), ["f8", "f7", "f6", "f5"]
    line = ";".join(f"{app}+{after[name][kind] - less:#x}" for name in wanted) + " 1"
    profile = read(line.encode())
    assert [found.function for found in location_stacks(profile, search=app)[0]][::-1] == wanted


def test_offsets_that_fit_as_either_kind_are_withheld_unless_assumed(app):
    line = f"main;{app}+{nm(app)['f1'][0]:#x} 1"
    is_by_lld = "LLD" in run("readelf", "-p", ".comment", app)
    assert names(line, search=app) == [["main", "unverified" if is_by_lld else "f1"]]
    assert names(line, assume=True) == [["main", "f1"]]


def test_instruction_starts_choose_the_kind_of_address_and_the_build(tmp_path):
    def build(name, extra):
        (tmp_path / name).mkdir()
        body = ".rept {}; movl $1, 0x100(%rdi); .endr"
        source = "".join(
            f'void f{n}(void) {{ asm("{body.format(100 + n + extra)}"); }}' for n in range(12)
        )
        return compile_c(tmp_path / name / "app", f"{source} int main() {{}}", "-fuse-ld=lld")

    build("other", 3)
    text = run("objdump", "-d", "-F", "--disassemble=f7", build("ran", 0))
    start, offset = (
        int(n, 16) for n in re.search(r"(\w+) <f7> \(File Offset: (\w+)", text).groups()
    )
    moves = [int(at, 16) - start + offset for at in re.findall(r"(\w+):.*movl", text)]
    lines = "".join(f"/gone/app+{at:#x} 1\n" for at in moves[::5])
    assert names(lines, search=tmp_path) == [["f7"]] * len(moves[::5])


def test_a_base_name_is_a_file_if_one_is_found_and_callers_may_be_function_starts(app):
    line = ";".join(f"app+{nm(app)[name][0]:#x}" for name in ("main", "f11", "f10"))
    assert names(f"{line} 1", search=app, assume=True) == [["main", "f11", "f10"]]
    assert names(f"{line} 1") == [line.split(";")]


def test_a_file_that_nothing_verifies_is_withheld_and_one_that_cannot_fit_is_refused(app):
    line = f"main;{app}+{nm(app)['f3'][0]:#x} 1"
    assert location_stacks(read(line.encode()), assume=True)[0][0].trust == "assumed"
    assert names(line) == names(line, strict=True) == [["main", "unverified"]]
    assert names(f"main;{app}+0x9000000 1") == [["main", "wrong-build"]]


def test_names_found_later_come_through_pprof(app, tmp_path):
    run("strip", app, "-o", tmp_path / "stripped")
    profile = read(f"main;/no/app+{nm(app)['f3'][0]:#x} 1".encode())
    stripped = Symbolizer(maps={"app": tmp_path / "stripped"}, assume=True)
    stripped.symbolize(profile).write(tmp_path / "out.pb.gz")
    assert name_stacks(tmp_path / "out.pb.gz", maps={"app": app}) == [["f3", "main"]]
