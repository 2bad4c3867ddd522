"""Fuzz the parsers: `python -m fuzz.run [--seconds N] [--jobs N] [TARGET...]`.

`targets/NAME.py` has `seeds(folder)`, which yields inputs made from the tests' fixtures. With a
`targets/NAME.c` beside it, libFuzzer drives that harness under ASan and UBSan. Otherwise atheris
drives the module's `parse(data, folder)`, which may raise only `symbolizer.Error`.
"""

import argparse
import contextlib
import importlib
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.tools import ROOT, run

TARGETS = ROOT / "fuzz" / "targets"
BUILD = ROOT / "build" / "fuzz"
SANITIZERS = ("-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def names():
    return sorted(path.stem for path in TARGETS.glob("[a-z]*.py"))


def has_harness(name):
    return (TARGETS / f"{name}.c").exists()


def target(name):
    return importlib.import_module(f"fuzz.targets.{name}")


def write_seeds(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for number, seed in enumerate(target(name).seeds(Path(scratch))):
            (folder / f"seed-{number}").write_bytes(seed)
    return folder


def fuzz_python(name, options):
    import atheris

    with (
        atheris.instrument_imports(include=["symbolizer"]),
        tempfile.TemporaryDirectory() as scratch,
    ):
        import symbolizer

        parse = target(name).parse

        def one_input(data):
            with contextlib.suppress(symbolizer.Error):
                parse(data, Path(scratch))

        # The first inputs import, and so instrument, most of the package. That is no hang.
        for seed in Path(options[0]).glob("seed-*"):
            one_input(seed.read_bytes())
        atheris.Setup([name, *options], one_input)
        atheris.Fuzz()


def fuzz(name, seconds):
    corpus = write_seeds(name, BUILD / f"{name}-corpus")
    options = [str(corpus), f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=4096"]
    options += [f"-artifact_prefix={BUILD / name}-", "-verbosity=0", "-print_final_stats=1"]
    if has_harness(name):
        sources = [TARGETS / f"{name}.c", *(ROOT / "src").rglob("*.c")]
        run(
            "clang-19",
            *SANITIZERS,
            "-fsanitize=fuzzer",
            "-I",
            ROOT / "src",
            *sources,
            "-o",
            BUILD / name,
        )
        command = [BUILD / name, *options]
    else:
        command = [
            sys.executable,
            "-c",
            f"import fuzz.run as r; r.fuzz_python({name!r}, {options})",
        ]
    log = BUILD / f"{name}.log"
    with log.open("w") as stream:
        passed = subprocess.run(command, cwd=ROOT, stderr=stream).returncode == 0
    runs = re.findall(r"executed_units: (\d+)", log.read_text(errors="replace"))
    print(
        f"{name}: {'no fault' if passed else 'FAULT'} in {sum(map(int, runs)):,} inputs", flush=True
    )
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("targets", nargs="*")
    arguments = parser.parse_args()
    chosen = arguments.targets or names()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        outcomes = list(pool.map(lambda name: fuzz(name, arguments.seconds), chosen))
    failed = [name for name, passed in zip(chosen, outcomes, strict=True) if not passed]
    sys.exit(f"faults in {', '.join(failed)}; the inputs and logs are in {BUILD}" if failed else 0)


if __name__ == "__main__":
    main()
