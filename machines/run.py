"""`make machines`: boots each guest in turn, and fails if a difference has no explanation."""

import re
from collections.abc import Iterator
from pathlib import Path

import click

from machines import cross_build, fixtures
from machines.compare import Comparison, Judge
from machines.guests import MACHINES, Guest, run
from symbolizer import Symbolizer
from symbolizer.objects import open_object

_NAMES = [machine.name for machine in MACHINES]
_MOST_SHOWN = 10


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_NAMES))
@click.option("--folder", type=Path, default="build/machines", help="For packages and recordings.")
@click.option("--no-boot", is_flag=True, help="Compare the recordings of the last run.")
@click.option("--keep", is_flag=True, help="Replace the fixtures in tests/recordings.")
def main(names: tuple[str, ...], folder: Path, no_boot: bool, keep: bool) -> None:
    faults = []
    for machine in (one for one in MACHINES if one.name in (names or _NAMES)):
        guest = Guest(machine, folder.resolve())
        print(f"{machine.name}, Linux {guest.release}", flush=True)
        if not no_boot:
            faults += _record(guest)
        for title, comparison in _comparisons(guest):
            print(f"  {title}: {comparison.frames:,} frames")
            for reason, count in comparison.explained.most_common():
                print(f"    {count:6,}  {reason}")
            faults += [f"{machine.name}, {title}: {one}" for one in comparison.unexplained]
        faults += _misplaced_sections(guest)
        if keep:
            fixtures.keep(guest)
    if faults:
        raise SystemExit("\n".join([*faults[:_MOST_SHOWN], f"{len(faults):,} unexplained"]))


def _record(guest: Guest) -> Iterator[str]:
    guest.build()
    if guest.machine.runs_symbolizer:
        cross_build.install(guest)
        if not cross_build.passes_lookup_tests(guest):
            yield f"{guest.machine.name}: the lookup core's tests failed"
    guest.boot()
    if guest.machine.runs_symbolizer:
        print(" ", (guest.output / "running_kernel.txt").read_text().strip())


def _comparisons(guest: Guest) -> Iterator[tuple[str, Comparison]]:
    kallsyms = guest.output / "kallsyms"
    labels = re.findall(r"^(\S+) [tT] \w+ *$", run("nm", "-P", guest.vmlinux), re.MULTILINE)
    judge = Judge(kallsyms, guest.root, set(labels))
    by_kallsyms = Symbolizer(sysroot=guest.root, kallsyms=kallsyms)
    by_files = Symbolizer(sysroot=guest.root, search=guest.debug)
    ways = [
        (name, *way)
        for name in ("chains", "copies", "system")
        for way in (
            ("kallsyms", by_kallsyms, False),
            ("vmlinux and .ko files", by_files, False),
            ("their DWARF", by_files, True),
        )
    ]
    ways.append(("kcore", "its own folder", Symbolizer(sysroot=guest.root), False))
    for name, source, symbolizer, lines in ways:
        result = symbolizer.symbolize(guest.output / f"{name}.data", lines=lines)
        script = (guest.output / f"{name}.txt").read_text()
        yield f"{name}.data from {source}", judge.compare(result, script)


def _misplaced_sections(guest: Guest) -> Iterator[str]:
    """The code of each loaded module must lie as sysfs says, whether or not it was sampled."""
    listing = (guest.output / "sections").read_text()
    listed = re.findall(r"/sys/module/(\w+)/sections/(\S+):(\w+)", listing)
    addresses = {(module, section): int(address, 16) for module, section, address in listed}
    loaded = {module for module, _ in addresses}
    for path in (guest.root / "lib/modules").rglob("*.ko*"):
        if (module := path.name.partition(".")[0].replace("-", "_")) in loaded:
            file = open_object(path).placed("linux")
            size = file.code_segments[0].memory_size
            code = [s for s in file.sections if s.is_code and s.size and s.address < size]
            if len({addresses[module, s.name] - s.address for s in code}) != 1:
                yield f"{guest.machine.name}: the sections of {module} lie otherwise"
    print(f"  checked the sections of {len(loaded)} modules")


if __name__ == "__main__":
    main()
