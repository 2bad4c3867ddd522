"""Seeds for a GSYM function: four files, some strings, and at byte 64 its record."""

import struct


def function(order):
    files = struct.pack(f"{order}8I", 0, 0, 32, 36, 32, 40, 0, 40)
    strings = b"src\0a.c\0b.h\0inner\0".ljust(32, b"\0")
    lines = b"\x7c\x0a\x05" + b"\x08\x45\x01\x02\x03\x70\x02\x20\x80" + b"\0"
    name = struct.pack(f"{order}I", 44)
    inner = b"\x01\x02\x04\0" + name + b"\x02\x09"
    calls = b"\x01\0\x60\x01" + name + b"\0\0"
    calls += b"\x02\x04\x10\x20\x08\x01" + name + b"\x01\x07" + inner + b"\0\0"
    record = struct.pack(f"{order}II", 0x60, 44)
    for kind, content in (1, lines), (9, b"unknown"), (2, calls), (0, b""):
        record += struct.pack(f"{order}II", kind, len(content)) + content
    return files + strings + record


def seeds(folder):
    return [function("<"), b"\xff" + function(">")[1:]]
