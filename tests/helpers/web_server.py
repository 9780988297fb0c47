"""A web server on loopback that answers range requests, and misbehaves when it is told to."""

import http.server
import re
import socket
import threading
import zlib
from collections import namedtuple

Request = namedtuple("Request", "method target start stop headers")


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(span[1]), int(span[2]) + 1 if span[2] else None) if span else (0, None)
        self.asked = Request(self.command, self.path, start, stop, self.headers)
        server.requests.append(self.asked)
        if not server.hook(self):
            self.serve_file(ranged=span and server.ranges)

    do_HEAD = do_GET

    def serve_file(self, *, ranged=True, cut=None):
        """`cut` is how many bytes are sent before the connection is dropped."""
        data = self.server.files.get(self.path.partition("?")[0])
        if data is None:
            return self.reply(404)
        headers = {"ETag": self.server.tag(data)}
        if not ranged:
            return self.reply(200, data, headers, cut)
        start, stop = self.asked.start, min(self.asked.stop or len(data), len(data))
        if start >= len(data):
            return self.reply(416, b"", {"Content-Range": f"bytes */{len(data)}"})
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
        return self.reply(206, memoryview(data)[start:stop], headers, cut)

    def reply(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.server.sent.append(len(body[:cut]))
            self.wfile.write(body[:cut])
        if cut is not None:
            self.connection.shutdown(socket.SHUT_WR)
            self.close_connection = True
        return True


class WebServer(http.server.ThreadingHTTPServer):
    """Serves `files`, by path. `hook(handler)` returns True if it has answered a request."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests, self.sent = {}, [], []
        self.ranges = True
        self.hook = lambda handler: False
        self.tag = lambda data: f'"{zlib.crc32(data[:4096])}"'
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *arguments):
        """Clients hang up when they have seen enough."""

    def put(self, name, data):
        self.files["/" + name] = data
        return f"{self.url}/{name}"

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
