"""Running the product, and the optional tools that tests compare it with."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from tests.support import reruns

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
PROGRAMS = ROOT / "tests" / "programs"
CLI = (sys.executable, "-m", "symbolizer")
# This leaves the user's build-id cache alone. Watching for BPF programs would add a second.
PERF_RECORD = ("record", "-N", "--no-bpf-event")
# From conda-forge; `go` on PATH is Debian's. Either can be given to `need` or `run`.
RECENT_GO = "/opt/go-recent/bin/go"


def lacking(what):
    """Skip for want of something that `.ci/run` installs; there, it is a failure."""
    if os.environ.get("SYMBOLIZER_REQUIRE_TOOLS"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def need(tool):
    """The path of a program on PATH, or of a file given by its absolute path."""
    found = tool if Path(tool).is_absolute() and Path(tool).exists() else shutil.which(tool)
    return str(found) if found else lacking(tool)


def corpus(name=""):
    """A file of the public corpus, which lies in `../shared`. A checkout may have none beside it."""
    path = SHARED / "corpus" / name
    if not path.exists():
        what = f"the public corpus in ../shared/corpus ({name})"
        if SHARED.exists():
            lacking(what)
        pytest.skip(f"needs {what}")
    return path


@cache
def _linker_of(compiler, name):
    """clang prefers the linker that was installed beside it to the one on PATH."""
    program = f"ld.{name}"
    return run(compiler, f"-print-prog-name={program}").strip() if "clang" in compiler else program


@cache
def _major_version(tool):
    return re.search(r"(\d+)\.\d+\.\d+", run(tool, "--version"))[1]


def need_own_lld(clang):
    """For what an older lld cannot link, such as the bitcode of a newer clang."""
    wanted, found = _major_version(clang), _major_version(_linker_of(clang, "lld"))
    if found != wanted:
        lacking(f"lld {wanted} for {clang}, which finds only lld {found}")


def _need_linker(tool, arguments):
    """Whichever linker a command chooses with `-fuse-ld`, in a version that fits."""
    text = " ".join(arguments)
    for name in re.findall(r"-fuse-ld=(\w+)", text):
        need(_linker_of(tool, name))
        if "clang" in tool and name == "lld" and "-flto" in text:
            need_own_lld(tool)


def run(tool, *arguments, **options):
    """The standard output of a tool that must succeed."""
    command = [need(str(tool)), *map(str, arguments)]
    _need_linker(Path(tool).name, command[1:])
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, f"{' '.join(command)}\n{done.stderr[-3000:]}"
    return done.stdout


def cli(*arguments, status=0, **options):
    """Run `symbolizer` as its own process."""
    options.setdefault("text", True)
    done = subprocess.run([*CLI, *map(str, arguments)], capture_output=True, timeout=300, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in str(done.stderr), done.stderr
    return done


def compile_c(output, source, *flags, compiler="gcc"):
    """Build `source`, a path or C text, with frame pointers."""
    if isinstance(source, str):
        text, source = source, output.with_name(output.name + ".c")
        source.write_text(text)
    run(compiler, "-O1", "-fno-omit-frame-pointer", source, "-o", output, *flags)
    return output


@cache
def _can_record(event):
    probe = [need("perf"), *PERF_RECORD, "-e", event, "-o", "-", "true"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def need_python(version):
    """This interpreter if it has that version, or else one of pyenv's, or one on PATH."""
    if sys.version.startswith(f"{version}."):
        return sys.executable
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return next(pyenv.glob(f"versions/{version}.*/bin/python"), None) or need(f"python{version}")


def need_recording(event="cpu-clock:u"):
    """For a test that is about to run perf, and so becomes statistical."""
    if not _can_record(event):
        lacking(f"a kernel that lets perf record {event}")
    reruns.note_recording()


def record(output, *command, options=("-g",), event="cpu-clock:u", **run_options):
    """Record a command with perf."""
    need_recording(event)
    arguments = (*PERF_RECORD, "-q", "-e", event, "-o", output, *options, "--", *command)
    run("perf", *arguments, **run_options)
    return output


def parse_folded(text):
    """Counts by stack, each a tuple of the thread's name and the frames from the root."""
    counts = Counter()
    for line in text.splitlines():
        stack, _, count = line.rpartition(" ")
        counts[tuple(stack.split(";"))] += int(count)
    return counts


def folded(profile, *options):
    return parse_folded(cli("convert", profile, "--to", "folded", *options).stdout)


def leaves(stacks):
    """Counts by innermost function."""
    counts = Counter()
    for stack, count in stacks.items():
        counts[stack[-1]] += count
    return counts


def nm_listing(binary, *options):
    """Defined symbols in POSIX's layout. Loading LLVM's plugins would take nm twenty times as long."""
    return run("nm", "--plugin=/dev/null", "-P", "--defined-only", *options, binary)


def nm(binary, *options):
    """Each defined symbol's link-time address and size, according to binutils."""
    symbols = {}
    for line in nm_listing(binary, *options).splitlines():
        name, _, address, *size = line.split()
        symbols[name] = int(address, 16), int(size[0], 16) if size else 0
    return symbols


def build_id_of(binary):
    """In hex, according to binutils."""
    return run("readelf", "-n", binary).partition("Build ID: ")[2].split()[0]


def debian_debug_file(binary):
    build_id = build_id_of(need(str(binary)))
    return Path(need(f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"))
