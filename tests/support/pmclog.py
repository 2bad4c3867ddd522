"""Writes hwpmc logs, binary and as `pmcstat -R` text, from the layouts in <sys/pmclog.h>."""

import struct

VERSIONS = {10: 0x03010000, 12: 0x09030000, 14: 0x0A000000}
FREQUENCY, STARTED = 2_000_000_000, 1_600_000_000
PMCID = 0x20311


class PmcLog:
    """A log of FreeBSD 10, 12 or 14. Unless `time=` is given, records are 1000 cycles apart."""

    def __init__(self, release=14, width=8, order="<", version=None):
        self.release, self.width, self.order, self.is_old = release, width, order, release == 10
        self.records, self.lines, self.now = [], [], 0
        version = version or VERSIONS[release]
        body = self.words(version, 0x87)
        if not self.is_old:
            is_i386 = (width, order) == (4, "<")
            clock = "II" if is_i386 else "QQ" if width == 8 else "QI4x"
            body += self.wide(FREQUENCY) + struct.pack(order + clock, STARTED, 0)
            body += b"GenuineIntel-6-4D-8".ljust(64, b"\0")
        self.add(2 if self.is_old else 3, body, "initlog", f'{version:#x} "INTEL_CORE"', time=0)
        self.allocate(PMCID, 0x6A)

    def words(self, *values):
        return struct.pack(f"{self.order}{len(values)}I", *(v & 0xFFFFFFFF for v in values))

    def wide(self, value):
        return self.words(value, value >> 32)

    def address(self, *values):
        return b"".join(map(self.wide if self.width == 8 else self.words, values))

    def add(self, kind, body, keyword=None, fields="", time=None):
        self.now = self.now + 1000 if time is None else time
        body += b"\xa5" * (-len(body) % 4)  # the kernel leaves padding as it was
        if self.is_old:
            clock = self.words(STARTED + self.now // FREQUENCY, self.now % (1 << 28))
        else:
            clock = self.words(0xDEADC0DE) + struct.pack(self.order + "Q", self.now)
        self.records.append(
            self.words(0xEE << 24 | kind << 16 | 4 + len(clock + body)) + clock + body
        )
        if keyword:
            self.lines.append(f"{keyword:9} {fields}")
        return self

    def allocate(self, pmcid, event, period=65536):
        """`event` is a number, or the name of a software event."""
        by_name = isinstance(event, str)
        body = self.words(pmcid, 0x20001 if by_name else event, 0x80)
        body += b"" if self.is_old else self.words(0) + self.wide(period)
        if by_name:
            body += event.encode().ljust(64 if self.is_old else 56, b"\0")
            return self.add(17, body, "allocatedyn", f'{pmcid:#x} "{event}" 0x80')
        return self.add(5, body, "allocate", f'{pmcid:#x} "event-{event:#x}" 0x80')

    def attach(self, pid, path):
        body = self.words(PMCID, pid) + f"{path}\0".encode()
        return self.add(6, body, "attach", f'{PMCID:#x} {pid} "{path}"')

    def map_in(self, pid, start, path, *, page_bits=0, time=None):
        body = self.words(pid) + (b"" if self.is_old else bytes([page_bits, 0, 0, 0]))
        body += self.address(start) + f"{path}\0".encode()
        return self.add(14, body, "map-in", f'{pid} {start:#x} "{path}"', time)

    def map_out(self, pid, start, end, *, time=None):
        body = (self.words(pid) if self.is_old else self.words(pid, 0)) + self.address(start, end)
        return self.add(15, body, "map-out", f"{pid} {start:#x} {end:#x}", time)

    def exec(self, pid, path, *, entry, base, dyn):
        """FreeBSD 14 logs `base` and `dyn`, and earlier releases `entry`."""
        addresses = (base, dyn) if self.release == 14 else (entry,)
        if self.is_old:
            body = self.words(pid) + self.address(entry) + self.words(PMCID)
        else:
            body = self.words(pid, PMCID) + self.address(*addresses)
        fields = f'{PMCID:#x} {pid} {" ".join(map(hex, addresses))} "{path}"'
        return self.add(9, body + f"{path}\0".encode(), "exec", fields)

    def fork(self, parent, child):
        return self.add(11, self.words(parent, child), "fork", f"{parent} {child}")

    def exit(self, pid):
        return self.add(12, self.words(pid, 0)[: 4 if self.is_old else 8], "exit", pid)

    def end_batch(self):
        """After this, even a log without times shows that samples follow the records before."""
        return self.sample(0).exit(0)

    def process(self, pid, name):
        body = self.words(pid, 0) + name.encode().ljust(20, b"\0")
        return self.add(20, body, "create", f'{pid} 10000100 "{name}"')

    def thread(self, tid, pid, name):
        body = self.words(tid, pid, 0, 0) + name.encode().ljust(20, b"\0")
        return self.add(18, body, "thr-create", f'{tid} {pid} 1000010a "{name}"')

    def sample(self, pid, *chain, user=True, tid=100001, pmcid=PMCID, cpu=0, time=None, parts=()):
        """`chain` is leaf first. `parts` are the kinds and words of a multipart sample."""
        body = self.words(pid) if self.is_old else self.words(pid, tid)
        body += self.words(pmcid, cpu << 16 | bool(parts) << 1 | user)
        if parts:
            body += b"".join(bytes([kind, len(words)]) for kind, words in parts).ljust(8, b"\0")
            body += b"".join(self.address(*words) for _, words in parts)
        count = len(chain) + (8 // self.width + sum(len(w) for _, w in parts) if parts else 0)
        fields = f"{pid} {pmcid:#x} {cpu} {count} {'u' if user else 's'}"
        self.add(16, body + self.address(*chain), "callchain", fields, time)
        self.lines += [f"ibs-op    {words[0]:#x}" for _, words in parts]
        self.lines += [f"...       {address:#x}" for address in chain]
        return self

    def pc_sample(self, pid, address):
        body = self.words(pid) + self.address(address) + self.words(PMCID, 1)
        return self.add(4, body, "sample", f"{PMCID:#x} {pid} {address:#x} u")

    def __bytes__(self):
        return b"".join(self.records)

    @property
    def text(self):
        return "".join(f"{line}\n" for line in self.lines).encode()
