"""Runs of perf.data records, for the C scan."""

import struct

from fuzz.targets.perf_data import recordings


def seeds(folder):
    for data in recordings():
        flags = (data.order == ">") | 2 | 1 << 2 | 1 << 6
        registers = data.attr_tail and struct.unpack_from(data.order + "Q", data.attr_tail)[0]
        attr = struct.pack("<IBIQ", data.sample_type, 0, data.branch_sample_type, registers or 0)
        yield bytes([flags]) + attr * 2 + b"".join(data.records)
