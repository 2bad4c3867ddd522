"""Names the guest's own kernel in a live address space, as modules come and go."""

import subprocess
from collections import defaultdict
from pathlib import Path

import symbolizer


def functions_of(module: str) -> dict[int, set[str]]:
    names = defaultdict(set)
    for line in Path("/proc/kallsyms").read_text().splitlines():
        if line.endswith(f"[{module}]") and " t " in line.lower() and "$" not in line:
            names[int(line.split()[0], 16)].add(line.split()[2])
    assert names, module
    return names


def check_named(functions: dict[int, set[str]]) -> None:
    for found, names in zip(space.lookup(list(functions)), functions.values(), strict=True):
        assert found.function in names and found.trust == "build-id", (found, names)


space = symbolizer.Symbolizer(strict=True).address_space()
space.add_proc_maps("/proc/self/maps")
check_named(first := functions_of("spin"))
subprocess.run(["modprobe", "--remove", "spin"], check=True)
assert not any(space.lookup(list(first)).functions)
subprocess.run(["modprobe", "dummy"], check=True)
check_named(second := functions_of("dummy"))
assert not set(space.lookup(list(first)).functions) & set().union(*first.values())
place = "the same page" if min(first) >> 12 == min(second) >> 12 else "another page"
print(f"a live space followed the unloading of one module, and the loading of another at {place}")
