import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from feedhorn.datasets import download


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`. Each request takes the next of `server.faults`, then none."""

    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((self.path, start))
        fault = server.faults.pop(0) if server.faults else None
        if self.path.startswith("/moved/"):
            self.send_response(302)
            self.send_header("Location", self.path.removeprefix("/moved"))
            return self.end_headers()
        body = server.files.get(self.path[1:])
        if body is None or isinstance(fault, int) or start >= len(body):
            return self.send_error(404 if body is None else fault or 416)
        start = 0 if server.ignores_range else start
        body = {"html": b"<html>Sign in</html>", "wrong": body[::-1]}.get(fault, body)[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if fault in ("drop", "stall") else body)
        if fault == "stall":
            server.finished.wait()

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    """An HTTP server on loopback, which is also the mirror."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.requests, server.ignores_range = {}, [], [], False
        server.url, server.finished = f"http://127.0.0.1:{server.server_port}", threading.Event()
        monkeypatch.setenv("FEEDHORN_MIRROR", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "PAUSE", 0)
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        yield server
        server.finished.set()
        server.shutdown()
        thread.join()
