"""Worker sizing for the nodes that XF2T_NODES declares, which needs no running Ray."""

import pytest

from xf2t.distributed import cluster as cluster_module
from xf2t.distributed.cluster import CapacityWatchdog, Cluster, WorkerResources
from xf2t.errors import ServiceUnavailableError, UserError


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(Cluster, "connect", lambda _: None)
    return Cluster()


def test_autoscaling_cluster_is_sized_by_its_declared_nodes(cluster, monkeypatch):
    monkeypatch.setenv("XF2T_NODES", "[{count: 1, cpus: 2}, {count: 3, cpus: 16, gpus: 2}]")
    assert cluster.get_max_workers("auto") == 6
    assert cluster.get_worker_resources(1, "auto") == WorkerResources(cpus=8, gpus=1)
    assert cluster.get_max_workers("auto", actors_per_device=4) == 24
    assert cluster.get_worker_resources(8, "auto", actors_per_device=4) == WorkerResources(cpus=2, gpus=0.25)
    for actor_count in range(2, 9):  # Ray Data rounds each actor's fraction to 5 decimals.
        assert actor_count * round(cluster.get_worker_resources(1, "auto", actor_count).gpus, 5) <= 1
    with pytest.raises(UserError, match="7 worker"):
        cluster.get_worker_resources(7, "gpu")
    monkeypatch.setenv("XF2T_NODES", "8")
    with pytest.raises(UserError, match="XF2T_NODES must be"):
        cluster.get_worker_resources(1, "cpu")


def test_watchdog_times_out_if_no_node_can_host_the_worker(cluster, monkeypatch):
    monkeypatch.setenv("XF2T_NODES", "[{count: 1, cpus: 1000}]")
    monkeypatch.setattr(cluster_module, "AUTOSCALER_TIMEOUT_MINUTES", 0)
    with pytest.raises(ServiceUnavailableError, match=r"Timed out .* cpus=1000, gpus=0"):
        CapacityWatchdog(1, cluster.get_worker_resources(1, "cpu")).check_capacity()
