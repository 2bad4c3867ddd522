"""Each reader on the same ten million frames, which `perf record -z` took from a JVM."""

import os
import struct
import subprocess
import time
from functools import partial
from pathlib import Path

import pytest

import symbolizer
from benchmarks.harness import kept
from benchmarks.workloads import record_jvm
from symbolizer.compression import zstd
from tests.support.pmclog import PmcLog
from tests.support.tools import need

PLAIN = "the same samples as plain perf.data"
TEXT_BYTES_PER_SECOND = 200e6
COMPRESSED, COMPRESSED2 = 81, 83


@pytest.fixture(scope="module")
def compressed():
    return kept("jvm-z.data", lambda path: record_jvm(path, "-z"))


@pytest.fixture(scope="module")
def plain(compressed):
    """perf cannot undo `-z`. The records have times, so their order in the file does not matter."""

    def unpack(path):
        data, others, packed = compressed.read_bytes(), [], []
        start, size = struct.unpack_from("QQ", data, 40)
        at = start
        while at < start + size:
            kind, length = struct.unpack_from("I2xH", data, at)
            if kind == COMPRESSED:
                packed.append(data[at + 8 : at + length])
            elif kind == COMPRESSED2:
                packed.append(data[at + 16 : at + 16 + struct.unpack_from("Q", data, at + 8)[0]])
            else:
                others.append(data[at : at + length])
            at += length
        records = b"".join(others) + zstd().ZstdDecompressor().decompress(b"".join(packed))
        assert len(records) > 2 * size
        without_features = data[:48] + struct.pack("Q48x", len(records)) + data[104:start]
        path.write_bytes(without_features + records)

    return kept("jvm-z-undone.data", unpack)


@pytest.fixture(scope="module")
def pmclog(plain):
    """The recording's chains as a log of FreeBSD 14, and as its text."""

    def write(path, *, as_text):
        profile, log = symbolizer.read_profile(plain), PmcLog()
        log.map_in(-1, 0xFFFFFFFF80200000, "/boot/kernel/kernel")
        samples = profile.samples
        with path.open("wb") as stream:
            for row, stack in enumerate(samples.stack.tolist()):
                chain = profile.sites.address[profile.stacks[stack]].tolist()
                pid, tid, now = (int(c[row]) for c in (samples.pid, samples.tid, samples.time))
                log.sample(pid, *chain, tid=tid, time=now, user=not chain[0] >> 63)
                stream.write(log.text if as_text else bytes(log))
                log.records, log.lines = [], []

    return [
        kept(name, partial(write, as_text=as_text))
        for name, as_text in (("jvm.pmclog", False), ("jvm.pmclog.txt", True))
    ]


def reading(path, like):
    """A function that reads `path`, which must have the frames of `like`, and their number."""
    ours, theirs = (
        int(profile.stacks.lengths[profile.samples.stack].sum())
        for profile in map(symbolizer.read_profile, (path, like))
    )
    assert ours == pytest.approx(theirs, rel=0.01)
    return partial(symbolizer.read_profile, path), f"{ours / 1e6:.1f} million frames"


def test_perf_record_z(compare, compressed, plain):
    ours, size = reading(compressed, plain)
    peer = partial(symbolizer.read_profile, plain)
    compare(f"read `perf record -z`, {size}", ours, PLAIN, peer, reach=0.5)


def test_hwpmc_log(compare, pmclog, plain):
    ours, size = reading(pmclog[0], plain)
    peer = partial(symbolizer.read_profile, plain)
    compare(f"read a hwpmc log, {size}", ours, PLAIN, peer, reach=0.5)


def test_pmcstat_text(compare, pmclog, plain):
    ours, size = reading(pmclog[1], plain)
    megabytes = pmclog[1].stat().st_size / 1e6
    allowed = partial(time.sleep, megabytes * 1e6 / TEXT_BYTES_PER_SECOND)
    compare(
        f"read `pmcstat -R` text, {size}, {megabytes:.0f} MB", ours, "200 MB/s", allowed, reach=1
    )


def test_perf_script_text(compare, plain):
    def script(path):
        with path.open("wb") as stream:
            command = [need("perf"), "script", "--no-inline", "-i", plain]
            subprocess.run(command, stdout=stream, stderr=subprocess.DEVNULL, check=True)

    text = kept("jvm.script.txt", script)
    ours, size = reading(text, plain)
    work = f"read `perf script` text, {size}, {text.stat().st_size / 1e6:.0f} MB"
    compare(
        work, ours, "`perf script` writing it", partial(script, Path(os.devnull)), reach=1, rounds=3
    )
