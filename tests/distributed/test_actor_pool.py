"""The size and the failure handling of actor pools and task streams."""

import os

import pyarrow as pa
import pytest

from xf2t.distributed import actor_pool, cluster
from xf2t.distributed.actor_pool import map_shards, run_tasks_in_order
from xf2t.errors import ServiceUnavailableError, UserError

pytestmark = pytest.mark.slow


def test_shard_that_always_kills_its_actor_fails_after_the_retries(ray_cluster, monkeypatch):
    monkeypatch.setattr(actor_pool, "_MAX_TASK_RETRIES", 1)
    with pytest.raises(ServiceUnavailableError, match="died 2 times"):
        list(map_shards(lambda *_: os._exit, {}, {"fatal": 1}, ray_cluster, "cpu"))


@pytest.mark.parametrize(("model_bytes", "expected_actor_count"), [(10, 2), (1000, 1)])
def test_each_cpu_gets_an_actor_if_memory_allows(ray_cluster, monkeypatch, model_bytes, expected_actor_count):
    nodes = [{"CPU": 2, "memory": (4 << 30) + 200}, {"memory": 1}]
    monkeypatch.setattr(cluster, "_get_live_resources", lambda: nodes)

    def get_thread_count(_):
        import torch

        return pa.table({"thread_count": [torch.get_num_threads()]})

    model_files, shards = {"weights": bytes(model_bytes)}, {"1": 1, "2": 2}
    results = map_shards(lambda *_: get_thread_count, model_files, shards, ray_cluster, "cpu")
    assert [table["thread_count"][0].as_py() for _, table in results] == [2 // expected_actor_count] * 2


@pytest.mark.parametrize(
    ("node", "model_bytes", "expected_actor_count"),
    [
        ("cpus: 64, gpus: 2, memory_gb: 512", 10, 8),
        ("cpus: 64, gpus: 2, memory_gb: 512", 300, 3),
        ("cpus: 64, gpus: 2, memory_gb: 512", 5000, 1),
        ("cpus: 4, gpus: 2, memory_gb: 512", 10, 2),
        ("cpus: 8, gpus: 1, memory_gb: 20", 10, 4),
        ("cpus: 8, gpus: 1", 10, 1),
    ],
)
def test_actors_per_gpu_are_limited_by_cpus_and_memory(
    ray_cluster, monkeypatch, node, model_bytes, expected_actor_count
):
    monkeypatch.setenv("XF2T_NODES", f"[{{count: 1, cpus: 2}}, {{count: 1, {node}}}]")
    monkeypatch.setattr(actor_pool, "_MAX_MODEL_BYTES_PER_GPU", 1000)
    model_files = {"weights": bytes(model_bytes)}
    assert actor_pool._choose_actors_per_device(model_files, ray_cluster, "auto") == expected_actor_count


def test_user_error_in_a_task_is_raised_unwrapped(ray_cluster):
    def raise_user_error():
        raise UserError("Invalid input.")

    with pytest.raises(UserError, match=r"^Invalid input\.$"):
        list(run_tasks_in_order([lambda: 1, raise_user_error], max_prefetch=1))
