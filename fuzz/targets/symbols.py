"""Seeds for ELF symbol tables: a byte of flags, the rows, and their names."""

import struct

IS_64_BIT, LISTS_LOCALS = 2, 8
GLOBAL_FUNCTION, WEAK_FUNCTION, LOCAL_LABEL = 0x12, 0x22, 0x00


def seeds(folder):
    symbols = [
        (b"free@@V1", GLOBAL_FUNCTION, 0x1000, 8),
        (b"__free", WEAK_FUNCTION, 0x1000, 8),
        (b"bare", LOCAL_LABEL, 0x1008, 0),
        (b"$x", LOCAL_LABEL, 0x1020, 0),
    ]
    for flags in (LISTS_LOCALS, LISTS_LOCALS | IS_64_BIT):
        rows, names = b"", b""
        for name, info, value, size in symbols:
            name_at = len(symbols) * (24 if flags & IS_64_BIT else 16) + len(names)
            if flags & IS_64_BIT:
                rows += struct.pack("<IBxHQQ", name_at, info, 1, value, size)
            else:
                rows += struct.pack("<IIIBxH", name_at, value, size, info, 1)
            names += name + b"\0"
        yield bytes([flags]) + rows + names
