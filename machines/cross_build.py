"""The package itself, built for a guest's processor and Python."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from machines.guests import Guest, run

PROJECT = Path(__file__).parents[1]


def install(guest: Guest) -> None:
    """Into `/symbolizer`, with its dependencies and pytest."""
    site, headers = guest.root / "symbolizer", guest.folder / "python"
    python = (guest.root / "usr/bin/python3").readlink().name
    if not site.exists():
        guest.packages.unpack([f"lib{python}-dev"], headers)
        needed = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
        platforms = (f"--platform=manylinux{v}_{guest.machine.name}" for v in ("2014", "_2_28"))
        run(
            *(sys.executable, "-m", "pip", "install", "--only-binary=:all:", "--target", site),
            *(*platforms, f"--python-version={python.removeprefix('python')}", *needed),
            *("hypothesis", "pytest"),
        )
    shutil.rmtree(site / "symbolizer", ignore_errors=True)
    shutil.copytree(PROJECT / "src/symbolizer", site / "symbolizer")
    binding = guest.folder / "_core.c"
    emit = f"import native_build; native_build.builder.emit_c_code({str(binding)!r})"
    run(sys.executable, "-c", emit, cwd=PROJECT)
    run(
        *(guest.machine.tool("gcc"), "-std=gnu11", "-O2", "-shared", "-fPIC", "-pthread"),
        *("-I", PROJECT / "src", "-I", headers / "usr/include" / python),
        *("-I", headers / "usr/include", binding, *(PROJECT / "src").rglob("*.c")),
        *("-o", site / "symbolizer/native/_core.abi3.so"),
    )


def passes_lookup_tests(guest: Guest) -> bool:
    """Under qemu-user."""
    python = f"qemu-{guest.machine.name}", "-L", guest.root, guest.root / "usr/bin/python3"
    options = "-q", "-m", "not toolchain", "-p", "no:cacheprovider"
    environment = os.environ | {"PYTHONPATH": str(guest.root / "symbolizer")}
    command = *python, "-m", "pytest", *options, "tests/native/test_lookup_core.py"
    return subprocess.run(command, cwd=PROJECT, env=environment).returncode == 0
