"""Writes the samples of `perf record --off-cpu`, after perf's bpf_off_cpu.c and off_cpu.bpf.c."""

from tests.support.perf_data import CALLCHAIN, CONTEXT_USER, IP, PERIOD, TID, TIME, USER, PerfData

RAW = 1 << 10
DUMMY_TIME = 0xFFFF_FFFF << 32


class OffCpuData(PerfData):
    """With `is_raw` as since perf 6.16; else as since 5.19, whose waits are plain samples."""

    def __init__(self, *, is_raw):
        super().__init__(sample_type=IP | TID | TIME | PERIOD | (RAW if is_raw else CALLCHAIN))
        self.features[12] = self.pack("II128sII64s", 1, 128, self.attr(), 0, 64, b"offcpu-time")

    def attr(self):
        attr = super().attr()
        return attr[:8] + self.pack("Q", 10) + attr[16:]  # PERF_COUNT_SW_BPF_OUTPUT

    def raw(self, data, *, ip=0, own_pid=0, time=DUMMY_TIME, mode=USER):
        body = self.pack("QiiQQI", ip, own_pid, own_pid, time, 0, len(data) + 4) + data + bytes(4)
        return self.add(9, body, mode)

    def wait(self, ids, duration, stack, **options):
        """`ids` are a pid and a tid, in the order in which they are written."""
        chain = CONTEXT_USER, *stack
        data = self.pack(f"ii{len(chain) + 3}Q", *ids, duration, len(chain), *chain, 0)
        return self.raw(data, **options)
