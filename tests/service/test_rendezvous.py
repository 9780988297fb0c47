import gc
import os
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from clusters import eventually
from support import PATIENCE

import sdbs
from sdbs.service import Key, Received, Rendezvous
from sdbs.service._common.remote import RemoteRendezvous
from sdbs.service._worker.worker import Worker

KEY = Key("host:0", 0xABC, "host:1", "rows", 2, 3)


class Value:
    pass


def test_a_key_prints_and_parses():
    assert str(KEY) == "host:0;0000000000000abc;host:1;rows;2:3"
    assert Key.parse(str(KEY)) == KEY
    assert str(Key("a", 2**64 - 1, "b", "c")) == "a;ffffffffffffffff;b;c;0:0"


@pytest.mark.parametrize(
    "text", ["", "a;abc;b;c;0:0", str(KEY) + ";", str(KEY) + "\n", str(KEY)[6:], str(KEY)[:-2]]
)
def test_a_malformed_key_is_refused(text):
    with pytest.raises(ValueError, match="not a key"):
        Key.parse(text)


def test_a_key_that_would_not_parse_cannot_be_made():
    with pytest.raises(ValueError, match="name must not"):
        Key("a", 1, "b", "c;d")


def test_send_first_with_context_and_in_order():
    rendezvous, context = Rendezvous(), Value()
    rendezvous.send(1, KEY, "a", context=context)
    rendezvous.send(2, KEY, "another step")
    rendezvous.send(1, str(KEY), None, dead=True)
    assert rendezvous.recv(1, KEY) == Received("a", False, context)
    assert rendezvous.recv(1, KEY) == Received(None, True, None)


def test_receive_first_and_in_order():
    rendezvous = Rendezvous()
    first, cancelled, second = (rendezvous.recv_async(1, KEY) for _ in range(3))
    assert not first.done() and cancelled.cancel()
    rendezvous.send(1, KEY, "a")
    rendezvous.send(1, KEY, "b")
    assert (first.result(0).value, second.result(0).value) == ("a", "b")


def test_a_timeout_loses_nothing():
    rendezvous = Rendezvous()
    with pytest.raises(TimeoutError, match="step 1"):
        rendezvous.recv(1, KEY, timeout=0.001)
    rendezvous.send(1, KEY, "a")
    assert rendezvous.recv(1, KEY, timeout=0).value == "a"


def test_an_abort_reaches_waiting_and_later_calls_with_the_first_reason():
    rendezvous = Rendezvous()
    waiting, other_step = rendezvous.recv_async(1, KEY), rendezvous.recv_async(2, KEY)
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(rendezvous.recv, 1, KEY)
        rendezvous.abort(1, "first")
    rendezvous.abort(1, "second")
    later = lambda: rendezvous.recv(1, KEY), lambda: rendezvous.send(1, KEY, "a")
    for call in waiting.result, blocked.result, *later:
        with pytest.raises(sdbs.AbortedError, match=r"^first$"):
            call()
    assert not other_step.done()


@pytest.mark.parametrize("everything", [False, True])
def test_cleaning_up_aborts_and_frees(everything):
    rendezvous, value = Rendezvous(), Value()
    rendezvous.send(1, "unread", value)
    value = weakref.ref(value)
    waiting = [rendezvous.recv_async(step, KEY) for step in (1, 2)]
    rendezvous.cleanup_all() if everything else rendezvous.cleanup(1)
    assert value() is None
    assert [future.done() for future in waiting] == [True, everything]
    for call in waiting[0].result, lambda: rendezvous.recv(1, "unread"):
        with pytest.raises(sdbs.AbortedError, match="cleaned up"):
            call()
    rendezvous.send(3, KEY, "a new step")
    assert rendezvous.recv(3, KEY).value == "a new step"


def test_each_value_reaches_exactly_one_of_many_threads():
    rendezvous = Rendezvous()
    with ThreadPoolExecutor(4) as pool:
        received = [pool.submit(rendezvous.recv, 1, f"{i % 7}", PATIENCE) for i in range(2000)]
        for i in range(2000):
            rendezvous.send(1, f"{i % 7}", i)
        assert sorted(future.result().value for future in received) == list(range(2000))


@pytest.fixture
def remote(cluster):
    """A client's rendezvous, and a key in worker 0's. That worker can be told to send."""
    pid = cluster.workers[0].pid

    def send(step, key, value, **options):
        def in_worker(_):
            (worker,) = (each for each in gc.get_objects() if type(each) is Worker)
            worker.rendezvous.send(step, key, value, **options)

        list(sdbs.range(1).map(in_worker).distribute(cluster, policy="off"))

    list(sdbs.range(1).distribute(cluster, policy="off"))  # from which it learns of the workers
    session = cluster._session()
    source = session.roster[1][0]
    key = Key(source.address, source.incarnation, "client", "test")
    return RemoteRendezvous("client", 0, session.workers), key, send, pid


def test_a_pull_from_another_process(remote):
    rendezvous, key, send, _ = remote
    waiting = rendezvous.recv_async(-1, key)
    send(-1, key, "receive first", context={"trace": 7})
    send(-2, key, None, dead=True)
    assert waiting.result(PATIENCE) == Received("receive first", False, {"trace": 7})
    assert rendezvous.recv(-2, key, PATIENCE) == Received(None, True, None)
    links = [rendezvous.workers.link(key.src, key.incarnation) for _ in range(2)]
    assert links[0] is links[1]


def test_an_abort_cancels_a_pull_under_way(remote):
    rendezvous, key, *_ = remote
    link = rendezvous.workers.link(key.src, key.incarnation)
    waiting = rendezvous.recv_async(-3, key)
    eventually(lambda: link.call("state").result(PATIENCE)["pulls"] == 1)
    rendezvous.abort(-3, "enough")
    with pytest.raises(sdbs.AbortedError, match="enough"):
        waiting.result(0)
    eventually(lambda: link.call("state").result(PATIENCE)["pulls"] == 0)


def test_a_bad_source_is_named(remote):
    rendezvous, *_ = remote
    for source, message in ("nonsense", "'nonsense' is malformed"), ("far:9", "no worker 'far:9'"):
        with pytest.raises(sdbs.ServiceError, match=message):
            rendezvous.recv(-4, Key(source, 1, "client", "test"), PATIENCE)


def test_a_restarted_source_fails_its_pulls_and_is_named(cluster, remote):
    rendezvous, key, _, pid = remote
    waiting = rendezvous.recv_async(-5, key)
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(sdbs.ServiceError, match=f"cannot pull from worker '{key.src}'"):
        waiting.result(PATIENCE)
    eventually(lambda: len(cluster.workers) == 2 and cluster.workers[0].pid != pid)
    list(sdbs.range(1).distribute(cluster, policy="off"))
    address = cluster.workers[0].address
    with pytest.raises(sdbs.ServiceError, match=f"worker '{address}' has restarted"):
        rendezvous.recv(-5, Key(address, key.incarnation, "client", "test"), PATIENCE)


def test_a_late_receive_keeps_nothing_of_its_caller():
    def receive(table, held):
        assert isinstance(table.recv_async(1, "key").exception(), sdbs.AbortedError)

    table, held = Rendezvous(), Value()
    table.cleanup(1)
    alive = weakref.ref(held)
    receive(table, held)
    del held
    assert alive() is None
