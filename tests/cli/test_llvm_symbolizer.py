"""In the place of llvm-symbolizer and addr2line: beside the real one, and for its real callers."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.oracles import instruction_addresses
from tests.support.pprof import Pprof
from tests.support.tools import build_id_of, cli, compile_c, nm, run

SOURCE = """#include <stdlib.h>
int table[10];
static inline __attribute__((always_inline)) int peek(int *p) { return *p + table[2]; }
__attribute__((noinline)) int use(int *p) { for (int i = 0; i < table[0]; i++) *p += rand();
  return peek(p); }
int main(void) { int *volatile p = (int *)malloc(4); free(p); return use(p) + 1; }
"""
PPROF_MAIN = """package main
import ("log"; "github.com/google/pprof/driver")
func main() { if err := driver.PProf(&driver.Options{}); err != nil { log.Fatal(err) } }
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("a folder") / "app", SOURCE, "-g", compiler="g++")


def link_as(name, folder):
    """What a link to the installed command is."""
    script = folder / "symbolizer"
    script.write_text(f"#!{sys.executable}\nfrom symbolizer.cli import main\nmain()\n")
    script.chmod(0o755)
    (folder / name).symlink_to(script)
    return folder / name


def requests_for(app):
    listed = nm(app)
    ranges = [range(start, start + size) for start, size in (listed["_Z3usePi"], listed["main"])]
    code = [one for one in instruction_addresses(app) if any(one in own for own in ranges)]
    lines = [f'CODE "{app}" {address:#x}' for address in code]
    lines += [f"'{app}' {code[0]}", f'FILE:"{app}" 0x1', f'DATA "{app}" {listed["table"][0] + 5}']
    lines += [f'DATA "{app}" 0x3', "absent 0x10", "DATA absent 0x10", "nonsense", ""]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    "options",
    [
        "--demangle --inlines --default-arch=x86_64",
        "--inlining -demangle=false",
        "--no-inlines -a --basenames",
        "--output-style=GNU -apC",
        "--output-style=GNU --inlining=false --functions",
        "--functions=none",
    ],
)
def test_text_is_llvm_symbolizers(app, options):
    requests = requests_for(app)
    theirs = run("llvm-symbolizer-19", *options.split(), input=requests)
    # Where a variable was declared is not read.
    theirs = re.sub(r"(?m)^(\d+ 40\n).*", r"\1??:?", theirs)
    assert cli("llvm-symbolizer", *options.split(), input=requests).stdout == theirs
    assert "app.c:3" in theirs


def test_json_is_llvm_symbolizers(app):
    def comparable(text):
        answers = [json.loads(line) for line in text.splitlines()]
        for frames in (answer.get("Symbol", []) for answer in answers):
            for frame in frames:
                frame["StartFileName"] = ""
            for frame in frames[:-1]:
                frame["StartAddress"] = ""
        return answers

    requests, style = requests_for(app), "--output-style=JSON"
    theirs = comparable(run("llvm-symbolizer-19", style, input=requests))
    assert comparable(cli("llvm-symbolizer", style, input=requests).stdout) == theirs
    arguments = style, "-p", f"--obj={app}", "--adjust-vma=0x100", "0x101", "DATA 0x102"
    assert cli("llvm-symbolizer", *arguments).stdout == run("llvm-symbolizer-19", *arguments)


def test_a_build_id_is_sought_where_the_environment_says(app):
    request = f"BUILDID:{build_id_of(app)} {nm(app)['main'][0]:#x}\nBUILDID:xyz 0\n"
    options = {"LLVM_SYMBOLIZER_OPTS": f"--debug-file-directory='{app.parent}'"}
    answers = cli("llvm-symbolizer", input=request, env=os.environ | options).stdout
    assert re.fullmatch(r"main\n.*app.c:6:\d+\n\n\?\?\n\?\?:0:0\n\n", answers)


@pytest.mark.parametrize("name", ["llvm-symbolizer", "addr2line"])
def test_address_sanitizer_is_served(tmp_path, name):
    app = compile_c(tmp_path / "app", SOURCE, "-g", "-fsanitize=address", compiler="clang-19")
    environment = {"ASAN_SYMBOLIZER_PATH": str(link_as(name, tmp_path)), "LD_PRELOAD": ""}
    done = subprocess.run(app, capture_output=True, text=True, env=os.environ | environment)
    column = ":72" if name == "llvm-symbolizer" else ""
    frames = rf"#0 \w+ in peek \S+app.c:3{column}\n +#1 \w+ in use \S+:5\S*\n +#2 \w+ in main "
    assert re.search(frames, done.stderr), done.stderr
    assert "symbolizer:" not in done.stderr


@pytest.fixture(scope="module")
def pprof(tmp_path_factory):
    """pprof's own main program. `go tool pprof` reads binaries itself, and runs no symbolizer."""
    folder = tmp_path_factory.mktemp("pprof")
    vendored = Path(run("go", "env", "GOROOT").strip(), "src", "cmd", "vendor")
    for owner in "google", "ianlancetaylor":
        shutil.copytree(vendored / "github.com" / owner, folder / "src" / "github.com" / owner)
    (folder / "main.go").write_text(PPROF_MAIN)
    settings = {"GO111MODULE": "off", "GOPATH": str(folder)}
    run(
        "go",
        "build",
        "-ldflags=-s -w",
        "-o",
        "pprof",
        "main.go",
        cwd=folder,
        env=os.environ | settings,
    )
    return folder / "pprof"


def test_pprof_is_served(pprof, tmp_path):
    """The binary is stripped, and only we can read the file that has its lines."""
    app = compile_c(tmp_path / "app", SOURCE, "-g", "-no-pie")
    (start, size), profile = nm(app)["use"], Pprof().mapping(1, 0x401000, 0x402000, 0x1000, app)
    for number, address in enumerate(range(start, start + size), 1):
        profile.location(number, 1, address).sample([number], [1, 1])
    arguments = "-symbolize=local", "-top", "-lines", profile.write(tmp_path / "profile")
    expected = run(pprof, *arguments, env=os.environ | {"PPROF_TOOLS": "/usr/lib/llvm-19/bin"})
    cli("symbols", app, "-o", tmp_path / "app.gsym")
    run("strip", app)
    settings = {
        "PPROF_TOOLS": f"llvm-symbolizer:{link_as('llvm-symbolizer', tmp_path).parent}",
        "LLVM_SYMBOLIZER_OPTS": f"--search={tmp_path / 'app.gsym'}",
    }
    assert run(pprof, *arguments, env=os.environ | settings) == expected
    assert re.search(r"peek \S+app.c:3 \(inline\)", expected)
