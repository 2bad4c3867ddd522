"""Running the product, and the optional tools that tests compare it with."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests" / "programs"
CLI = (sys.executable, "-m", "symbolizer")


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
    """A file of the public corpus, which lies beside the checkout."""
    path = ROOT.parent / "shared" / "corpus" / name
    if not path.exists():
        pytest.skip(f"needs the public corpus in ../shared/corpus ({name})")
    return path


def run(tool, *arguments, **options):
    """The standard output of a tool that must succeed."""
    command = [need(str(tool)), *map(str, arguments)]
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
    for flag in map(str, flags):
        if flag in ("-fuse-ld=lld", "-fuse-ld=mold"):
            need(flag.replace("-fuse-ld=", "ld."))
    run(compiler, "-O1", "-fno-omit-frame-pointer", source, "-o", output, *flags)
    return output


def record(output, *command, options=("-g",), event="cpu-clock:u", **run_options):
    """Record a command with perf, leaving the user's build-id cache alone."""
    probe = [need("perf"), "record", "-N", "-e", event, "-o", str(output), "true"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip(f"the kernel forbids recording {event}")
    output.unlink()
    arguments = ("record", "-q", "-N", "-e", event, "-o", output, *options, "--", *command)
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


def nm(binary, *options):
    """Each defined symbol's link-time address and size, according to binutils."""
    symbols = {}
    for line in run("nm", "-P", "--defined-only", *options, binary).splitlines():
        name, _, address, *size = line.split()
        symbols[name] = int(address, 16), int(size[0], 16) if size else 0
    return symbols


def build_id_of(binary):
    """In hex, according to binutils."""
    return run("readelf", "-n", binary).partition("Build ID: ")[2].split()[0]


def debian_debug_file(binary):
    build_id = build_id_of(need(str(binary)))
    return Path(need(f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"))
