"""One model behind each server, on loopback: `python -m benchmarks.servers NAME PORT BATCH`.

All use the tokenizer and model of the FastAPI example, on one PyTorch thread. They take a text,
return its embedding as JSON, and give up on a request after the example's timeout.
"""

import functools
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.harness import peer

HOST = "127.0.0.1"
WAIT_MS = 1  # for which the peers collect a batch
example = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parent.parent / "examples" / "fastapi_server.py"))
)


@functools.cache
def load() -> tuple[Any, Any]:
    import torch

    torch.set_num_threads(1)  # the server and the client need the rest
    return example.load(example.MODEL)


def embed_texts(texts: list[str] | str) -> list[Any]:
    """What the peers run: each batch is padded to its longest text."""
    if isinstance(texts, str):  # as it is with a batch size of 1
        return embed_texts([texts])[0]
    tokenize, encode = load()
    rows = list(map(tokenize, texts))
    ids = np.full((len(rows), max(map(len, rows))), example.PAD)
    for padded, row in zip(ids, rows, strict=True):
        padded[: len(row)] = row
    return encode(ids).tolist()


def serve_sdbs(port: int, _: int) -> None:
    tokenize, encode = load()
    app = example.make_app(tokenize, example.make_queue(encode))
    example.uvicorn.run(app, host=HOST, port=port, access_log=False)


# Their workers are new processes, which find these classes by name.
litserve = peer("litserve")
mosec = peer("mosec")


class LitEmbedder(litserve.LitAPI if litserve else object):
    def setup(self, device: str) -> None:
        load()

    def decode_request(self, request: dict[str, str]) -> str:
        return request["text"]

    def predict(self, texts: list[str] | str) -> Any:
        return embed_texts(texts)

    def encode_response(self, output: list[float]) -> Any:
        return output


class MosecEmbedder(mosec.Worker if mosec else object):
    def __init__(self) -> None:
        super().__init__()
        load()

    def deserialize(self, data: bytes) -> str:
        return data.decode()

    def forward(self, texts: list[str] | str) -> Any:
        return embed_texts(texts)


def serve_litserve(port: int, batch: int) -> None:
    api = LitEmbedder(batch, batch_timeout=WAIT_MS / 1000 if batch > 1 else 0, api_path="/embed")
    server = litserve.LitServer(api, accelerator="cpu", timeout=example.TIMEOUT)
    server.run(HOST, port, log_level="error", generate_client_file=False)


def serve_mosec(port: int, batch: int) -> None:
    timeout = round(1000 * example.TIMEOUT)
    sys.argv[1:] = f"--address {HOST} --port {port} --timeout {timeout} --log-level error".split()
    server = mosec.Server()
    server.append_worker(MosecEmbedder, max_batch_size=batch, max_wait_time=WAIT_MS, route="/embed")
    server.run()


if __name__ == "__main__":
    name, port, batch = sys.argv[1:]
    serve = {"sdbs": serve_sdbs, "litserve": serve_litserve, "mosec": serve_mosec}[name]
    serve(int(port), int(batch))
