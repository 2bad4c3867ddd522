"""Writes jitdump files, from the kernel's jitdump-specification.txt."""

import struct

from tests.support.tools import compile_c, run

ONE_FUNCTION_ID = b"twenty bytes of id.."


def eh_frame(code_size, instructions, order="<"):
    """For x86-64 code that it follows at a multiple of 8 bytes, with rules beyond those at entry."""
    cie = struct.pack(f"{order}II", 20, 0) + b"\1zR\0\1\x78\x10\1\x1b\x0c\7\x08\x90\1\0\0"
    to_code = -(code_size + -code_size % 8 + len(cie) + 8)
    fde = struct.pack(f"{order}IiIB", len(cie) + 4, to_code, code_size, 0) + instructions
    return cie + struct.pack(f"{order}I", len(fde)) + fde


class JitDump:
    def __init__(self, pid=1, *, flags=0, order="<"):
        self.order, self.pid, self.loads = order, pid, 0
        self.data = struct.pack(f"{order}6I2Q", 0x4A695444, 1, 40, 62, 0, pid, 0, flags)

    def add(self, kind, time, body):
        self.data += struct.pack(f"{self.order}IIQ", kind, 16 + len(body), time) + body
        return self

    def load(self, address, size, name, *, time=0, code=None):
        """Loads are indexed from 1. As Julia does, this leaves vma at 0."""
        self.loads += 1
        fields = struct.pack(f"{self.order}II4Q", self.pid, self.pid, 0, address, size, self.loads)
        return self.add(0, time, fields + name.encode() + b"\0" + (code or bytes(size)))

    def rules(self, frames, *, size=None, header_size=20, mapped=True):
        """For the next load. The .eh_frame_hdr that follows them is left empty."""
        size = size or len(frames) + 20
        sizes = struct.pack(f"{self.order}3Q", size, header_size, size * mapped)
        return self.add(4, 0, sizes + frames + bytes(20))

    def move(self, index, old, new, size, *, time=0):
        return self.add(
            1,
            time,
            struct.pack(f"{self.order}II5Q", self.pid, self.pid, new, old, new, size, index),
        )

    def lines(self, address, entries, *, time=0):
        """Each entry is an offset, a line and a file; a file of None repeats the last."""
        body = struct.pack(f"{self.order}QQ", address, len(entries))
        for offset, line, file in entries:
            body += struct.pack(f"{self.order}QII", address + offset, line, 0)
            body += (file.encode() if file else b"\xff") + b"\0"
        return self.add(2, time, body)

    def write(self, path):
        path.write_bytes(self.data)
        return path


def file_of_one_function(path):
    """Like one of `perf inject --jit`. Its function is `only`, and its id `ONE_FUNCTION_ID`."""
    linking = f"-Wl,--build-id=0x{ONE_FUNCTION_ID.hex()},-N"
    flags = "-shared", "-nostdlib", "-fno-asynchronous-unwind-tables", linking
    run("strip", "--keep-symbol=only", compile_c(path, "void only(void) {}", *flags))
    return path
