"""`python store_server.py STORE LIMIT_MIB`: eight threads ask twice for lines all over each file.

It prints the MiB that are resident once they are idle, and the peak.
"""

import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import symbolizer
from symbolizer.objects import open_object

store, limit_mib = Path(sys.argv[1]), int(sys.argv[2])
s = symbolizer.Symbolizer(search=store, memory_limit=limit_mib << 20)


def name(path):
    (text,) = open_object(path).code_segments
    addresses = range(text.address, text.address + text.memory_size, 128)
    assert "ok" in s.lookup(path.name, addresses, lines=True).statuses


with ThreadPoolExecutor(8) as pool:
    for _ in range(2):
        list(pool.map(name, sorted(store.iterdir())))
    idle_pages = int(Path("/proc/self/statm").read_text().split()[1])
peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(idle_pages * resource.getpagesize() >> 20, peak_kib >> 10)
