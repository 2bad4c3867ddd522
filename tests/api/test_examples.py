"""The examples of embedding."""

import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import pytest
from google.protobuf import json_format

from symbolizer import Symbolizer
from tests.support.known import DEMO
from tests.support.otlp import Otlp, Request, frames_of
from tests.support.tools import ROOT, build_id_of, need, nm, run


@pytest.mark.statistical
def test_embedded_profiler_follows_its_workers_and_writes_pprof(tmp_path):
    need("cc")
    run(sys.executable, ROOT / "examples" / "embedded_profiler.py", tmp_path / "out.pb.gz")
    result = Symbolizer().symbolize(tmp_path / "out.pb.gz")
    assert len({row.pid for row in result.top(by="process")}) == 2
    for comm, function in ("deflate", "deflate"), ("xz", "lzma_code"):
        rows = {row.function: row for row in result.filter(comm=comm).top(None)}
        assert rows[function].total_percent > 30


@pytest.fixture
def back_end(tmp_path):
    """Posts to the example, which serves the files of `tmp_path`."""
    command = [sys.executable, ROOT / "examples" / "fleet_back_end.py", tmp_path, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:

        def post(path, body=b""):
            with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                connection.request("POST", path, body)
                response = connection.getresponse()
                return response.status, response.read()

        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            yield post
        finally:
            server.terminate()


def test_back_end_returns_requests_named_from_a_late_debug_file(back_end, tmp_path):
    otlp, build_id, path = Otlp(), build_id_of(DEMO / "app"), "/v1development/profiles"
    start, size = nm(DEMO / "app")["insert"]
    app = otlp.mapping("app", gnu=build_id)
    otlp.sample([otlp.location(app, start), otlp.location(app, start + size - 1)], times=[0])
    assert Request.FromString(back_end(path, bytes(otlp))[1]) == otlp.request
    run("objcopy", "--only-keep-debug", DEMO / "app", tmp_path / "blob")
    assert back_end(f"/uploaded/{build_id}") == (200, b"")
    named = Request.FromString(back_end(path, bytes(otlp))[1])
    for location in (1, 2):
        function, file, line = frames_of(named, location)[-1]
        assert function == "insert" and file.endswith("app.c") and line
    assert json_format.Parse(back_end(path, otlp.json())[1], Request()) == named
    status, message = back_end(path, bytes(otlp)[:-3])
    assert status == 400 and b"damaged" in message
