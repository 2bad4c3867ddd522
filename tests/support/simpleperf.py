"""Writes what simpleperf adds to perf.data, and names a recording's frames as simpleperf does.

Both follow simpleperf's source: record_file_format.h, record.cpp, thread_tree.cpp and dso.cpp.
"""

import struct
from collections import defaultdict

from tests.support.perf_data import CONTEXT_KERNEL, CONTEXT_USER, KERNEL, USER, PerfData, padded

KERNEL_FILE, MODULE_FILE, ELF_FILE, DEX_FILE, SYMBOL_MAP = range(5)
FILE, META_INFO, FILE2, INIT_MAP = 128, 129, 132, 134
KERNEL_SYMBOL, SPLIT, SPLIT_END, EVENT_ID, CALLCHAIN = 32769, 32772, 32773, 32774, 32775
PROT_JIT, MISC_DATA = 0x4000, 1 << 13
K, MODULE = 0xFFFF_FF80_0808_0000, 0xFFFF_FF80_0100_0000


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """A protocol buffer of these field numbers and values."""
    return b"".join(
        varint(n << 3) + varint(v)
        if isinstance(v, int)
        else varint(n << 3 | 2) + varint(len(v)) + v
        for n, v in fields
    )


class SimpleperfData(PerfData):
    def __init__(self, feature=FILE, machine="aarch64"):
        super().__init__()
        self.feature = feature
        self.text_feature(6, machine).meta(simpleperf_version="1")

    def meta(self, **info):
        text = "".join(f"{key}\0{value}\0" for key, value in info.items())
        self.features[META_INFO] = self.features.get(META_INFO, b"") + text.encode()
        return self

    def symbols(self, path, kind, symbols, *, lowest=0, offset=0):
        """Each symbol is an address, a size and a name."""
        if self.feature == FILE:
            entry = f"{path}\0".encode() + self.pack("IQI", kind, lowest, len(symbols))
            entry += b"".join(self.pack("QI", *s[:2]) + f"{s[2]}\0".encode() for s in symbols)
            entry += self.pack("IQ", 1, 0) if kind == DEX_FILE else b""
            has_offset = kind in (ELF_FILE, MODULE_FILE) and offset is not None
            entry += self.pack("Q", offset) if has_offset else b""
        else:
            own = {ELF_FILE: 6, MODULE_FILE: 7, DEX_FILE: 5}.get(kind)
            entry = message(
                *[(1, str(path).encode()), (2, kind), (3, lowest)],
                *[
                    (4, message((1, at), (2, size), (3, name.encode())))
                    for at, size, name in symbols
                ],
                *([(own, message((1, offset)))] if own else []),
            )
        entries = self.features.get(self.feature, b"")
        self.features[self.feature] = entries + self.pack("I", len(entry)) + entry
        return self

    def map(self, pid, start, size, path, offset=0, *, prot=5, misc=0):
        body = self.pack("iiQQQ24xII", pid, pid, start, size, offset, prot, 2) + padded(path)
        return self.add_with_id(10, body, USER | misc, pid)

    def kallsyms(self, text):
        body = self.pack("I", len(text)) + text + bytes(-len(text) % 8)
        size = 8 + len(body)
        record = self.pack("IHH", KERNEL_SYMBOL, size >> 16, size & 0xFFFF) + body
        if size <= 0xFFFF:
            return self.add(KERNEL_SYMBOL, body)
        for at in range(0, size, 0xFFFF - 8):
            self.add(SPLIT, record[at : at + 0xFFFF - 8])
        return self.add(SPLIT_END, b"")

    def chain(self, pid, time, *addresses):
        numbers = 0, time, len(addresses), *addresses, *[0] * len(addresses)
        return self.add(CALLCHAIN, self.pack(f"ii{len(numbers)}Q", pid, pid, *numbers))


def every_kind(feature=FILE):
    """One sample, with a frame in each kind of file that simpleperf has symbols for."""
    data = SimpleperfData(feature)
    data.mmap(-1, K, 0x1000, "[kernel.kallsyms]").mmap(-1, MODULE, 0x1000, "/lib/wlan.ko")
    data.map(7, 0x5000, 0x1000, "/system/libc.so", 0x3000)
    data.map(7, 0x7000, 0x1000, "/data/base.vdex", 0x2000, prot=1, misc=MISC_DATA)
    data.map(7, 0x9000, 0x40, "jit_cache:0-99", 0x200, prot=PROT_JIT)
    chain = [CONTEXT_KERNEL, K + 4, MODULE + 0x104, MODULE + 0x804, CONTEXT_USER]
    data.sample(7, K + 4, mode=KERNEL, chain=[*chain, 0x5010, 0x5020, 0x7010, 0x9000, 0xB008])
    in_kernel = [(MODULE + 0x800, 8, "wlan_init [wlan]"), (K, 8, "schedule")]
    data.symbols("[kernel.kallsyms]", KERNEL_FILE, in_kernel)
    data.symbols("/lib/wlan.ko", MODULE_FILE, [(0x40, 8, "send")], lowest=0x40, offset=0x100)
    data.symbols("/system/libc.so", ELF_FILE, [(0x4010, 16, "read")], lowest=0x2000, offset=0x1000)
    data.symbols("/data/base.vdex", DEX_FILE, [(0x2010, 2, "App.interpreted")])
    data.symbols("jit_cache:0-99", ELF_FILE, [(0x9000, 0x40, "App.compiled")], lowest=0x9000)
    return data.symbols("perf-7.map", SYMBOL_MAP, [(0xB000, 16, "script")])


def _symbol_tables(data):
    """By path: the type, the lowest address, its offset, and the symbols. Version 1 only."""
    start, size = struct.unpack_from("<QQ", data, 40)
    present = [bit for bit in range(256) if int.from_bytes(data[72:104], "little") >> bit & 1]
    if FILE not in present:
        return {}
    at, length = struct.unpack_from("<QQ", data, start + size + 16 * present.index(FILE))
    rest, tables = data[at : at + length], {}
    while rest:
        size = int.from_bytes(rest[:4], "little")
        (path, _, entry), rest = rest[4 : 4 + size].partition(b"\0"), rest[4 + size :]
        (kind, lowest, count), entry, symbols = struct.unpack_from("<IQI", entry), entry[16:], []
        for _ in range(count):
            span = struct.unpack_from("<QI", entry)
            name, _, entry = entry[12:].partition(b"\0")
            symbols.append((*span, name.decode()))
        offset = int.from_bytes(entry, "little") if kind == ELF_FILE and entry else None
        tables[path] = kind, lowest, offset, symbols
    return tables


def _name(address, mappings, tables):
    for start, size, offset, prot, path in reversed(mappings):
        if start <= address < start + size:
            kind, lowest, lowest_offset, symbols = tables.get(path, (None, 0, 0, []))
            if kind == DEX_FILE:
                address += offset - start
            elif kind == ELF_FILE and prot != PROT_JIT:
                address += lowest - start + (0 if lowest_offset is None else offset - lowest_offset)
            before = [symbol for symbol in symbols if symbol[0] <= address]
            return before[-1][2] if before and address < sum(before[-1][:2]) else None
    return None


def names_in_simpleperf(path):
    """For each sample of a recording whose events have the same fields, the raw name of each frame."""
    data = path.read_bytes()
    attrs_at, _, at, size = struct.unpack_from("<4Q", data, 24)
    (fields,) = struct.unpack_from("<Q", data, attrs_at + 24)
    tables, end, stacks = _symbol_tables(data), at + size, []
    kernel, mappings = [(0, 1 << 64, 0, 0, b"[kernel.kallsyms]")], defaultdict(list)
    while at < end:
        kind, misc, size = struct.unpack_from("<IHH", data, at)
        body, at = data[at + 8 : at + size], at + size
        if kind in (1, 10) and misc & 7 == USER:
            pid, *place = struct.unpack_from("<i4x3Q", body)
            prot, name = (0, body[32:]) if kind == 1 else (body[57] << 8, body[64:])
            mappings[pid].append((*place, prot, name.partition(b"\0")[0]))
        elif kind == 7 and (pids := struct.unpack_from("<ii", body))[0] != pids[1]:
            mappings[pids[0]] = mappings[pids[1]].copy()
        elif kind == 9:
            (ip, pid), words = struct.unpack_from("<Qi", body), memoryview(body).cast("Q")
            chain_at = (fields & 0x3CF).bit_count()
            chain = words[chain_at + 1 :][: words[chain_at]] if fields & 32 else []
            own = mappings[pid] if misc & 7 == USER else kernel
            frames = [(ip, own)]
            for address in chain:
                if address in (CONTEXT_KERNEL, CONTEXT_USER):
                    own = mappings[pid] if address == CONTEXT_USER else kernel
                else:
                    frames.append((address, own))
            if len(frames) > 1 and frames[1][0] == ip:
                del frames[1]
            stacks.append([_name(*frame, tables) for frame in frames])
    return stacks
