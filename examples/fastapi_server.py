"""Text embeddings under FastAPI and uvicorn, with what a server needs under load.

    pip install '.[serving]'
    python examples/fastapi_server.py
    curl -d 'A man is playing a guitar.' http://127.0.0.1:8000/embed
    curl -d 'This one can wait.' 'http://127.0.0.1:8000/embed?bulk=true'
    curl http://127.0.0.1:8000/metrics

Texts of like length share a batch. A request that finds no room, or cannot start in time, gets 503.
One whose client hangs up leaves the queue.
"""

import argparse
import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
import prometheus_client
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse

import sdbs

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_LENGTH = 256  # tokens; a longer text is cut
MAX_TOKENS = 512  # in a batch. This suits a CPU, and a GPU wants far more
MAX_BODY = 1 << 16
PAD = -1  # no token has this id
TIMEOUT = 1.0

Tokenizer = Callable[[str], np.ndarray]
Encoder = Callable[[np.ndarray], np.ndarray]


def load(name: str) -> tuple[Tokenizer, Encoder]:
    """Functions from a text to its ids, and from a padded batch of ids to embeddings."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)

    def tokenize(text: str) -> np.ndarray:
        return np.array(tokenizer.encode(text, truncation=True, max_length=MAX_LENGTH))

    @torch.inference_mode()
    def encode(padded: np.ndarray) -> np.ndarray:
        ids = torch.from_numpy(padded)
        real = ids != PAD
        states = model(input_ids=ids * real, attention_mask=real).last_hidden_state
        return torch.nn.functional.normalize((states * real[..., None]).sum(1)).numpy()

    encode(tokenize("The first call is slow.")[None])
    return tokenize, encode


def make_queue(encode: Encoder) -> sdbs.Queue:
    return sdbs.batched(encode, pad=PAD, max_tokens=MAX_TOKENS)


async def read_text(request: Request) -> str:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise HTTPException(413, f"the text is over {MAX_BODY} bytes")
    try:
        return body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise HTTPException(400, f"the body must be UTF-8 text: {error}") from None


async def while_connected(request: Request, work: Awaitable[Any]) -> Any:
    """FastAPI lets a handler run on after its client hangs up, so this cancels the work then."""
    task = asyncio.ensure_future(work)
    hang_up = asyncio.ensure_future(request.receive())  # all that can come after the body
    try:
        await asyncio.wait([task, hang_up], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise HTTPException(499, "the client hung up")
        return task.result()
    finally:
        task.cancel()
        hang_up.cancel()


def make_app(tokenize: Tokenizer, queue: sdbs.Queue, timeout: float = TIMEOUT) -> FastAPI:
    app, registry = FastAPI(), prometheus_client.CollectorRegistry()
    registry.register(sdbs.prometheus.Collector(embed=queue))

    @app.post("/embed")
    async def embed(request: Request, bulk: bool = False) -> Response:
        ids = tokenize(await read_text(request))
        call = queue.acall(ids, block=False, timeout=timeout, priority=-1 if bulk else 0)
        try:
            embedding = await while_connected(request, call)
        except (sdbs.QueueFullError, TimeoutError) as error:
            raise HTTPException(503, str(error), {"Retry-After": "1"}) from None
        return JSONResponse(embedding.tolist())

    @app.get("/metrics")
    async def metrics() -> Response:
        text = prometheus_client.generate_latest(registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve text embeddings on 127.0.0.1.")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    tokenize, encode = load(arguments.model)
    with make_queue(encode) as queue:
        app = make_app(tokenize, queue)
        uvicorn.run(app, host="127.0.0.1", port=arguments.port, access_log=False)


if __name__ == "__main__":
    main()
