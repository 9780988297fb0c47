"""A real model on texts of mixed lengths: the queue alone, then whole servers beside peers."""

import asyncio
import contextlib
import importlib.util
import itertools
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import sdbs
from benchmarks.harness import Contender, rate_of

NEEDED = ("aiohttp", "fastapi", "prometheus_client", "torch", "transformers", "uvicorn")
PEERS = ("litserve", "mosec")
PEER_BATCH_SIZE = 4  # larger batches lose more to padding than they gain
LOADS = (0.5, 0.9, 1.5)
CLIENTS = 16
CAPACITY_SECONDS = 4
LOAD_SECONDS = 8
WORDS = ("the", "old", "sailor", "painted", "a", "green", "boat", "before", "dawn", "in", "spring")


def make_texts(count: int) -> list[str]:
    """Each word is one token. Lengths are log-normal, with a median of 20 words."""
    draw = random.Random(0)
    lengths = (min(1 + int(draw.lognormvariate(3, 0.8)), 254) for _ in range(count))
    return [" ".join(draw.choices(WORDS, k=length)) for length in lengths]


def race_padding() -> None:
    from benchmarks.servers import example, load

    tokenize, encode = load()
    rows = list(map(tokenize, make_texts(300)))
    queues = {
        "max_tokens": example.make_queue(encode),
        "pad alone": sdbs.batched(encode, pad=example.PAD),
        "no batching": sdbs.batched(encode, pad=example.PAD, max_batch_size=1),
    }

    def all_at_once(queue: sdbs.Queue) -> Contender:
        return lambda: len([future.result() for future in list(map(queue.submit, rows))])

    # One run each, since `load` has warmed the model up and padding alone takes half a minute.
    print(f"\n{len(rows)} texts at once")
    rates = {}
    for name, queue in queues.items():
        rates[name] = rate_of(all_at_once(queue))
        stats = queue.stats()
        print(
            f"  {name:<14}{rates[name]:>6.1f} texts/s, {stats.padded_tokens / stats.tokens:.2f}x "
            f"the real tokens; max_tokens is {rates['max_tokens'] / rates[name]:.2f}x",
            flush=True,
        )


class Server(NamedTuple):
    name: str
    batch: int
    port: int
    group: int
    """Of its processes."""

    def __str__(self) -> str:
        return f"{self.name}, batches of {self.batch}" if self.batch else self.name


@contextlib.contextmanager
def running(name: str, batch: int = 0) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", "benchmarks.servers", name, str(port), str(batch)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **quiet) as process:
        server = Server(name, batch, port, process.pid)
        try:
            give_up = time.monotonic() + 300
            while not asyncio.run(offer(server, [0.0])):
                if process.poll() is not None or time.monotonic() > give_up:
                    raise RuntimeError(f"no answer from {' '.join(command)}")
                time.sleep(1)
            os.killpg(server.group, signal.SIGSTOP)
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with its workers


@contextlib.contextmanager
def awake(server: Server) -> Iterator[None]:
    """A server is stopped outside its turn, since one that polls would slow the others."""
    os.killpg(server.group, signal.SIGCONT)
    try:
        time.sleep(0.2)
        yield
    finally:
        os.killpg(server.group, signal.SIGSTOP)


def new_session() -> Any:
    import aiohttp

    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def request(session: Any, server: Server, text: str) -> bool:
    """Whether it was served."""
    import aiohttp

    body = {"json": {"text": text}} if server.name == "litserve" else {"data": text.encode()}
    with contextlib.suppress(aiohttp.ClientConnectionError):
        async with session.post(f"http://127.0.0.1:{server.port}/embed", **body) as response:
            if response.status == 200:
                assert len(await response.json(content_type=None)) == 384
                return True
            await response.read()
    return False


async def capacity(server: Server) -> float:
    """Requests a second, from clients that each wait for their answer."""
    texts, served = itertools.cycle(make_texts(2000)), 0

    async def client() -> None:
        nonlocal served
        while time.monotonic() < began + CAPACITY_SECONDS:
            answered = await request(session, server, next(texts))
            served += answered

    async with new_session() as session:
        began = time.monotonic()
        await asyncio.gather(*(client() for _ in range(CLIENTS)))
        return served / (time.monotonic() - began)


async def offer(server: Server, times: list[float]) -> list[tuple[float, float]]:
    """Send a request at each time, whatever became of the others. Returns when each that was
    served was due, and when it was answered."""

    async def one(due: float, text: str) -> tuple[float, float] | None:
        await asyncio.sleep(began + due - time.monotonic())
        return (due, time.monotonic() - began) if await request(session, server, text) else None

    texts = make_texts(len(times))
    async with new_session() as session:
        began = time.monotonic()
        return list(filter(None, await asyncio.gather(*map(one, times, texts))))


def race_load(servers: list[Server], rate: float) -> None:
    """Every server gets the same texts at the same random times."""
    draw = random.Random(0)
    times = sorted(draw.uniform(0, LOAD_SECONDS) for _ in range(round(rate * LOAD_SECONDS)))
    for server in servers:
        with awake(server):
            due, answered = np.array(asyncio.run(offer(server, times))).T
        median, tail = np.percentile(1000 * (answered - due), [50, 99])
        print(
            f"  {server!s:<26}{len(due) / max(answered.max(), LOAD_SECONDS):>6.1f} requests/s, "
            f"{len(due) / len(times):>4.0%} served, median {median:.0f} ms, 99% {tail:.0f} ms",
            flush=True,
        )


def race_capacity(servers: list[Server]) -> float:
    """Returns that of the best peer."""
    rates = []
    for server in servers:
        with awake(server):
            rates.append(asyncio.run(capacity(server)))
        print(f"  {server!s:<26}{rates[-1]:>6.1f} requests/s", flush=True)
    return max(rates[1:])


def race_servers(peers: list[str]) -> None:
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(running("sdbs"))]
        servers += [stack.enter_context(running(name, PEER_BATCH_SIZE)) for name in peers]
        print(f"\nWhole servers, with {CLIENTS} clients")
        rate = race_capacity(servers)
        for load in LOADS:
            print(f"At {load:.0%} of the best peer's capacity")
            race_load(servers, load * rate)


def main() -> None:
    if missing := [module for module in NEEDED if not importlib.util.find_spec(module)]:
        print(f"\nServing is skipped without {', '.join(missing)}")
        return
    race_padding()
    if peers := list(filter(importlib.util.find_spec, PEERS)):
        race_servers(peers)
