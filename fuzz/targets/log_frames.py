"""The C scan for the frames in a log."""

LOG = b"""    #0 0x202400  (/bin/app+0x202400)
    #1 0x7f01 in f_1 (/lib/f.so+0x2400) (BuildId: 0123456789abcdef)
    #2 <null> <null> (f.so+0x2500)
SUMMARY: AddressSanitizer: SEGV (/bin/app+0x202400) (BuildId: 01ab)
host app[7]: /lib/f.so(+0x2400) [0x7f0000002400] /bin/app[0x202400] ./my app() [0x1]
/lib/f.so(f_1+0x10)[0x7f0000002410]
0123456789abcdef000000000000000000000000 0x1400
7f0000002400
0123456789abcdef0123456789abcdef01234567 0x1500
Process 7 (app) of user 0 dumped core.
Module f.so from deb f-1.amd64, build-id=0123456789abcdef
#0  0x00007f0000002400 n/a (f.so + 0x2400)
#1  0x0000000000202400 main (/bin/app + 0x2400)
"""


def seeds(folder):
    yield from (LOG, *LOG.splitlines())
