"""DynamoRIO's trace dumps and `-prof_pcs` samples, and QEMU's names, for the C scans."""

from tests.support.code_caches import TRACES, pc_samples, trace


def seeds(folder):
    yield b"guest-0x4005d0"
    for blocks, body in TRACES.values():
        yield trace(0x1000, blocks, [code for code, _ in body])[0].encode()
    yield pc_samples((0x1008, "trace", 0x401170, 8), (0x2008, "fragment", 0x401100, 1)).encode()
