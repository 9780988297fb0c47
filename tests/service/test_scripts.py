"""What happens to a user's script: it is paused, it forks, and its helpers go to workers."""

import signal
import subprocess
import sys

import pytest
from support import PATIENCE, run_script

import sdbs

CLIENT = """
import sys, sdbs
rows = iter(sdbs.range(20_000).distribute(sdbs.connect(sys.argv[1]), job=sys.argv[2] or None))
print(next(rows), flush=True)
input()
print(list(rows) == list(range(1, 20_000)))
"""


def test_a_paused_client_that_holds_up_nobody_is_waited_for():
    with sdbs.LocalCluster(1, client_timeout=0.5) as cluster:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", CLIENT, cluster.address, ""]
        with subprocess.Popen(command, **pipes) as client:
            try:
                assert client.stdout.readline() == "0\n"
                client.send_signal(signal.SIGSTOP)
                # Each of these ends only when the dispatcher has counted a whole timeout.
                for job in "ab":
                    alone = sdbs.range(10**9).distribute(cluster, job=job, consumers=2, consumer=0)
                    with pytest.raises(sdbs.ServiceError, match="never came"):
                        list(alone)
                client.send_signal(signal.SIGCONT)
                assert client.communicate("\n", PATIENCE)[0] == "True\n"
            finally:
                client.kill()


def test_a_scripts_decorated_helpers_reach_workers():
    script = """
        import functools, sdbs
        @functools.lru_cache(maxsize=8)
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        @sdbs.batched(scheduler=sdbs.Scheduler())
        def double(x): return x * 2
        class Rows:
            @functools.cached_property
            def first(self): return 5
            @functools.cache
            def at(self, i): return int(double(fib(self.first + i)))
            def __len__(self): return 3
            def __getitem__(self, i): return self.at(i)
        print(list(sdbs.from_sequence(Rows()).distribute(1)))
    """
    assert run_script(script) == "[10, 16, 26]\n"


def test_a_fork_while_a_function_imports_does_not_hang_the_child(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import __main__\n__main__.importing.set()\n__main__.forking.wait()\nK = 7\n"
    )
    script = """
        import os, signal, sys, threading, sdbs
        sys.path.append(sys.argv[1])
        importing, forking = threading.Event(), threading.Event()
        if sys.argv[2] == "ends":
            os.register_at_fork(before=forking.set)
        else:
            sdbs._forking._PATIENCE = 0
        def load(_):
            import slow
            return slow.K
        ds = sdbs.range(1).map(load)
        threading.Thread(target=list, args=[ds]).start()
        importing.wait()
        child = os.fork()
        forking.set()
        if not child:
            signal.alarm(20)
            os._exit(ds[0])
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert [run_script(script, tmp_path, how) for how in ("ends", "stays")] == ["7\n"] * 2


def test_a_key_lets_clients_share_a_job_whatever_their_fingerprints():
    def rows(cluster, salt, **key):
        ds = sdbs.range(10**6).map(lambda x: x + 0 * salt)
        return iter(ds.distribute(cluster, job=f"job {key}", **key))

    with sdbs.LocalCluster(1) as cluster:
        first, second = rows(cluster, 1, key="v1"), rows(cluster, 2, key="v1")
        assert next(first) != next(second)
        first, second = rows(cluster, 1), rows(cluster, 2)
        next(first)
        with pytest.raises(ValueError, match=r"another graph.*key="):
            next(second)
