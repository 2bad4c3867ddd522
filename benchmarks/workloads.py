"""The real recordings that several benchmarks share."""

from pathlib import Path

from benchmarks.harness import kept
from tests.support.tools import record


def record_jvm(path, *options, seconds=30):
    """Record javac at work, at 10,000 samples for each second of CPU time."""
    java = "java", "-XX:+PreserveFramePointer", Path(__file__).with_name("Compile.java"), seconds
    return record(path, *java, event="cpu-clock", options=("-F", "10000", "-g", *options))


def jvm_recording():
    """About 300,000 samples and 11 million frames."""
    return kept("jvm.data", record_jvm)
