"""Serves a folder on loopback as an object store would, from a process of its own."""

import contextlib
import http.server
import multiprocessing
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple


class Server(NamedTuple):
    url: str
    delay: Any  # `.value` is the seconds added to each request
    sent: Any  # `.value` is the bytes sent so far


def _serve(folder: Path, delay: Any, sent: Any, port: Any) -> None:
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, *_: Any) -> None:
            pass

        def do_GET(self) -> None:
            time.sleep(delay.value)
            path = folder / Path(self.path).name
            if not path.is_file():
                self.send_error(404)
                return
            size = path.stat().st_size
            span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            start = int(span[1]) if span else 0
            stop = min(size, int(span[2]) + 1) if span and span[2] else size
            self.send_response(206 if span else 200)
            self.send_header("ETag", f'"{size}"')
            self.send_header("Content-Length", str(stop - start))
            if span:
                self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
            self.end_headers()
            if self.command == "GET":
                with sent.get_lock():
                    sent.value += stop - start
                with path.open("rb") as file, contextlib.suppress(ConnectionError):
                    self.connection.sendfile(file, start, stop - start)

        do_HEAD = do_GET

    class Listener(http.server.ThreadingHTTPServer):
        request_queue_size = 256

    server = Listener(("127.0.0.1", 0), Handler)
    port.put(server.server_port)
    server.serve_forever()


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[Server]:
    context = multiprocessing.get_context("spawn")
    delay, sent, port = context.Value("d"), context.Value("q"), context.Queue()
    process = context.Process(target=_serve, args=(folder, delay, sent, port), daemon=True)
    process.start()
    try:
        yield Server(f"http://127.0.0.1:{port.get(timeout=60)}", delay, sent)
    finally:
        process.kill()
        process.join()
