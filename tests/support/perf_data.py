"""Writes small perf.data files, from the layouts in <linux/perf_event.h>."""

import copy
import struct

from elftools.elf.elffile import ELFFile

from symbolizer import compression

KERNEL, USER = 1, 2
CONTEXT_KERNEL, CONTEXT_USER, CONTEXT_USER_DEFERRED = (2**64 - n for n in (128, 512, 640))
IP, TID, TIME, CALLCHAIN, PERIOD = 1, 2, 4, 32, 256
REGS_USER, STACK_USER = 1 << 12, 1 << 13
PRECISE = 1 << 14


def padded(text):
    data = text if isinstance(text, bytes) else str(text).encode()
    return data + bytes(8 - len(data) % 8)


class PerfData:
    """One cpu-clock event. Unless `time=` is given, each record comes 1000 ns after the last."""

    def __init__(self, order="<", sample_type=IP | TID | TIME | PERIOD | CALLCHAIN):
        self.order, self.sample_type = order, sample_type
        self.read_format = self.branch_sample_type = 0
        self.attr_tail = b""
        """The attr's bytes from offset 80: the masks of registers, and the stack size."""
        self.records, self.features, self.now = [], {}, 0

    def pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def tick(self, time=None):
        self.now = self.now + 1000 if time is None else time
        return self.now

    def add(self, kind, body, misc=0):
        self.records.append(self.pack("IHH", kind, misc, 8 + len(body)) + body)
        return self

    def add_with_id(self, kind, body, misc, pid, time=None):
        return self.add(kind, body + self.pack("iiQ", pid, pid, self.tick(time)), misc)

    def comm(self, pid, name, *, tid=None, exec=False, time=None):
        body = self.pack("ii", pid, tid or pid) + padded(name)
        return self.add_with_id(3, body, exec << 13, pid, time)

    def fork(self, pid, parent, *, tid=None, misc=0, time=None):
        body = self.pack("4iQ", pid, parent, tid or pid, parent, self.tick(time))
        return self.add_with_id(7, body, misc, pid, self.now)

    def mmap(self, pid, start, size, path, offset=0, *, build_id=None, inode=0, time=None):
        misc = (KERNEL if pid == -1 else USER) | bool(build_id) << 14
        identity = self.pack("IIQQ", 0, 0, inode, 0)
        if build_id:
            identity = self.pack("B3x20s", len(build_id), build_id)
        body = self.pack("iiQQQ", pid, pid, start, size, offset) + identity + self.pack("II", 5, 2)
        return self.add_with_id(10, body + padded(path), misc, pid, time)

    def load(self, pid, binary, bias, *, path=None, page=4096, **options):
        """Map each executable segment as a loader would. Without a `path`, it ran where it lies."""
        if path is None:
            options.setdefault("inode", binary.stat().st_ino)
        with binary.open("rb") as stream:
            segments = [s.header for s in ELFFile(stream).iter_segments("PT_LOAD")]
        for s in segments:
            if s.p_flags & 1:
                skew = s.p_vaddr % page
                size = -(-(skew + s.p_filesz) // page) * page
                start = bias + s.p_vaddr - skew
                self.mmap(pid, start, size, path or binary, s.p_offset - skew, **options)
        return self

    def sample(
        self, pid, *addresses, tid=None, mode=USER, period=1, time=None, chain=None, tail=b""
    ):
        """`addresses` are leaf first. `chain` replaces the call chain; `tail` follows it."""
        if chain is None:
            chain = [CONTEXT_KERNEL if mode == KERNEL else CONTEXT_USER, *addresses]
        body = self.pack("QiiQQ", addresses[0], pid, tid or pid, self.tick(time), period)
        return self.add(9, body + self.pack(f"{len(chain) + 1}Q", len(chain), *chain) + tail, mode)

    def build_id(self, path, build_id, *, mode=USER, sized=True):
        body = self.pack("i20sB3x", -1, build_id, len(build_id) * sized) + padded(path)
        entry = self.pack("IHH", 0, mode | sized << 15, 8 + len(body)) + body
        self.features[2] = self.features.get(2, b"") + entry
        return self

    def text_feature(self, feature, text):
        """3 is the host name, 4 the kernel's release and 6 the architecture."""
        self.features[feature] = self.pack("I", len(padded(text))) + padded(text)
        return self

    def attr(self):
        sample_id_all = bytes([0, 0, 4 if self.order == "<" else 32])
        fields = 1, 128, 0, 1, self.sample_type, self.read_format, sample_id_all
        attr = self.pack("IIQQQQ8s24xQ", *fields, self.branch_sample_type) + self.attr_tail
        return attr.ljust(128, b"\0")

    def __bytes__(self):
        data = b"".join(self.records)
        magic, attr = self.pack("Q", int.from_bytes(b"PERFILE2", "little")), self.attr() + bytes(16)
        bitmap = sum(1 << feature for feature in self.features)
        words = [bitmap >> shift & 2**64 - 1 for shift in range(0, 256, 64)]
        head = magic + self.pack("12Q", 104, 144, 104, 144, 248, len(data), 0, 0, *words)
        at, table, sections = 248 + len(data) + 16 * len(self.features), b"", b""
        for _, section in sorted(self.features.items()):
            table += self.pack("QQ", at + len(sections), len(section))
            sections += section
        return head + attr + data + table + sections

    def write(self, path):
        path.write_bytes(bytes(self))
        return path

    def as_pipe(self):
        """The same recording as `perf record -o -` writes it."""
        head = PerfData(self.order).add(64, self.attr())
        for feature, section in self.features.items():
            head.add(80, self.pack("Q", feature) + section)
        return bytes(self)[:8] + self.pack("Q", 16) + b"".join(head.records + self.records)


class StackCopyData(PerfData):
    """A recording of `--call-graph dwarf`."""

    X86_64 = (
        *("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", "rip", "flags", "cs", "ss"),
        *(f"r{number}" for number in range(8, 16)),
    )
    AARCH64 = (*(f"x{number}" for number in range(31)), "sp", "pc")

    def __init__(self, machine="x86_64", order="<"):
        super().__init__(order, IP | TID | TIME | PERIOD | CALLCHAIN | REGS_USER | STACK_USER)
        self.names = self.X86_64 if machine == "x86_64" else self.AARCH64
        self.attr_tail = self.pack("QI", 0xFF0FFF if machine == "x86_64" else 2**33 - 1, 8192)
        self.text_feature(6, machine)

    def copy(
        self, pid, registers, stack, *, kernel=(), own=None, abi=2, spare=0, flags=0, **options
    ):
        """`kernel` is the kernel's chain, and `spare` the room that the copy did not fill."""
        values = [registers.get(name, 0) for name in self.names] if abi else []
        size = len(stack) + spare
        tail = self.pack(f"{len(values) + 2}Q", abi, *values, size)
        tail += stack + bytes(spare) + self.pack("Q", len(stack)) if size else b""
        leaf = kernel[0] if kernel else own or registers.get("rip") or registers["pc"]
        chain, mode = ([CONTEXT_KERNEL, *kernel], KERNEL) if kernel else ([], USER)
        return self.sample(pid, leaf, chain=chain, mode=mode | flags, tail=tail, **options)


class LinkRegisterData(PerfData):
    """A recording of `-g` on aarch64."""

    def __init__(self):
        super().__init__(sample_type=IP | TID | TIME | PERIOD | CALLCHAIN | REGS_USER)
        self.attr_tail = self.pack("Q", 1 << 30)
        self.text_feature(6, "aarch64")

    def linked(self, link_register, *addresses, **options):
        return self.sample(7, *addresses, tail=self.pack("QQ", 2, link_register), **options)


def compressed(data, *, kind=81, chunk=1000):
    """The recording as `perf record -z` has it: one unfinished zstd frame, cut into records."""
    packer = compression.zstd().ZstdCompressor()
    packed = b"".join(map(packer.compress, data.records)) + packer.flush(packer.FLUSH_BLOCK)
    outer = copy.copy(data)
    outer.records = []
    for part in (packed[at : at + chunk] for at in range(0, len(packed), chunk)):
        sized = data.pack("Q", len(part)) + part + bytes(-len(part) % 8)
        outer.add(kind, part if kind == 81 else sized)
    return outer


def stacks_of(profile):
    """Each sample's recorded addresses, leaf first."""
    addresses = profile.sites.address
    return [addresses[profile.stacks[row]].tolist() for row in profile.samples.stack]
