"""A small sampling profiler that embeds symbolizer: `python embedded_profiler.py OUT.pb.gz`.

It forks workers that compress data. In each, a timer signal's handler, written in C, notes the
stack. The parent reads each worker's maps while it runs, names its samples after it has gone, and
writes one pprof file for all. Needs Linux with glibc, and a C compiler.
"""

import ctypes
import lzma
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import zlib

import numpy as np

import symbolizer

SAMPLER = """
#include <execinfo.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>
static void **addresses;
static long *lengths, room, count;
static void on_tick(int number) {
    void *frames[66];
    long depth = backtrace(frames, 66) - 2; /* less this handler and the signal's trampoline */
    if (count < room && depth > 0) {
        memcpy(addresses, frames + 2, depth * sizeof *frames);
        addresses += lengths[count++] = depth;
    }
}
void start(void **address_room, long *length_room, long size) {
    backtrace(addresses = address_room, 1); /* loads the unwinder, which no handler may do */
    lengths = length_room, room = size;
    signal(SIGPROF, on_tick);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 2000}, {0, 2000}}, 0);
}
long stop(void) { setitimer(ITIMER_PROF, &(struct itimerval){0}, 0); return count; }
"""
MOST_SAMPLES = 10_000


def build_sampler(folder):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/sampler.so"]
    subprocess.run(command, input=SAMPLER, text=True, check=True)
    return ctypes.CDLL(f"{folder}/sampler.so")


def work(sampler, compress, parent):
    """Sends the stacks as (addresses, lengths), and waits until the parent has read its maps."""
    addresses, lengths = np.zeros(64 * MOST_SAMPLES, np.uint64), np.zeros(MOST_SAMPLES, np.int64)
    text, until = os.urandom(20_000).hex().encode(), time.process_time() + 0.4
    sampler.start(addresses.ctypes, lengths.ctypes, ctypes.c_long(MOST_SAMPLES))
    while time.process_time() < until:
        compress(text)
    lengths = lengths[: sampler.stop()]
    parent.send((addresses[: lengths.sum()], lengths))
    parent.recv()


def profile(s, sampler, jobs):
    """A result for each job, which runs in a process of its own."""
    own, workers = s.address_space(), []
    own.add_proc_maps("/proc/self/maps")
    for name, compress in jobs.items():
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(
            target=work, args=(sampler, compress, theirs)
        )
        process.start()
        workers.append((process, ours, own.copy(pid=process.pid, comm=name)))
    for process, connection, space in workers:
        stacks = connection.recv()
        space.add_proc_maps(f"/proc/{process.pid}/maps")  # what it has loaded since the fork
        connection.send("done")
        process.join()
        yield space.symbolize(stacks)


with symbolizer.Symbolizer() as s, tempfile.TemporaryDirectory() as folder:
    jobs = {"deflate": zlib.compress, "xz": lambda text: lzma.compress(text, preset=0)}
    result = symbolizer.merge(profile(s, build_sampler(folder), jobs))
print(result.top(5, by="process"), result.top(5, by="module"), sep="\n")
result.write(sys.argv[1] if sys.argv[1:] else "workers.pb.gz", format="pprof")
