import http.server
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from symbolizer import Symbolizer
from tests.support.builds import functions, module_of, split, with_id
from tests.support.tools import build_id_of, lacking, need, run

try:
    import httpx
except ImportError:
    httpx = None


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    if httpx is None:
        lacking("httpx")
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "client"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "client"


@pytest.fixture
def profile(builds, tmp_path):
    return with_id(builds["ran"], "/gone/app", tmp_path / "perf.data")


@pytest.fixture
def server(monkeypatch):
    """Gives each of `answers` in turn, and the last from then on: a status, bytes or a function."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            made.asked.append(self.path)
            answer = made.answers.pop(0) if made.answers[1:] else made.answers[0]
            if callable(answer):
                return answer(self)
            body = answer if isinstance(answer, bytes) else b""
            self.send_response(200 if body else answer)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.asked, made.answers = [], [404]
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{made.server_port}/")
        yield made
        made.shutdown()


def symbolized(profile):
    return Symbolizer(debuginfod=True).symbolize(profile)


def cached(cache):
    return {path.name: path.stat().st_size for path in cache.rglob("*") if path.is_file()}


def test_real_server_gives_binary_and_debug_file(builds, profile, tmp_path, cache, monkeypatch):
    (served := tmp_path / "served").mkdir()
    split(builds["ran"], served)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = need("debuginfod"), "-F", "-p", str(port), "-d", str(tmp_path / "db"), str(served)
    url, build_id = f"http://127.0.0.1:{port}", build_id_of(builds["ran"])

    def is_ready():
        with suppress(httpx.HTTPError):
            paths = (f"{url}/buildid/{build_id}/{what}" for what in ("executable", "debuginfo"))
            return all(httpx.get(path).is_success for path in paths)

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as daemon:
        try:
            assert any(is_ready() or time.sleep(0.1) for _ in range(600))
            monkeypatch.setenv("DEBUGINFOD_URLS", url)
            assert "hot" not in functions(Symbolizer().symbolize(profile))
            assert "hot" in functions(symbolized(profile))
        finally:
            daemon.kill()
    # With the server gone, elfutils' own client finds our downloads in the cache.
    found = run("debuginfod-find", "debuginfo", build_id)
    assert found.strip() == str(cache / build_id / "debuginfo")
    assert "hot" in functions(symbolized(profile))


def test_nothing_is_asked_without_opting_in(server, profile):
    Symbolizer().symbolize(profile)
    assert not server.asked


def test_miss_is_remembered_until_it_expires(server, builds, profile, cache):
    assert "does not have" in module_of(symbolized(profile)).tried[-1].outcome
    server.answers = [builds["ran"].read_bytes()]
    assert "hot" not in functions(symbolized(profile))
    assert len(server.asked) == 2 and cached(cache) == {"executable": 0, "debuginfo": 0}
    for path in cache.glob("*/*"):
        os.utime(path, (time.time() - 601,) * 2)
    assert "hot" in functions(symbolized(profile))


def test_server_errors_and_cut_downloads_are_retried(server, builds, profile):
    def cut(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 9999\r\n\r\n\x7fELF")

    server.answers = [503, cut, builds["ran"].read_bytes()]
    assert "hot" in functions(symbolized(profile))


@pytest.mark.parametrize("wrong", ["another build", "a page", "cut short"])
def test_download_that_is_not_the_build_is_not_kept(server, builds, profile, cache, wrong):
    server.answers = {
        "another build": [builds["renamed"].read_bytes()],
        "a page": [b"<html>"],
        "cut short": [builds["ran"].read_bytes()[:5000]],
    }[wrong]
    module = module_of(symbolized(profile))
    assert not module.named and "not this build" in module.tried[-1].outcome
    assert not cached(cache)


def test_silent_server_costs_one_timeout(server, profile, cache, monkeypatch):
    release = threading.Event()
    server.answers = [lambda handler: release.wait(30)]
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "1")
    module = module_of(symbolized(profile))
    release.set()
    assert "no answer" in module.tried[-1].outcome
    assert len(server.asked) == 1 and not cached(cache)


def test_password_in_a_url_is_not_shown(server, profile, monkeypatch, caplog):
    server.answers = [403]
    monkeypatch.setenv("DEBUGINFOD_URLS", f"http://me:made-up@127.0.0.1:{server.server_port}")
    shown = str(symbolized(profile).diagnose()) + caplog.text
    assert "status 403" in shown and "made-up" not in shown


def test_size_limit_is_honoured(server, builds, profile, cache, monkeypatch):
    server.answers = [builds["ran"].read_bytes()]
    monkeypatch.setenv("DEBUGINFOD_MAXSIZE", "1000")
    assert "limit" in module_of(symbolized(profile)).tried[-1].outcome
    assert not cached(cache)


def test_later_server_is_asked_after_an_unusable_one(server, builds, profile, monkeypatch):
    server.answers = [builds["ran"].read_bytes()]
    monkeypatch.setenv("DEBUGINFOD_URLS", f"no-scheme {os.environ['DEBUGINFOD_URLS']}")
    assert "hot" in functions(symbolized(profile))
