"""Measures false accepts and refusals without build-ids: the tables of docs/trust.md.

python -m benchmarks.measure_trust rebuilds LUA_SOURCES OTHER_VERSION_SOURCES
python -m benchmarks.measure_trust installed
"""

import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

import numpy as np

import symbolizer
from benchmarks.harness import kept
from symbolizer.analysis.summary import site_samples
from tests.support.tools import record, run

LUA_SCRIPTS = (
    "local t={} for i=1,3e5 do t[i]=math.random() end table.sort(t)",
    "for i=1,2e5 do local s=(('%d x %f'):format(i,i)):gsub('%d+','<%0>'):upper() end",
    "for i=1,6e4 do load('local a={1,2,x='..i..'} for k in pairs(a) do end return a')() end",
    "local function f(n) return n<2 and n or f(n-1)+f(n-2) end f(33)",
)
FREQUENCIES = (10, 50, 150, 500, 5000)
TRUSTS = "assumed", "instructions", "call-sites"
ENOUGH_MOVED = 20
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


def candidates(folder, sources, other, frames):
    """Each kind of rebuild, with its binaries. The first is the one to record."""
    base = objects(sources, "-O2", frames)
    added = folder / "added.o"
    source = f"int added(volatile int *x) {{ {'x[1] = x[0] * x[2] + 9;' * 20} return *x; }}"
    run("gcc", "-O2", "-c", "-xc", "-", "-o", added, input=source)
    kinds = {
        "the same build": [base],
        "a function added": [[*base[:at], added, *base[at:]] for at in range(0, len(base), 2)],
        "another -O level": [objects(sources, level, frames) for level in ("-O1", "-Os")],
        "another version": [objects(other, "-O2", frames)],
    }
    return {
        kind: [link(folder / kind / str(n), files) for n, files in enumerate(builds)]
        for kind, builds in kinds.items()
    }


def outcome(profile, binary):
    """The trust in `binary` or None, and each site's name and samples; empty if it has none."""
    resolved = symbolizer.Symbolizer(search=[binary]).symbolize(profile).resolved
    trusts = [m.trust for m in resolved.modules if m.recorded.path.endswith("/lua")]
    names = [resolved.locations[row].function for row in resolved.site_location.tolist()]
    return trusts and (trusts[0], np.array(names, object), site_samples(resolved))


def sampled_offsets(profile, right):
    """The distinct file offsets at which samples found the program."""
    resolved = symbolizer.Symbolizer(search=[right]).symbolize(profile).resolved
    mappings = [resolved.regions[region].mapping for region in resolved.site_region.tolist()]
    sites = zip(
        resolved.profile.sites.address.tolist(), mappings, site_samples(resolved), strict=True
    )
    return sorted(
        {at - m.start + m.offset for at, m, n in sites if n and m.file.path.endswith("/lua")}
    )


def moved(offsets, right, binary):
    """How many offsets lie in code that moved, and whether any would get another name there."""
    ours, theirs = (
        symbolizer.Symbolizer().module(one).lookup(offsets, file_offsets=True)
        for one in (right, binary)
    )
    pairs = list(zip(ours, theirs, strict=True))
    count = sum((a.function, a.start) != (b.function, b.start) for a, b in pairs)
    return count, any(b.function not in (None, a.function) for a, b in pairs)


def rebuilds(folder, sources, other):
    for frames in ("-fno-omit-frame-pointer", "-fomit-frame-pointer"):
        builds = candidates(mkdir(folder / frames), Path(sources), Path(other), frames)
        right, tallies, worst = builds["the same build"][0], defaultdict(Counter), Counter()
        for script, frequency in product(LUA_SCRIPTS, FREQUENCIES):
            ran = Path(shutil.copy(right, folder))
            options = "-g", "-B", "-F", frequency
            profile = symbolizer.read_profile(
                record(folder / "perf.data", ran, "-e", script, options=options)
            )
            ran.unlink()
            if not (known := outcome(profile, right)):
                continue
            (_, truth, samples), offsets = known, sampled_offsets(profile, right)
            for kind, binaries in builds.items():
                for binary in binaries:
                    trust, names, _ = outcome(profile, binary)
                    wrong = (names != truth) & names.astype(bool)
                    tally = [trust, "trials", *[f"wrong {trust}"] * bool(wrong.any())]
                    tallies[kind].update(tally)
                    count, would_be_misnamed = moved(offsets, right, binary)
                    if would_be_misnamed and count >= ENOUGH_MOVED:
                        tallies[
                            f"any that would be misnamed, with {ENOUGH_MOVED} addresses moved"
                        ].update(tally)
                    worst[trust] = max(worst[trust], samples[wrong].sum() / max(samples.sum(), 1))
        print(frames)
        print(f"| candidate | trials | refused | {' | '.join(TRUSTS)} |")
        for kind, n in tallies.items():
            accepted = " | ".join(f"{n[trust]} ({n[f'wrong {trust}']})" for trust in TRUSTS)
            print(f"| {kind} | {n['trials']} | {n[None]} | {accepted} |")
        print({str(trust): f"at worst {share:.1%} misnamed" for trust, share in worst.items()})


def installed(folder):
    """Right files, passed as copies, so that nothing but their content speaks for them."""
    print(f"| call stacks | modules | refused | {' | '.join(TRUSTS)} |")
    for stacks in ("fp", "dwarf"):
        tally = Counter()
        for number, command in enumerate(INSTALLED):
            options = "-B", "--call-graph", stacks, "-F", 10_000 if stacks == "fp" else 1000
            data = record(folder / "perf.data", *command, options=options)
            profile, root = symbolizer.read_profile(data), mkdir(folder / f"{stacks}{number}")
            for module in symbolizer.Symbolizer().symbolize(profile).resolved.modules:
                if module.recorded.kind == "file" and Path(module.recorded.path).is_file():
                    copy = root / module.recorded.path.lstrip("/")
                    shutil.copy(module.recorded.path, mkdir(copy.parent))
            for module in symbolizer.Symbolizer(sysroot=root).symbolize(profile).resolved.modules:
                if module.recorded.kind == "file" and module.tried:
                    tally.update([module.trust, "modules"])
                    print(f"  {module.recorded.path}: {module.tried[0].outcome}", file=sys.stderr)
            shutil.rmtree(root)
        counts = tally["modules"], tally[None], *(tally[trust] for trust in TRUSTS)
        print(f"| {stacks} | {' | '.join(map(str, counts))} |")


def mkdir(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return folder


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"rebuilds": rebuilds, "installed": installed}[sys.argv[1]](Path(scratch), *sys.argv[2:])
