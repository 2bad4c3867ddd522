"""Perf maps, translation files, kallsyms and jitdumps, for the C scans."""

from tests.support.jitdump import JitDump, eh_frame


def seeds(folder):
    yield b"0x1000 10 first name\r\n1008 20 second\n\n# note\n"
    yield b"2000 10 1004\n"
    yield b"1000 T _text\n1010 t idle\n1020 t $d\n2000 t hook\t[filter]\n"
    yield b"1000-2000 r-xp 00001000 08:01 7 /lib/x y.so (deleted)\n3000-4000 rwxp 0 0:0 0\n"
    for order in "<>":
        dump = JitDump(order=order).lines(0x1000, [(0, 3, "a.js"), (8, 4, None)])
        dump.rules(eh_frame(16, b"\x44\x0e\x10", order))
        dump.load(0x1000, 16, "first", time=5).move(1, 0x1000, 0x2000, 16, time=7)
        yield dump.load(0x2008, 4, "second", time=6).data
