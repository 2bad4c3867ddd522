"""The C scan of hwpmc logs, binary and text."""

from itertools import product

from tests.support.pmclog import PmcLog


def logs():
    for release, width, order in product((10, 12, 14), (8, 4), "<>"):
        log = PmcLog(release, width, order).allocate(2, "clock.hard").attach(7, "/bin/app")
        log.map_in(-1, 0xC0400000, "kernel").map_in(7, 0x28001000, "/lib/f.so")
        log.process(7, "app").thread(100001, 7, "main").fork(7, 8)
        log.exec(8, "/bin/pie", entry=0x28002000, base=0x28000000, dyn=0x1021000)
        log.sample(8, *range(0x1022400, 0x1022800, 0x90), parts=[(3, [1])] * (release == 14))
        log.sample(7, 0xC0400010, 0x28001400, user=False).map_out(7, 0x28001000, 0x28002000)
        yield log.pc_sample(7, 0x28001400) if release == 10 else log.exit(7)


def seeds(folder):
    for log in logs():
        yield bytes([(log.order == ">") | log.is_old << 1 | (log.width == 4) << 2]) + bytes(log)
        yield b"\x08" + log.text
