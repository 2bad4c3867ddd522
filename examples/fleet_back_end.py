"""The back end of a continuous profiler: `python fleet_back_end.py STORE [PORT]`.

It takes OTLP profiles over HTTP on loopback, as protobuf or JSON, and returns them named from a
folder of binaries and debug files. A real one would pass them on to where profiles are kept.

    curl --data-binary @request.otlp localhost:4318/v1development/profiles > named.otlp
    curl -X POST localhost:4318/uploaded/BUILD_ID    # once a file has been added to STORE
"""

import io
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import symbolizer

LARGEST_REQUEST = 64 << 20
s = symbolizer.Symbolizer(search=sys.argv[1], strict=True, memory_limit=512 << 20)


def named(request: bytes) -> bytes:
    profile, output = symbolizer.read_profile(io.BytesIO(request)), io.BytesIO()
    s.symbolize(profile, lines=True).write(output, "otlp")
    return output.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        size = self.headers.get("Content-Length", "0")
        try:
            if not size.isdecimal() or int(size) > LARGEST_REQUEST:
                self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            elif self.path == "/v1development/profiles":
                self.reply(named(self.rfile.read(int(size))))
            elif self.path.startswith("/uploaded/"):
                s.forget(self.path.removeprefix("/uploaded/"))
                self.reply(b"")
            else:
                self.send_error(HTTPStatus.NOT_FOUND)
        except symbolizer.Error as error:
            self.send_error(HTTPStatus.BAD_REQUEST, explain=str(error))

    def reply(self, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        kind = "json" if body.startswith(b"{") else "x-protobuf"
        self.send_header("Content-Type", f"application/{kind}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


port = int(sys.argv[2]) if len(sys.argv) > 2 else 4318
with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
    print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
