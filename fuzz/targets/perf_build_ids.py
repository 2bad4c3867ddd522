"""Seeds for the reader of perf's table of build-ids. The first byte chooses the byte order."""

from tests.support.perf_data import PerfData


def seeds(folder):
    for order in "<>":
        data = PerfData(order).build_id("/app", b"\1" * 20).build_id("/lib.so", b"\2" * 8)
        table = data.features[2]
        yield bytes([order == ">"]) + table + bytes(36) + table
