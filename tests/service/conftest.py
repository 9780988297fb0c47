import contextlib
import os
import sys
import tempfile

import cloudpickle
import pytest
from clusters import ON_RAY, eventually, is_running
from support import PATIENCE

import sdbs
from benchmarks import loopback


def pytest_collection_modifyitems(config, items):
    def belongs(item):
        if item.get_closest_marker("local_only" if ON_RAY else "ray_only"):
            return False
        return not ON_RAY or "new_cluster_on_transport" in item.fixturenames

    config.hook.pytest_deselected(items=[item for item in items if not belongs(item)])
    items[:] = filter(belongs, items)


@pytest.fixture(autouse=True)
def functions_travel_as_from_a_notebook(request):
    """By value, so that workers need not import the tests."""
    modules = [request.module, *filter(None, map(sys.modules.get, ["clusters", "model", "rows"]))]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    yield
    for module in modules:
        cloudpickle.unregister_pickle_by_value(module)


@pytest.fixture(scope="session")
def ray_nodes():
    """Two nodes, of which the first is this process's."""
    loopback.check_inside()
    import ray
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 4, "object_store_memory": 400 << 20}
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        os.environ["RAY_TMPDIR"] = folder
        head = {**node, "include_dashboard": False, "resources": {"pair": 1, "shared": 1}}
        nodes = Cluster(initialize_head=True, head_node_args=head)
        try:
            nodes.add_node(**node, resources={"shared": 1})
            ray.init(address=nodes.address, logging_level="ERROR")
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture(scope="session")
def new_cluster_on_transport(request):
    if ON_RAY:
        request.getfixturevalue("ray_nodes")
    return sdbs.RayCluster if ON_RAY else sdbs.LocalCluster


@pytest.fixture
def new_cluster(new_cluster_on_transport):
    """Unless a test asks for it, no worker is taken for frozen, however busy the machine is."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            new_cluster_on_transport(*arguments, **{"worker_timeout": PATIENCE, **options})
        )


@pytest.fixture(scope="session")
def shared_cluster(new_cluster_on_transport):
    # Ray only prefers to spread actors, and may put a replacement beside the other worker.
    placement = {"resources": {"shared": 1}} if ON_RAY else {}
    with new_cluster_on_transport(2, worker_timeout=PATIENCE, **placement) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Two running workers, on Ray one on each node. A test may kill them, but not stop them."""
    eventually(lambda: sum(is_running(worker.pid) for worker in shared_cluster.workers) == 2)
    return shared_cluster
