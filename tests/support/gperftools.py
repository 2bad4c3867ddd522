"""Writes gperftools' CPU profile, as its `cpuprofile-fileformat` page describes it."""

import struct

MAP = b"00400000-00500000 r-xp 00000000 00:00 0 /no/app\n"


def cpu_profile(*records, layout="<Q", microseconds=1000, memory_map=MAP):
    """Each record is a count and its addresses."""
    words = [0, 3, 0, microseconds, 0]
    for count, *addresses in (*records, (0, 0)):
        words += [count, len(addresses), *addresses]
    return struct.pack(f"{layout[0]}{len(words)}{layout[1]}", *words) + memory_map
