"""A folder served as an S3 bucket on this machine, with each answer delayed: `slow_store FOLDER SECONDS`.

It knows only listing and reading. A full server, such as moto's, would take more of the cores than the loader does.
"""

import asyncio
import sys
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

PAGE = 1000


class Connection(asyncio.Protocol):
    def __init__(self, objects: dict[str, bytes], latency: float) -> None:
        self.objects, self.latency, self.received = objects, latency, b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.received += data
        if self.received.endswith(b"\r\n\r\n"):
            target, self.received = self.received.split(b" ", 2)[1].decode(), b""
            asyncio.get_running_loop().call_later(self.latency, self.answer, target)

    def answer(self, target: str) -> None:
        url = urlsplit(target)
        body = self.page(parse_qs(url.query)) if "list-type" in url.query else self.objects[unquote(url.path)[8:]]
        self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    def page(self, query: dict[str, list[str]]) -> bytes:
        keys = [key for key in self.objects if key.startswith(query.get("prefix", [""])[0])]
        end = int(query.get("continuation-token", [0])[0]) + PAGE
        entries = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{len(self.objects[key])}</Size><ETag>1</ETag></Contents>"
            for key in keys[end - PAGE : end]
        )
        more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{end}</NextContinuationToken>" * (
            end < len(keys)
        )
        return f"<ListBucketResult>{more}{entries}</ListBucketResult>".encode()


async def serve(folder: Path, latency: float) -> None:
    objects = {path.relative_to(folder).as_posix(): path.read_bytes() for path in sorted(folder.rglob("*.jpg"))}
    server = await asyncio.get_running_loop().create_server(lambda: Connection(objects, latency), "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1]), float(sys.argv[2])))
