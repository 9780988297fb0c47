"""The FastAPI example under uvicorn on loopback, around a stand-in for the model."""

import http.client
import json
import runpy
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support import PATIENCE, ROOT, require


def tokenize(text):
    return np.array([0, *text.encode()])


def encode(ids):
    return np.stack([(ids >= 0).sum(1), ids.clip(0).sum(1)], 1)


@pytest.fixture
def server(gate):
    """Its model holds each batch until `model.open()`."""
    require("fastapi"), require("prometheus_client")
    uvicorn = require("uvicorn")
    example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "fastapi_server.py")))
    model = gate(encode)
    with example.make_queue(model) as queue, socket.create_server(("127.0.0.1", 0)) as listening:
        app = example.make_app(tokenize, queue, PATIENCE)
        running = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=running.run, args=([listening],))
        thread.start()
        yield SimpleNamespace(port=listening.getsockname()[1], queue=queue, model=model)
        model.open()
        running.should_exit = True
        thread.join()


def send(server, body, path="/embed"):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
    connection.request("GET" if body is None else "POST", path, body)
    return connection


def ask(server, body, path="/embed"):
    connection = send(server, body, path)
    response = connection.getresponse()
    answer = response.status, response.read().decode()
    connection.close()
    return answer


def occupy(server):
    server.queue.submit(tokenize("running"))
    server.model.await_arrival()


def test_each_request_gets_its_own_embedding_and_is_counted(server):
    server.model.open()
    texts = [b"", "naïve 文".encode(), *(b"x" * n for n in range(1, 200, 10))]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda text: json.loads(ask(server, text)[1]), texts))
    assert answers == [[len(text) + 1, sum(text)] for text in texts]
    assert [ask(server, body)[0] for body in (b"\xff", b"x" * 70_000)] == [400, 413]
    metrics = ask(server, None, "/metrics")[1]
    assert 'sdbs_queue_tasks_total{outcome="completed",queue="embed"} 22.0' in metrics


def test_overload_gets_503_but_bulk_work_leaves_room(server, until):
    occupy(server)
    for _ in range(server.queue.capacity):
        server.queue.submit(tokenize("bulk"), priority=-1)
    assert ask(server, b"a", "/embed?bulk=true")[0] == 503
    with ThreadPoolExecutor() as pool:
        pressing = pool.submit(ask, server, b"a")
        until(lambda: server.queue.enqueued_tasks == 321)
        server.model.open()
    assert pressing.result() == (200, "[2,97]")


def test_a_client_that_hangs_up_leaves_the_queue(server, until, caplog):
    occupy(server)
    connection = send(server, b"never mind")
    until(lambda: server.queue.enqueued_tasks == 1)
    connection.close()
    until(lambda: server.queue.stats().cancelled == 1)
    assert ask(server, None, "/metrics")[0] == 200
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
