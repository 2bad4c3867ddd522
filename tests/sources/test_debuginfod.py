import http.server
import os
import shutil
import socket
import ssl
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec

import pytest

from symbolizer import Symbolizer
from symbolizer.settings import Settings
from symbolizer.sources.debuginfod import source_names
from symbolizer.sources.search_order import SearchOrder
from tests.support.builds import functions, module_of, split
from tests.support.tools import PROGRAMS, build_id_of, lacking, need, run

try:
    import httpx
except ImportError:
    httpx = None


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    if httpx is None:
        lacking("httpx")
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "client"))
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    monkeypatch.setattr("symbolizer.sources.debuginfod._FIRST_PAUSE", 0)
    return tmp_path / "client"


@pytest.fixture
def server(monkeypatch):
    """Gives each of `answers` in turn, and the last from then on: a status, bytes or a function."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            made.asked.append(self.path)
            made.headers = self.headers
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


def source_file(build_id, path, debuginfod=True):
    sources = SearchOrder(Settings(debuginfod=debuginfod))
    return sources.source_file(bytes.fromhex(build_id), str(path))


def cached(cache):
    return {path.name: path.stat().st_size for path in cache.rglob("*") if path.is_file()}


def test_real_server_gives_binary_and_debug_file(builds, profile, tmp_path, cache, monkeypatch):
    (served := tmp_path / "served").mkdir()
    split(builds["ran"], served)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = need("debuginfod"), "-F", "-p", str(port), "-d", str(tmp_path / "db"), str(served)
    url, build_id = f"http://127.0.0.1:{port}", build_id_of(builds["ran"])
    steps = PROGRAMS / "steps.c"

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
            assert source_file(build_id, steps).read_bytes() == steps.read_bytes()
            assert source_file(build_id, "/no/such.c") is None
        finally:
            daemon.kill()
    # With the server gone, elfutils' own client finds our downloads in the cache.
    found = run("debuginfod-find", "debuginfo", build_id)
    assert found.strip() == str(cache / build_id / "debuginfo")
    assert run("debuginfod-find", "source", build_id, steps).startswith(str(cache))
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


def test_forget_drops_a_remembered_miss(server, builds, profile):
    s = Symbolizer(debuginfod=True)
    assert "hot" not in functions(s.symbolize(profile))
    server.answers = [builds["ran"].read_bytes()]
    s.forget(build_id_of(builds["ran"]))
    assert "hot" in functions(s.symbolize(profile))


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
    monkeypatch.setenv("DEBUGINFOD_URLS", f"odd://127.0.0.1 {os.environ['DEBUGINFOD_URLS']}")
    assert "hot" in functions(symbolized(profile))


def test_source_file_is_asked_for_and_kept_as_elfutils_does(server, cache):
    server.answers, build_id, path = [b"int x;"], "ab" * 20, "/src/a b#é?.c"
    assert source_file(build_id, path, debuginfod=False) is None
    assert source_file(build_id, "relative.c") is None
    assert source_file(build_id, path).read_bytes() == b"int x;"
    shutil.rmtree(cache)
    theirs = run("debuginfod-find", "source", build_id, path).strip()
    assert str(source_file(build_id, path)) == theirs
    assert server.asked == [f"/buildid/{build_id}/source/src/a%20b%23%C3%A9%3F.c"] * 2


def test_source_file_with_a_long_path_is_kept(server):
    server.answers = [b"int x;"]
    assert source_file("ab" * 20, "/long" * 100).read_bytes() == b"int x;"
    assert source_names("/a")[0] == f"source-{(5381 * 33 + ord('/')) * 33 + ord('a'):08x}-#a"


@pytest.mark.parametrize(
    "urls", ["ima:enforcing http://{host}/ ima:ignore ", "{host}", "file://{folder}"]
)
def test_urls_take_the_forms_that_elfutils_takes(
    server, builds, profile, tmp_path, monkeypatch, caplog, urls
):
    server.answers = [builds["ran"].read_bytes()]
    (served := tmp_path / "www/buildid" / build_id_of(builds["ran"])).mkdir(parents=True)
    shutil.copy(builds["ran"], served / "debuginfo")
    host = f"127.0.0.1:{server.server_port}"
    monkeypatch.setenv("DEBUGINFOD_URLS", urls.format(host=host, folder=tmp_path / "www"))
    assert "hot" in functions(symbolized(profile)) and not caplog.text


def test_headers_file_is_sent(server, profile, tmp_path, monkeypatch, caplog):
    text = b"\xef\xbb\xbfAuthorization: Bearer t\r\n  \r\nmade-up secret\r\nX-Team: a:b"
    (tmp_path / "headers").write_bytes(text)
    monkeypatch.setenv("DEBUGINFOD_HEADERS_FILE", str(tmp_path / "headers"))
    symbolized(profile)
    assert (server.headers["Authorization"], server.headers["X-Team"]) == ("Bearer t", "a:b")
    assert "line 3 is no header" in caplog.text and "secret" not in caplog.text


@pytest.mark.parametrize(
    ("variables", "is_proxied"),
    [
        ({"http_proxy": "http://HOST"}, True),
        ({"ALL_PROXY": "HOST"}, True),
        ({"https_proxy": "http://HOST"}, False),
        ({"http_proxy": "http://HOST", "no_proxy": "localhost,::1"}, True),
        ({"http_proxy": "http://HOST", "no_proxy": "localhost, 127.0.0.1"}, False),
        ({"http_proxy": "http://HOST", "no_proxy": "*"}, False),
        ({"ALL_PROXY": "socks5://HOST", "NO_PROXY": "127.0.0.1"}, False),
    ],
)
def test_proxy_is_chosen_as_elfutils_chooses_it(server, cache, monkeypatch, variables, is_proxied):
    """The server is its own proxy, and a proxy is asked for a whole URL."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value.replace("HOST", f"127.0.0.1:{server.server_port}"))
    server.answers = [b"int x;"]
    run("debuginfod-find", "source", "ab" * 20, "/theirs.c")
    assert source_file("ab" * 20, "/ours.c")
    assert [path.startswith("http://") for path in server.asked] == [is_proxied] * 2


def test_no_proxy_that_httpx_cannot_read_is_a_warning(server, monkeypatch, caplog):
    monkeypatch.setenv("no_proxy", "fd00::/8")
    assert source_file("ab" * 20, "/a.c") is None
    assert "no_proxy has something other than hosts" in caplog.text and not server.asked


def test_symbolizers_wait_for_one_download(server):
    def slowly(handler):
        time.sleep(0.2)
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nint x;")

    server.answers = [slowly]
    with ThreadPoolExecutor(4) as pool:
        files = list(pool.map(source_file, ["ab" * 20] * 4, ["/a.c"] * 4))
    assert [file.read_bytes() for file in files] == [b"int x;"] * 4 and len(server.asked) == 1


def test_socks_proxy_is_used(server, monkeypatch):
    def serve(listener):
        connection, _ = listener.accept()
        with connection:
            connection.recv(99)
            connection.sendall(b"\5\0")
            ports.append(struct.unpack("!H", connection.recv(99)[-2:])[0])
            connection.sendall(b"\5\0\0\1" + bytes(6))
            connection.recv(9999)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nint x;")

    if not find_spec("socksio"):
        lacking("socksio")
    ports = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{listener.getsockname()[1]}")
        assert source_file("ab" * 20, "/a.c").read_bytes() == b"int x;"
    assert ports == [server.server_port]


@pytest.mark.parametrize("proxy", ["socks4://127.0.0.1:1", "http://127.0.0.1:port"])
def test_unusable_proxy_is_a_warning(server, profile, monkeypatch, caplog, proxy):
    monkeypatch.setenv("all_proxy", proxy)
    symbolized(profile)
    assert "the proxy that is set" in caplog.text and not server.asked


def test_certificates_are_the_systems(server, tmp_path, monkeypatch, caplog):
    pem = tmp_path / "server.pem"
    key = "-newkey", "ed25519", "-nodes", "-keyout", pem, "-out", pem
    run("openssl", "req", "-x509", *key, "-subj", "/CN=a", "-addext", "subjectAltName=IP:127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    server.socket, server.answers = context.wrap_socket(server.socket, True), [b"int x;"]
    monkeypatch.setenv("DEBUGINFOD_URLS", f"https://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("DEBUGINFOD_RETRY_LIMIT", "0")
    assert source_file("ab" * 20, "/a.c") is None and "CERTIFICATE_VERIFY_FAILED" in caplog.text
    monkeypatch.setattr(
        ssl.SSLContext, "set_default_verify_paths", lambda self: self.load_verify_locations(pem)
    )
    assert source_file("ab" * 20, "/a.c")


@pytest.mark.parametrize(
    ("limit", "start", "message"),
    [
        ("DEBUGINFOD_TIMEOUT", b"HTTP/1.1 200 OK\r\nX: ", "no answer in"),
        ("DEBUGINFOD_MAXTIME", b"HTTP/1.1 200 OK\r\nX: ", "no answer in"),
        ("DEBUGINFOD_MAXTIME", b"HTTP/1.0 200 OK\r\n\r\n", "took more than 1 s"),
    ],
)
def test_server_that_trickles_is_left(server, cache, monkeypatch, caplog, limit, start, message):
    def trickle(handler):
        handler.wfile.write(start)
        while not release.wait(0.1):
            handler.wfile.write(b"a")

    release, server.answers = threading.Event(), [trickle]
    monkeypatch.setenv(limit, "1")
    found = source_file("ab" * 20, "/a.c")
    release.set()
    assert found is None and message in caplog.text and not cached(cache)


def test_headers_follow_a_redirect_only_within_their_origin(server, profile, tmp_path, monkeypatch):
    (tmp_path / "headers").write_text("Private-Token: secret\n")
    monkeypatch.setenv("DEBUGINFOD_HEADERS_FILE", str(tmp_path / "headers"))
    tokens = []

    def redirect_to(host):
        def answer(request):
            tokens.append(request.headers["Private-Token"])
            request.send_response(302)
            request.send_header("Location", f"http://{host}:{server.server_port}/moved")
            request.end_headers()

        return answer

    server.answers = [*map(redirect_to, ("127.0.0.1", "localhost", "localhost")), 404]
    symbolized(profile)
    assert tokens == ["secret", "secret", None]


@pytest.mark.parametrize(("password", "is_valid"), [("s3cret", True), ("s3cret/x", False)])
def test_a_password_reaches_no_log(server, profile, monkeypatch, caplog, password, is_valid):
    monkeypatch.setenv("DEBUGINFOD_URLS", f"http://ci:{password}@127.0.0.1:{server.server_port}")
    with caplog.at_level("DEBUG"):
        result = symbolized(profile)
    assert "127.0.0.1" in caplog.text
    assert "s3cret" not in caplog.text + str(result.diagnose())
    if is_valid:
        assert server.headers["Authorization"] == "Basic Y2k6czNjcmV0"


@pytest.mark.parametrize("is_shared", [False, True])
def test_downloads_are_private_in_an_old_cache_too(server, builds, profile, cache, is_shared):
    (old := cache / ("ab" * 20)).mkdir(parents=True)
    if is_shared:
        (cache / "notes").touch()
    for folder in (cache, old):
        folder.chmod(0o755)
    server.answers = [builds["ran"].read_bytes()]
    assert "hot" in functions(symbolized(profile))
    download = cache / build_id_of(builds["ran"]) / "executable"
    assert download.stat().st_mode & 0o777 == 0o600
    modes = cache.stat().st_mode & 0o777, old.stat().st_mode & 0o777
    assert modes == ((0o755, 0o700) if is_shared else (0o700, 0o755))
