"""The C scan of bpftrace's and bcc's counted stacks."""

BPFTRACE = b"""Attaching 2 probes...
@[app,
0123456789abcdef0123456789abcdef01234567 0x1139
0123456789abcdef0123456789abcdef00000000 0x1170
7f0012345678
,
    do_syscall_64+346
    entry_SYSCALL_64_after_hwframe+118
, 7]: 12
@p[
\t55bc9d5f5177 f(int, char)+30 (/bin/app)
\t55bc9d5f5177 0x55bc9d5f5177 ([unknown])
    [inlined] step@a.c:3
    main+9@/src/a.c:12
]: 1
@n[app]: 34
@h[
    hot+30
]:
[1]    1 |@@@@|
"""
BCC = b"""Tracing off-CPU time (us) of all threads by user + kernel stack
    schedule
    --
    0x00007f0012345678 read+0x12 (/lib/libc.so.6+0x1234)
    [unknown]
    -                a b (25036)
        4

  ffffffff81000010 submit_bio+0x1
    app [7]
    5
"""


def seeds(folder):
    yield from (BPFTRACE, BCC, BCC.replace(b"\n", b"\r\n") + b"    cut")
