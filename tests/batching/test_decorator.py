"""`@sdbs.batched` on functions and methods, and what forks, Ctrl-C and exit do to queues."""

import copy
import gc
import inspect
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
from support import require, run_script

import sdbs


@sdbs.batched
def double(x):
    """Twice x."""
    return x * 2


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    @sdbs.batched(max_batch_size=4)
    def scale(self, x):
        return x * self.factor

    @staticmethod
    @sdbs.batched
    def negate(x):
        return -x


def test_it_looks_like_the_function_and_works_like_a_queue():
    assert (double.__name__, double.__doc__) == ("double", "Twice x.")
    assert list(inspect.signature(double).parameters) == ["x"]
    assert (double(2), double.submit(3).result(), double.max_batch_size) == (4, 6, 32)
    assert isinstance(double, sdbs.Queue)


def test_bad_arguments():
    with pytest.raises(TypeError, match="given by name: write max_batch_size=64"):
        sdbs.batched(64)
    with pytest.raises(TypeError, match="scheduler must be"):
        sdbs.batched(scheduler=4)


def test_racing_first_calls_and_deadlines_all_run_on_one_thread():
    start = threading.Barrier(16)
    which_thread = sdbs.batched(lambda x: [threading.get_ident()], max_batch_size=1)
    with ThreadPoolExecutor(16) as pool:
        threads = set(pool.map(lambda _: which_thread(start.wait(), timeout=1e3), range(64)))
    assert len(threads) == 1


def test_a_closed_function_does_not_speak_of_a_scheduler():
    with sdbs.batched(abs) as queue:
        assert queue(-1) == 1
    with pytest.raises(sdbs.ClosedError, match="the queue is closed"):
        queue(1)


def test_map_passes_each_item_as_one_argument():
    assert list(sdbs.batched(lambda pair: pair[0] * pair[1]).map([(2, 3), (4, 5)])) == [6, 20]


def test_closing_leaves_a_shared_scheduler_open():
    scheduler = sdbs.Scheduler()
    with sdbs.batched(scheduler=scheduler)(lambda x: x) as first:
        assert first(1) == 1
    with pytest.raises(sdbs.ClosedError):
        first(1)
    assert scheduler.add_queue(lambda x: x)(2) == 2
    assert scheduler.stats().batches == 2


def test_each_object_has_its_own_queue():
    class Offset(Scaler):
        @sdbs.batched
        def scale(self, x):
            return [super(Offset, self).scale(i) + Scaler.scale(self, 1) for i in x]

    two, three = Scaler(2), Scaler(3)
    assert (two.scale(5), three.scale(5), Offset(4).scale(5)) == (10, 15, 24)
    assert two.scale is two.scale and two.scale.stats().completed == 1
    assert (two.negate(1), Scaler.negate(2)) == (-1, -2)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: cloudpickle.loads(cloudpickle.dumps(x))]
)
def test_a_copy_of_an_object_uses_its_own_state(duplicate):
    original = Scaler(2)
    assert original.scale(1) == 2
    other = duplicate(original)
    other.factor = 7
    assert (other.scale(1), original.scale(1)) == (7, 2)


def test_the_original_does_not_keep_its_copies_queues(until):
    original = Scaler(2)
    assert original.scale(1) == 2
    other = copy.copy(original)
    assert other.scale(1) == 2
    reference = weakref.ref(other.scale)
    del other
    until(lambda: gc.collect() is None or reference() is None)
    assert original.scale.stats().completed == 1


def test_a_method_without_its_object_is_told_why():
    class Holder:
        model = sdbs.batched(lambda x: x)

    with pytest.raises(TypeError, match=r"method of Holder.*not 1.*staticmethod"):
        Holder.model(1)
    with pytest.raises(TypeError, match="cannot be a class method"):
        vars(Holder)["model"].__get__(Holder, Holder)  # as classmethod does, before Python 3.13


def test_an_object_lives_for_its_tasks_and_no_longer(until):
    scaler = Scaler(2)
    reference, future = weakref.ref(scaler), scaler.scale.submit(4)
    del scaler
    gc.collect()
    assert future.result() == 8
    until(lambda: gc.collect() is None or reference() is None)


def test_in_a_class_only_what_python_would_bind_gets_the_object():
    class Model:
        def __call__(self, x):
            return -x

    class Service:
        of_object = sdbs.batched(Model())
        of_method = sdbs.batched(Model().__call__)
        of_ufunc = sdbs.batched(np.negative)
        static_inside = sdbs.batched(staticmethod(lambda x: -x))
        static_outside = staticmethod(sdbs.batched(lambda x: -x))

    for name in ("of_object", "of_method", "of_ufunc", "static_inside", "static_outside"):
        assert getattr(Service(), name) is getattr(Service, name)
        assert getattr(Service(), name)(2) == -2


def test_an_object_without_a_dict_is_told_why():
    class Slotted:
        __slots__ = ()
        method = sdbs.batched(lambda self, x: x)

    with pytest.raises(TypeError, match="__slots__"):
        Slotted().method(1)


def test_pickling():
    assert pickle.loads(pickle.dumps(double)) is double
    local = sdbs.batched(lambda x: x + 1, max_batch_size=5)
    assert local(1) == 2
    twin = pickle.loads(pickle.dumps(local))
    assert (twin(2), twin.max_batch_size) == (3, 5)
    assert pickle.loads(pickle.dumps(Scaler(3).scale))(2) == 6


def test_after_a_fork_batched_functions_work_and_schedulers_are_closed():
    output = run_script("""
        import concurrent.futures, multiprocessing, os, sys, threading
        import sdbs

        parent, entered, release = os.getpid(), threading.Event(), threading.Event()

        @sdbs.batched
        def double(x):
            if os.getpid() == parent:
                entered.set()
                release.wait()
            return x * 2

        scheduler = sdbs.Scheduler()
        queue = scheduler.add_queue(lambda x: x)
        queue(1)
        running = double.submit(1)
        entered.wait()
        waiting = double.submit(2, timeout=100)
        if os.fork() == 0:
            waiting.cancel()
            waits = running.result, running.exception, lambda: concurrent.futures.wait([running])
            for use in (lambda: queue(1), queue.stats, scheduler.device.__enter__, *waits):
                try:
                    use()
                except sdbs.ClosedError as error:
                    print("forked" in str(error))
            queue.close()
            scheduler.close()
            print(double(21), double.stats().completed)
            sys.exit()
        assert os.wait()[1] == 0
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(*pool.map(double, [5]))
        release.set()
        print(running.result(), waiting.result())
    """)
    assert output.split() == ["True"] * 6 + ["42", "1", "10", "2", "4"]


def test_ctrl_c_ends_every_wait_and_cancels_a_call_that_has_not_started():
    output = run_script("""
        import signal, threading
        import sdbs

        entered, release, seen = threading.Event(), threading.Event(), []
        scheduler = sdbs.Scheduler(1)

        def model(x):
            with scheduler.device:
                entered.set()
                release.wait()
            seen.extend(x.tolist())
            return x

        def interrupt(wait):
            places = [None]

            def tick(_, frame):  # twice at one instruction means that the wait has begun
                places.append((frame.f_code, frame.f_lasti))
                if places[-1] == places[-2] and frame.f_code.co_name != "tick":
                    raise KeyboardInterrupt
                signal.setitimer(signal.ITIMER_REAL, 0.02)

            signal.signal(signal.SIGALRM, tick)
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            try:
                wait()
            except KeyboardInterrupt:
                print("interrupted")

        queue = scheduler.add_queue(model, max_batch_size=1, max_enqueued_batches=1)
        queue.submit(0)
        entered.wait()
        interrupt(lambda: queue(1))
        queue.submit(2, block=False)
        interrupt(lambda: queue.submit(3))
        interrupt(scheduler.device.__enter__)
        interrupt(queue.close)
        interrupt(scheduler.close)
        release.set()
        scheduler.close()
        print(*seen, queue.stats().cancelled)
    """)
    assert output.split() == ["interrupted"] * 5 + ["0", "2", "2"]


def test_exit_cancels_waiting_work_and_does_not_wait_for_a_stuck_function():
    output = run_script("""
        import atexit, threading

        @atexit.register
        def after_sdbs():
            print(waiting.cancelled())
            try:
                sdbs.batched(lambda x: x)(1)
            except sdbs.ClosedError:
                print("closed")

        import sdbs

        entered = threading.Event()
        stuck = sdbs.batched(lambda x: entered.set() or threading.Event().wait())
        stuck.submit(0)
        entered.wait()
        waiting = stuck.submit(1, timeout=1000)
        busy = sdbs.batched(lambda x: x)

        def call_for_ever(queue):
            try:
                while True:
                    queue(1)
            except sdbs.ClosedError:
                pass

        for queue in (stuck, busy, busy):
            threading.Thread(target=call_for_ever, args=[queue], daemon=True).start()
        busy(1)
    """)
    assert output.split() == ["True", "closed"]


def test_exit_unwinds_functions_that_loop_in_pytorch():
    require("torch")
    output = run_script("""
        import os, threading
        import sdbs, torch

        torch.set_num_threads(1)
        weights, entered = torch.ones(100, 100), threading.Semaphore(0)

        def spin(x):
            entered.release()
            try:
                while True:
                    weights @ weights
            finally:
                os.write(1, b"unwound ")

        queue = sdbs.batched(spin, max_batch_size=2, max_wait=1e6, isolate_errors=True)
        queue.submit(1), queue.submit(2)
        mapped = sdbs.range(1).map(spin, threads=2)
        threading.Thread(target=list, args=[mapped], daemon=True).start()
        entered.acquire(), entered.acquire()
    """)
    assert output.split() == ["unwound"] * 2
