"""The C scan of gperftools' and jemalloc's profiles."""

from tests.support.gperftools import cpu_profile

MAP = b"""build=/bin
00202000-00204000 r-xp 00001000 fe:00 15 $build/app
7f0000002000-7f0000004000 r-xp 00001000 00:00 0 /lib/libtcmalloc.so.4
7f0000005000-7f0000006000: /lib/libc.so.6
"""
STACK = b"@ 0x7f0000002400 0x202400 (nil) 0x202500\n"
TEXTS = (
    b"%warn\nheap profile: 1: 2 [3: 4] @ heap_v2/512\n" + (b" 1: 20 [ 3: 400] " + STACK) * 4,
    b"heap_v2/512\n t*: 1: 8 [0: 0]\n" + (STACK + b" t*: 1: 8 [0: 0]\n t0: 1: 8 [0: 0]\n") * 3,
    b"--- contention:\ncycles/second = 100\nsampling period = 2\n" + (b"800 2 " + STACK) * 4,
)
RECORDS = (3, 0x202400, 0x5001, 0x202500), (1, 0x202410, 0x202410, 0x5001)


def seeds(folder):
    yield from (text + b"MAPPED_LIBRARIES:\n" + MAP for text in TEXTS)
    for layout, word_size in (("<Q", 8), (">I", 4)):
        whole = cpu_profile(*RECORDS, layout=layout, memory_map=MAP + b"5000-6000: [vdso]\n")
        yield from (whole, whole[5 * word_size :])
