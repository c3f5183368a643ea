"""A folder served as an S3 bucket on this machine, with each answer delayed: `slow_store FOLDER SECONDS`.

It stands for another machine, yet takes its time from the loader's cores. So it knows only listing and reading, and
leaves the sending to the kernel. A full server, such as moto's, would take more of the cores than the loader does.
"""

import os
import re
import selectors
import socket
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, unquote
from xml.sax.saxutils import escape

PAGE = 1000
RANGE = re.compile(rb"\r\nrange: bytes=(\d+)-(\d+)", re.IGNORECASE)


class Bucket:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sizes = {
            path.relative_to(folder).as_posix(): path.stat().st_size for path in sorted(folder.rglob("*.jpg"))
        }

    def answer(self, connection: socket.socket, request: bytes) -> None:
        path, _, query = request.split(b" ", 2)[1].decode().partition("?")
        if query:
            page = self.page(parse_qs(query))
            return connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(page), page))
        size = self.sizes[key := unquote(path).removeprefix("/bucket/")]
        status, start, end = b"200 OK", 0, size
        if span := RANGE.search(request):
            start, end = int(span[1]), min(int(span[2]) + 1, size)
            status = b"206 Partial Content\r\nContent-Range: bytes %d-%d/%d" % (start, end - 1, size)
        connection.sendall(b"HTTP/1.1 %b\r\nContent-Length: %d\r\n\r\n" % (status, end - start), socket.MSG_MORE)
        file = os.open(f"{self.folder}/{key}", os.O_RDONLY)
        try:
            while start < end:
                start += os.sendfile(connection.fileno(), file, start, end - start)
        finally:
            os.close(file)

    def page(self, query: dict[str, list[str]]) -> bytes:
        keys = [key for key in self.sizes if key.startswith(query.get("prefix", [""])[0])]
        end = int(query.get("continuation-token", [0])[0]) + PAGE
        entries = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{self.sizes[key]}</Size><ETag>1</ETag></Contents>"
            for key in keys[end - PAGE : end]
        )
        more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{end}</NextContinuationToken>"
        return f"<ListBucketResult>{more if end < len(keys) else ''}{entries}</ListBucketResult>".encode()


def serve(bucket: Bucket, latency: float) -> None:
    server, selector = socket.create_server(("127.0.0.1", 0), backlog=1024), selectors.DefaultSelector()
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    selector.register(server, selectors.EVENT_READ)
    print(server.getsockname()[1], flush=True)
    waiting: deque[tuple[float, socket.socket, bytes]] = deque()
    while True:
        for ready, _ in selector.select(waiting[0][0] - time.monotonic() if waiting else None):
            connection, request = ready.fileobj, ready.data
            if connection is server:
                selector.register(server.accept()[0], selectors.EVENT_READ, bytearray())
                continue
            received = b""
            with suppress(ConnectionError):
                received = connection.recv(8192)
            request += received
            if not received:
                selector.unregister(connection).fileobj.close()
            elif request.endswith(b"\r\n\r\n"):
                waiting.append((time.monotonic() + latency, connection, bytes(request)))
                request.clear()
        while waiting and waiting[0][0] <= time.monotonic():
            with suppress(OSError):  # The client has gone.
                bucket.answer(*waiting.popleft()[1:])


if __name__ == "__main__":
    serve(Bucket(Path(sys.argv[1])), float(sys.argv[2]))
