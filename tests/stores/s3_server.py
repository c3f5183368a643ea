"""moto's S3 server on this machine, with short pages and with faults on demand."""

import logging
import socket
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import get_canned_acl, s3_backends
from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request

KEY, SECRET = "DUMMYKEYID0123", "dummy/secret+0123"
PAGE = 7


class S3:
    """`fault(key, attempt)` may return "drop", "cut", "stall" or an HTTP status, for a request for an object."""

    def __init__(self):
        self._app, self._lock = create_backend_app("s3"), threading.Lock()
        self.backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self.backend.create_bucket("bucket", "us-east-1")
        self.server = make_server("127.0.0.1", 0, self, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self.server.port}"
        self.options = {
            "endpoint_url": self.endpoint,
            "key": KEY,
            "secret": SECRET,
            "client_kwargs": {"region_name": "us-east-1"},
            "config_kwargs": {"retries": {"total_max_attempts": 1}},  # So that the retries counted are feedhorn's.
        }
        self.public = get_canned_acl("public-read")
        self.reset()

    def reset(self):
        self.heads, self.requests, self.region = 0, [], None
        self.latency, self.fault = 0, lambda key, attempt: None
        self.gets, self.pages, self.sent, self.in_flight, self.most_in_flight = Counter(), 0, 0, 0, 0

    def put(self, key, content):
        self.backend.put_object("bucket", key, content)

    def upload(self, folder, prefix):
        for path in filter(Path.is_file, folder.rglob("*")):
            self.put(f"{prefix}/{path.relative_to(folder).as_posix()}", path.read_bytes())
        return f"s3://bucket/{prefix}"

    def __call__(self, environ, start_response):
        key, fault = environ["PATH_INFO"].removeprefix("/bucket/"), None
        self.heads += environ["REQUEST_METHOD"] == "HEAD"
        listing = "list-type" in environ["QUERY_STRING"]
        if listing and "max-keys" not in environ["QUERY_STRING"]:
            environ["QUERY_STRING"] += f"&max-keys={PAGE}"
            self.pages += 1
            fault = self.fault("listing", self.pages)
        elif environ["REQUEST_METHOD"] == "GET" and not listing:
            with self._lock:
                self.gets[key] += 1
                self.requests.append(Request(dict(environ)))
                self.in_flight += 1
                self.most_in_flight, fault = max(self.most_in_flight, self.in_flight), self.fault(key, self.gets[key])
            time.sleep(1 if fault == "stall" else self.latency)
            with self._lock:
                self.in_flight -= 1
        if self.region and f"/{self.region}/s3/" not in environ["HTTP_AUTHORIZATION"]:
            start_response("400 Bad Request", [("Content-Type", "application/xml")])
            return [f"<Error><Code>AuthorizationHeaderMalformed</Code><Region>{self.region}</Region></Error>".encode()]
        if isinstance(fault, int):
            code = {403: "SignatureDoesNotMatch", 404: "NoSuchKey", 503: "SlowDown"}[fault]
            start_response(f"{fault} {code}", [("Content-Type", "application/xml")])
            # A real store may repeat what it was sent.
            echo = f"{environ.get('HTTP_AUTHORIZATION')} {environ['QUERY_STRING']}".replace("&", " ")
            return [f"<Error><Code>{code}</Code><Message>{echo}</Message></Error>".encode()]
        if fault == "drop":
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        with self._lock:  # moto's objects have one file position.
            body = b"".join(self._app(environ, start_response))
            self.sent += len(body)
        return [body[: len(body) // 2] if fault == "cut" else body]


@contextmanager
def serving():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = S3()
    thread = threading.Thread(target=s3.server.serve_forever, args=(0.05,), daemon=True)
    thread.start()
    try:
        yield s3
    finally:
        s3.server.shutdown()
        thread.join()
        s3.server.server_close()
