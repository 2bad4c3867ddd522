"""`perf script` text and hwpmc logs, from their first bytes to their names."""

from functools import cache

import symbolizer
from fuzz.targets import pmclog, script
from tests.support.freebsd import RTLD, Built
from tests.support.stacks import read


def seeds(folder):
    yield from script.seeds(folder)
    for log in pmclog.logs():
        yield from (bytes(log), log.text)


@cache
def symbolizer_in(folder):
    rtld = Built.make(folder, RTLD, "rtld", "-shared", "-fPIC")
    Built.make(folder, "/lib/f.so", "f", "-shared", "-fPIC")
    Built.make(folder, "/bin/pie", "pie", "-fPIE", "-Wl,-pie", rtld.file)
    Built.make(folder, "/bin/app", "app", "-fno-pic", "-Wl,-no-pie", rtld.file)
    return symbolizer.Symbolizer(sysroot=folder)


def parse(data, folder):
    symbolizer_in(folder).symbolize(read(data)).top()
