"""Name a native memray capture: `memray parse FILE | python memray_capture.py ROOT`.

ROOT has the binaries that ran, at their own paths. It prints the bytes that each stack allocated.
"""

import re
import sys
from collections import Counter

import symbolizer

space = symbolizer.Symbolizer(sysroot=sys.argv[1]).address_space()
addresses, callers, times, allocated = [0], [0], [0], Counter()
for time, line in enumerate(sys.stdin):
    if module := re.match(r"SEGMENT_HEADER filename=(/.*) num_segments=\d+ addr=(\S+)", line):
        path, bias = module[1], 0 if module[2] == "(nil)" else int(module[2], 16)
        try:
            space.add_module(path, bias, time=time)
        except symbolizer.FileError as error:
            print(error, file=sys.stderr)
    elif node := re.match(r"NATIVE_FRAME_ID ip=(\S+) index=(\d+)", line):
        addresses.append(int(node[1], 16))  # it already lies within its call
        callers.append(int(node[2]))
        times.append(time)
    elif allocation := re.match(r"ALLOCATION .* size=(\d+) .*alloc native_frame_id=(\d+)", line):
        allocated[int(allocation[2])] += int(allocation[1])

locations, stacks = list(space.lookup(addresses, times=times, lines=True)), Counter()
for node, size in allocated.items():
    names = []
    while node:
        names += [frame.function or "??" for frame in locations[node].frames] or ["??"]
        node = callers[node]
    stacks[";".join(reversed(names))] += size
for stack, size in stacks.most_common():
    print(stack, size)
