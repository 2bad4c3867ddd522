"""A small sampling profiler that embeds symbolizer. It profiles itself while it compresses data.

A timer signal's handler, written in C, notes where the process is. Python then describes the
address space once, and names all the samples in one call. Needs Linux and a C compiler.
"""

import ctypes
import lzma
import os
import subprocess
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

import symbolizer

SAMPLER = """
#define _GNU_SOURCE
#include <signal.h>
#include <sys/time.h>
static unsigned long *samples, room, count;
static void on_tick(int number, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
#ifdef __x86_64__
    if (count < room) samples[count++] = machine->gregs[REG_RIP];
#else
    if (count < room) samples[count++] = machine->pc;
#endif
}
void start(unsigned long *buffer, unsigned long size) {
    samples = buffer, room = size;
    sigaction(SIGPROF, &(struct sigaction){.sa_sigaction = on_tick,
                                           .sa_flags = SA_SIGINFO | SA_RESTART}, 0);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
}
long stop(void) { setitimer(ITIMER_PROF, &(struct itimerval){0}, 0); return count; }
"""


def sample(work):
    """Run `work`, and return the run-time addresses at which the timer found it."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/sampler.so"]
        subprocess.run(command, input=SAMPLER, text=True, check=True)
        sampler = ctypes.CDLL(f"{folder}/sampler.so")
    addresses = np.zeros(100_000, np.uint64)
    sampler.start(addresses.ctypes, ctypes.c_ulong(len(addresses)))
    work()
    return addresses[: sampler.stop()]


def work():
    text, until = os.urandom(20_000).hex().encode(), time.process_time() + 1
    while time.process_time() < until:
        sorted(zlib.compress(text) + lzma.compress(text, preset=0))


addresses = sample(work)
with symbolizer.Symbolizer() as opened:
    space = opened.address_space()
    space.add_proc_maps("/proc/self/maps")
    found = space.lookup(addresses)
    for row, count in Counter(found.ids.tolist()).most_common(10):
        location = found.table[row]
        name = location.function or f"({location.status})"
        print(f"{count / len(found):6.1%}  {name:32} {Path(location.module or '').name}")
