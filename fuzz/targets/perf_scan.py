"""Runs of perf.data records, for the C scan."""

import struct

from fuzz.targets.perf_data import recordings
from tests.support.off_cpu import OffCpuData


def seeds(folder):
    for data in recordings():
        flags = (data.order == ">") | 2 | 1 << 2 | isinstance(data, OffCpuData) << 5 | 1 << 6
        registers = data.attr_tail and struct.unpack_from(data.order + "Q", data.attr_tail)[0]
        attr = struct.pack("<IBIQ", data.sample_type, 0, data.branch_sample_type, registers or 0)
        yield bytes([flags]) + attr * 2 + b"".join(data.records)
    # Two samples of a group: ip, id, and a value and an id for each of two counters.
    attr = struct.pack("<IBIQ", 1 | 1 << 4 | 1 << 6, 4 | 8, 0, 0)
    samples = (struct.pack("<IHH7Q", 9, 2, 64, 0x1100, 1, 2, n, 1, 2 * n, 2) for n in (5, 9))
    yield bytes([2 << 2]) + attr * 2 + b"".join(samples)
