"""The C scan of `perf script` text."""

CHAINS = b"""# hostname : a
# captured on : Wed Aug 15 16:01:24 2018
a 0 0.000000: PERF_RECORD_MMAP -1/0: [0xffffffff81000000(0x100) @ 0xff]: x [kernel.kallsyms]_text
a 0 0.000000: PERF_RECORD_MMAP -1/0: [0xffffffffc0000000(0x100) @ 0]: x [ext4]
a 7 1.000000: PERF_RECORD_COMM exec: a b:7/7
a 7 1.000000: PERF_RECORD_MMAP2 7/7: [0x7f0000002000(0x2000) @ 0x1000 <01ab>]: r-xp /lib/id.so
a 7 1.000000: PERF_RECORD_MMAP2 7/7: [0x7f0000012000(0x2000) @ 0x1000 fe:00 1 2]: r-xp /lib/f.so
a 7 1.000000: PERF_RECORD_FORK(7:8):(7:7)
a 7 1.000000: PERF_RECORD_LOST lost 3
a b 7/8 [001] U 2020-08-05 18:43:21.123456 1.000001:          5 cycles:u:
\tffffffffc0000010 [unknown] ([ext4])
\tffffffff81000010 read+0x1 ([kernel.kallsyms])
\t            1152 inner+0xc
  a.c:6 (inlined)
\t            1152 f_0+0xc (/lib/f.so)
  f.so[1152]
\t            11ac [unknown] (/lib/f.so)
\t    7f0000001010 JS:*f (/x.js:1) (/tmp/perf-7.map)
\t            11ac [unknown] (/bin/app+0x11ac)

a 7 1.000002: 1 cs:
\t       500000003 (cookie) ([unknown])

a 7 1.000003: PERF_RECORD_SWITCH OUT
a 7 1.000004: PERF_RECORD_SWITCH_CPU_WIDE IN prev pid/tid: 0/0
a 7 1.000005: DEFERRED CALLCHAIN [cookie: 500000003]
\t            1152 f_0+0xc (/lib/f.so)

"""
FLAT = b"""              dd     7    3333333 c:      7f0000012400 f_1 (/lib/f.so) ilen: 1 insn: c3
              dd     7 c:      7f0000012500 [unknown] (/lib/f.so) => 55b6df6fe800 (/a)
              dd     7 cycles:            202400 [unknown] (/bin/app)
|6 source"""


def seeds(folder):
    yield from (CHAINS, FLAT, CHAINS.replace(b"\t", b""), b"\n\t            1152\n\n")
