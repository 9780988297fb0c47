"""A worker alone, in this process."""

import gc
import weakref
from types import SimpleNamespace

from clusters import eventually, local_only

import sdbs
from sdbs.service._common import shipping
from sdbs.service._common.messages import Order, Setup
from sdbs.service._worker.worker import Worker


@local_only
def test_a_piece_that_fails_as_its_pass_is_abandoned_leaves_no_cycle():
    def abandon_and_pack(rows):
        runners.append(weakref.ref(worker._tasks[0]._runner))
        worker.on_cleanup(0)
        return rows.tobytes()

    transport = SimpleNamespace(host="host", connect=None, unshare=list, pack=abandon_and_pack)
    transport.retire_parcels = lambda: None
    worker, runners = Worker(transport, 0, 1), []
    graph = sdbs.from_sequence(["1", "no number"]).map(int).stages
    parts = shipping.pack(graph, shares_files=False).parts
    setup = Setup("dataset", parts, "dynamic", 0, 0, shares=0, lanes=1, seed=0, inner_epoch=0)
    gc.disable()  # an idle worker allocates nothing, so it never collects
    try:
        worker.on_make(Order(0, 0, 0, 0, start=0, stop=2, offset=0, size=2, mark=(0, 0)), setup, [])
        eventually(lambda: runners and runners[0]() is None)
    finally:
        gc.enable()
