"""Name a raw heaptrack capture: `zstd -dc FILE.raw.zst | python heaptrack_capture.py ROOT`.

ROOT has the binaries that ran, at their own paths. It prints the bytes that each stack allocated.
"""

import sys
from collections import Counter

import symbolizer

space = symbolizer.Symbolizer(sysroot=sys.argv[1]).address_space()
addresses, callers, times, allocated = [0], [0], [0], Counter()
for time, line in enumerate(sys.stdin):
    kind, _, rest = line.rstrip("\n").partition(" ")
    if kind in ("x", "m"):  # a path comes after its length
        length, _, rest = rest.partition(" ")
        path, rest = rest[: int(length, 16)], rest[int(length, 16) :]
    if kind == "x":
        program = path
    elif kind == "m" and path != "-":  # a module: its bias, and its segments
        try:
            space.add_module(program if path == "x" else path, int(rest.split()[0], 16), time=time)
        except symbolizer.FileError as error:
            print(error, file=sys.stderr)
    elif kind == "t":  # a node of the tree of stacks, whose address already lies within its call
        address, caller = (int(word, 16) for word in rest.split())
        addresses.append(address)
        callers.append(caller)
        times.append(time)
    elif kind == "+":
        size, node, _ = (int(word, 16) for word in rest.split())
        allocated[node] += size

locations, stacks = list(space.lookup(addresses, times=times, lines=True)), Counter()
for node, size in allocated.items():
    names = []
    while node:
        names += [frame.function or "??" for frame in locations[node].frames] or ["??"]
        node = callers[node]
    stacks[";".join(reversed(names))] += size
for stack, size in stacks.most_common():
    print(stack, size)
