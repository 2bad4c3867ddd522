"""Seeds for Go's table of functions. Real ones are far too large, so these are made up."""

import struct

TEXT, IMAGE = 0x1000, 0x8000
MAGICS = {16: 0xFFFFFFFA, 18: 0xFFFFFFF0, 20: 0xFFFFFFF1}


def table(version, order="<"):
    """One function of 12 bytes, with two nested inlined calls."""
    call = "4xII4x" if version >= 20 else "12xII"
    tree = struct.pack(order + call * 2, 11, 0, 23, 4)
    values = b"\0" + b"\2\14\0" + b"\26\4\2\4\5\4\0" + b"\0\4\2\4\2\4\0"  # files, lines, calls
    entry, tree_at = ("Q", IMAGE + 72) if version < 18 else ("I", 72)
    first = TEXT if version < 18 else 0
    fields = f"{entry}I8xIIIII{7 if version >= 20 else 3}xB3I"
    record = struct.pack(
        f"{order}{fields}4{entry}", first, 0, 11, 1, 4, 3, 0, 4, 0, 0, 11, 0, 0, 0, tree_at
    )
    functions = struct.pack(f"{order}4{entry}", first, 4 * struct.calcsize(entry), first + 12, 0)
    parts = [tree, b"main.trunk\0main.branch\0main.leaf\0", bytes(4), b"gopher.go\0", values]
    body, offsets = b"", []
    for part in parts:
        body += part + bytes(-len(part) % 8)
        offsets.append(72 + len(body))
    words = [1, 1, *[TEXT] * (version >= 18), *offsets]
    header = struct.pack(f"{order}IHBB{len(words)}Q", MAGICS[version], 0, 1, 8, *words)
    return header.ljust(72, b"\0") + body + functions + record


def seeds(folder):
    return [table(version, order) for version in MAGICS for order in "<>"]
