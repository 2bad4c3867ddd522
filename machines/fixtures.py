"""Keeps a guest's small recordings for the tests, with nothing but our own binaries."""

import lzma
import shutil
from bisect import bisect_right
from pathlib import Path

from machines.guests import Guest
from symbolizer import read_profile

FIXTURES = Path(__file__).parents[1] / "tests" / "recordings"
_ALWAYS_KEPT = (" _text\n", " _stext\n", " _etext\n", "[spin]\n")


def keep(guest: Guest) -> None:
    folder = FIXTURES / guest.machine.name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    addresses = set()
    for name in guest.machine.kept:
        recording = shutil.copyfile(guest.output / f"{name}.data", folder / f"{name}.data")
        script = (guest.output / f"{name}.txt").read_bytes()
        (folder / f"{name}.txt.xz").write_bytes(lzma.compress(script))
        sites = read_profile(recording).sites
        addresses.update(sites.address[sites.in_kernel].tolist())
    for binary in (guest.workload, guest.module):
        shutil.copyfile(binary, folder / binary.name)
    lines = (guest.output / "kallsyms").read_text().splitlines(keepends=True)
    (folder / "kallsyms").write_text("".join(_needed(lines, addresses)))


def _needed(lines: list[str], addresses: set[int]) -> list[str]:
    """The symbols that hold each address, or the byte before it."""
    listed = [(int(line.split()[0], 16), line) for line in lines]
    starts = sorted(start for start, line in listed if " $" not in line)
    holders = {starts[bisect_right(starts, at - back) - 1] for at in addresses for back in (0, 1)}
    return [line for start, line in listed if start in holders or line.endswith(_ALWAYS_KEPT)]
