"""The timeline's shortcuts through long chains of forks, against a copy of each process's memory."""

import random

import numpy as np

from symbolizer.columns.arrays import LAST
from symbolizer.native.timeline import INHERIT, WRITE, Timeline


def test_each_generation_has_what_its_ancestors_had_mapped_when_they_forked():
    draw, memory, log = random.Random(4), {0: [1] * 64}, [(0, 0, 63, 0, 1)]
    for time in range(1, 3000):
        pid = max(len(memory) - 1 - int(draw.random() < 0.1), 0)
        if draw.random() < 0.9:
            log.append((time, 0, LAST, len(memory), INHERIT | pid))
            memory[len(memory)] = memory[pid].copy()
        else:
            log.append((time, at := draw.randrange(8, 60), at + 1, pid, time))
            memory[pid][at : at + 2] = time, time
    pids = np.repeat(np.arange(len(memory), dtype=np.int32), 64)
    addresses = np.tile(np.arange(64, dtype=np.uint64), len(memory))
    found = Timeline(np.array(log, WRITE)).values(pids, addresses, None)
    assert found.reshape(-1, 64).tolist() == list(memory.values())
