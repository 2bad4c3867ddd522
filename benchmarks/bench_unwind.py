"""Unwinding 100,000 stack copies of a debug build of Python, about 850 MB."""

import pytest

from benchmarks.harness import SYMBOLIZER, Process, kept
from tests.support.tools import need, record

SAMPLES, RATE = 100_000, 10_000
WORK = f"""
import ast, json, re, time, typing
text = open(typing.__file__).read()
while time.process_time() < {SAMPLES / RATE}:
    tree = ast.parse(text)
    compile(tree, "typing", "exec")
    words = sorted(re.findall(r"\\w+", ast.unparse(tree)))
    json.loads(json.dumps({{word: words[:20] for word in words}}))
"""


@pytest.fixture(scope="module")
def recording():
    options = ("--call-graph", "dwarf", "-F", str(RATE), "--mmap-pages", "32M")
    command = need("python3.11d"), "-c", WORK
    return kept("python-dwarf.data", lambda path: record(path, *command, options=options))


@pytest.fixture
def ours(recording):
    return Process((*SYMBOLIZER, "convert", recording, "--to", "folded"))


def test_unwinding_beside_perf(compare, recording, ours):
    peer = Process(("perf", "script", "--no-inline", "-i", recording))
    work = "`convert --to folded`, 100,000 stack copies"
    compare(work, ours, "`perf script --no-inline`", peer, reach=5, most_mib=300)


def test_unwinding_beside_samply(compare, recording, ours, tmp_path):
    output = tmp_path / "profile.json"
    peer = Process((need("samply"), "import", "--save-only", "-o", output, recording))
    work = "the same, beside a peer that names nothing"
    compare(work, ours, "`samply import`", peer, reach=1.6)
