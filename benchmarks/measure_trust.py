"""Measures false accepts and refusals without build-ids: the tables of docs/trust.md.

It fails if a right file is refused, or rebuilds give more wrong names than the target allows.

python -m benchmarks.measure_trust rebuilds LUA_SOURCES OTHER_VERSION_SOURCES
python -m benchmarks.measure_trust installed
"""

import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.harness import kept
from symbolizer import Symbolizer, read_profile
from symbolizer.analysis.summary import site_samples
from tests.support.tools import record, run

LUA_SCRIPTS = (
    "local t={} for i=1,3e5 do t[i]=math.random() end table.sort(t)",
    "for i=1,2e5 do local s=(('%d x %f'):format(i,i)):gsub('%d+','<%0>'):upper() end",
    "for i=1,6e4 do load('local a={1,2,x='..i..'} for k in pairs(a) do end return a')() end",
    "local function f(n) return n<2 and n or f(n-1)+f(n-2) end f(33)",
)
FREQUENCIES = (10, 50, 150, 500, 5000)
STACKS = {"no stacks": "-fomit-frame-pointer", "-g": "-fno-omit-frame-pointer"}
SAME_BUILD = "the same build"
VERDICTS = "wrong-build", "unverified", "instructions", "call-sites"
MOST_MISNAMING_REBUILDS, MOST_MISNAMED_SAMPLES = 1 / 200, 0.01
SOURCE = Path(__file__).parents[1] / "src"
INSTALLED = (
    ("sort", "-R", "/var/lib/dpkg/status", "/usr/include/stdio.h"),
    ("perl", "-e", "my %h; $h{$_ x 3}=sprintf '%x',$_ for 1..4e5; sort keys %h"),
    ("/usr/bin/python3", "-c", "import json,re\nfor i in range(3000): re.compile(f'a{i}+(b|c)')"),
    ("bash", "-c", "for ((i=0;i<9000;i++)); do x=${PATH//a/$i}; [[ $x =~ b.*c ]]; done"),
    ("gcc", "-O2", "-S", "-o", "/dev/null", "-I", SOURCE, SOURCE / "_lookup.c"),
    ("clang-19", "-O2", "-S", "-o", "/dev/null", "-I", SOURCE, SOURCE / "_lookup.c"),
    ("node", "-e", "for(let i=0;i<2e5;i++) JSON.parse(JSON.stringify({i,s:'x'+i}))"),
    ("javac", "--help"),
    ("gofmt", "-l", "/usr/lib/go/src/net/"),
    ("/usr/bin/python3", "-c", "a=[i*3 for i in range(1500000,2400000)]; {i:str(i) for i in a}"),
    ("xz", "-c", "/usr/bin/bash"),
    ("openssl", "speed", "-seconds", "1", "-bytes", "256", "sha512", "aes-128-cbc", "ecdsap256"),
)


def objects(sources, *flags, compiler="gcc"):
    def make(folder):
        folder.mkdir(exist_ok=True)
        files = [f for f in sorted(sources.glob("l*.c")) if f.stem not in ("luac", "ltests")]
        run(compiler, "-c", *flags, *files, cwd=folder)

    name = "-".join(["lua", *sources.parts[-3:], compiler, *flags])
    return sorted(kept(name, make).glob("*.o"))


def link(folder, files):
    folder.mkdir(parents=True)
    run("gcc", "-o", folder / "lua", *files, "-lm")
    return folder / "lua"


def make_trial(folder, sources, other, stacks):
    """Rebuilds, each in a folder of its own, and recordings of a program that is then gone."""
    frames = STACKS[stacks]
    base, added = objects(sources, "-O2", frames), mkdir(folder) / "added.o"
    source = f"int added(volatile int *x) {{ {'x[1] = x[0] * x[2] + 9;' * 20} return *x; }}"
    run("gcc", "-O2", "-c", "-xc", "-", "-o", added, input=source)
    kinds = {
        SAME_BUILD: [base],
        "a function added": [[*base[:at], added, *base[at:]] for at in range(0, len(base), 2)],
        "another -O level": [objects(sources, level, frames) for level in ("-O1", "-Os")],
        "another version": [objects(other, "-O2", frames)],
    }
    for kind, builds in kinds.items():
        for number, files in enumerate(builds):
            link(folder / kind / str(number), files)
    ran = Path(shutil.copy(folder / SAME_BUILD / "0/lua", folder))
    for (number, script), frequency in product(enumerate(LUA_SCRIPTS), FREQUENCIES):
        options = ["-B", "-F", frequency]
        if stacks == "-g":
            options.append("-g")
        record(folder / f"{number}-{frequency}.data", ran, "-e", script, options=options)
    ran.unlink()


def outcome(profile, searcher):
    """The trust in the program or else its status, and each site's name and samples."""
    resolved = searcher.symbolize(profile).resolved
    module = next((m for m in resolved.modules if m.recorded.path.endswith("/lua")), None)
    names = [resolved.locations[row].function for row in resolved.site_location.tolist()]
    verdict = module and (module.trust or module.unnamed)
    return verdict, np.array(names, object), site_samples(resolved)


def rebuilds(_scratch, sources, other):
    """Each candidate lies in a searched folder, so only its name and its code speak for it."""
    print(f"| recording | candidate | trials | {' | '.join(VERDICTS)} | misnaming |")
    trials = misnaming = refused_right = worst = 0
    for stacks in STACKS:
        make = partial(make_trial, sources=Path(sources), other=Path(other), stacks=stacks)
        folder, tallies = kept(f"lua-trial {stacks}", make), defaultdict(Counter)
        searchers = {one: Symbolizer(search=one.parent) for one in sorted(folder.glob("*/*/lua"))}
        knowing = Symbolizer(maps={"lua": folder / SAME_BUILD / "0/lua"})
        for profile in map(read_profile, sorted(folder.glob("*.data"))):
            is_sampled, truth, samples = outcome(profile, knowing)
            if not is_sampled:
                continue
            for binary, searcher in searchers.items():
                verdict, names, _ = outcome(profile, searcher)
                is_wrong = (names != truth) & names.astype(bool)
                tally = tallies[binary.parts[-3]]
                tally.update({verdict: 1, "trials": 1, "misnaming": int(is_wrong.any())})
                worst = max(worst, samples[is_wrong].sum() / samples.sum())
                if binary.parts[-3] == SAME_BUILD and verdict == "unverified":
                    print(f"  unproven by {samples.sum()} samples", file=sys.stderr)
        for kind, tally in tallies.items():
            counts = [tally[column] for column in ("trials", *VERDICTS, "misnaming")]
            print(f"| {stacks} | {kind} | {' | '.join(map(str, counts))} |")
        refused_right += tallies.pop(SAME_BUILD)["wrong-build"]
        trials += sum(tally["trials"] for tally in tallies.values())
        misnaming += sum(tally["misnaming"] for tally in tallies.values())
    print(f"{misnaming} of {trials} rebuilds gave a wrong name, at worst to {worst:.2%} of samples")
    is_reached = misnaming <= MOST_MISNAMING_REBUILDS * trials and worst <= MOST_MISNAMED_SAMPLES
    return is_reached and not refused_right


def installed(scratch):
    """Copies of the right files lie in a searched folder, and this machine's own are hidden."""
    print(f"| call stacks | modules | {' | '.join(VERDICTS)} |")
    refused = 0
    for stacks, frequency in ("fp", 10_000), ("dwarf", 1000):
        tally = Counter()
        for command in INSTALLED:
            options = "-B", "--call-graph", stacks, "-F", frequency
            profile = read_profile(record(scratch / "perf.data", *command, options=options))
            copies, empty = mkdir(scratch / "copies"), mkdir(scratch / "empty")
            for module in Symbolizer().symbolize(profile).resolved.modules:
                if module.recorded.kind == "file" and Path(module.recorded.path).is_file():
                    shutil.copy(module.recorded.path, copies)
            for module in Symbolizer(copies, sysroot=empty).symbolize(profile).resolved.modules:
                if module.recorded.kind == "file" and module.tried:
                    tally.update([module.trust or module.unnamed, "modules"])
                    print(f"  {module.recorded.path}: {module.tried[0].outcome}", file=sys.stderr)
            shutil.rmtree(copies)
        counts = [tally[column] for column in ("modules", *VERDICTS)]
        print(f"| {stacks} | {' | '.join(map(str, counts))} |")
        refused += tally["wrong-build"]
    return not refused


def mkdir(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return folder


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure = {"rebuilds": rebuilds, "installed": installed}[sys.argv[1]]
        sys.exit(0 if measure(Path(scratch), *sys.argv[2:]) else "the target was missed")
