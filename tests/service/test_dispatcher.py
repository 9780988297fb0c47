"""The dispatcher alone, with a transport whose replies the test controls."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from sdbs.service._common.messages import NOBODY, JobTerms, Outcome, Request, Sharing
from sdbs.service._dispatcher.dispatcher import Dispatcher
from sdbs.service._dispatcher.supervisor import START_SECONDS
from sdbs.service._transports.transport import Options


class DyingLink:
    """Like a socket's, its first call after a death fails every reply, on the caller's thread."""

    def __init__(self, calls_left):
        self.calls_left, self.calls, self.waiting = calls_left, [], []

    def call(self, method, *_):
        self.calls.append(method)
        self.waiting.append(reply := Future())
        self.calls_left -= 1
        while self.calls_left < 0 and self.waiting:
            self.waiting.pop().set_exception(ConnectionError("the connection was closed"))
        return reply

    def close(self):
        pass


def start(links, replacement=None):
    """The first workers start at once. Any later one starts when the future `replacement` ends."""
    launched = set()

    def launch(serial, *_):
        started = replacement if serial in launched else None
        if not started:
            (started := Future()).set_result((f"host:{serial + 1}", serial, "machine"))
        launched.add(serial)
        return SimpleNamespace(started=started, locator=serial, kill=lambda: None)

    transport = SimpleNamespace(
        piece_seconds=0.01,
        piece_bytes=1 << 20,
        launch=launch,
        connect=links.__getitem__,
        sees_exits=True,
    )
    dispatcher = Dispatcher(transport, Options())
    admitted = [dispatcher.on_add_worker() for _ in links]
    dispatcher.run(lambda: not all(reply.done() for reply in admitted))
    return dispatcher


def join(dispatcher, number):
    terms = JobTerms(f"dataset {number}", "dynamic", Sharing.PRIVATE, 1, False)
    request = Request("session", f"reader {number}", "machine", None, terms, 0, 0, 0, 0, 0, 999, 0)
    return dispatcher.on_join(request, b"graph").client


@pytest.mark.parametrize("calls_before_death", range(12))
def test_a_worker_that_dies_between_any_two_calls_costs_only_itself(calls_before_death):
    dying, sound = DyingLink(calls_before_death), DyingLink(10**9)
    dispatcher = start([dying, sound])
    for number in range(4):
        client = join(dispatcher, number)
        assert client != NOBODY
        dispatcher.on_leave(client)
        dispatcher.on_forget("session", f"reader {number}")
    assert dispatcher.on_ping() == Options()
    assert [each["state"] for each in dispatcher.on_state()["workers"]] == ["starting", "running"]
    assert sound.calls.count("cleanup") == sound.calls.count("forget") == 4


@pytest.mark.parametrize("fate", ["starts", "fails", "is stopped", "never starts"])
def test_a_client_waits_for_the_only_workers_replacement_while_that_starts(fate):
    def gives_up_within(seconds):
        for _ in range(int(seconds)):
            dispatcher.on_session_beat("session")
            dispatcher._tick(1)
        return dispatcher._state.client_view(client)[1] == Outcome.NO_WORKERS

    links, replacement, timeout = [DyingLink(0)], Future(), Options.worker_timeout
    dispatcher = start(links, replacement)
    client = join(dispatcher, 0)
    assert not gives_up_within(START_SECONDS - 1)
    if fate == "starts":
        links[0] = DyingLink(10**9)
        replacement.set_result(("host:1", 0, "machine"))
        assert "make" in links[0].calls
        return
    if fate == "fails":
        replacement.set_exception(ConnectionError("it exited"))
    elif fate == "is stopped":
        dispatcher.on_stop_workers(None)
    assert not gives_up_within(timeout - 2)
    assert gives_up_within(5)
