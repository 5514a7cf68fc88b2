"""Device resolution, with Ray's assignment and torch's view of CUDA both replaced by stubs."""

from types import SimpleNamespace

import pytest
import ray
import torch

from xf2t.distributed.devices import SIMULATE_GPUS_VARIABLE, resolve_worker_device
from xf2t.errors import UserError


@pytest.fixture
def configure_worker(monkeypatch):
    def configure(gpu_ids, visible_devices, device_count):
        """Return the list of devices that are passed to `torch.cuda.set_device`."""
        selected_devices = []
        context = SimpleNamespace(get_assigned_resources=lambda: {"GPU": len(gpu_ids)})
        monkeypatch.setattr(ray, "get_gpu_ids", lambda: gpu_ids)
        monkeypatch.setattr(ray, "get_runtime_context", lambda: context)
        monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "127.0.0.1")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: device_count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: device_count)
        monkeypatch.setattr(torch.cuda, "set_device", selected_devices.append)
        monkeypatch.delenv(SIMULATE_GPUS_VARIABLE, raising=False)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible_devices is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
        return selected_devices

    return configure


@pytest.mark.parametrize(
    ("gpu_id", "visible_devices", "device_count", "expected_index"),
    [(3, "3", 1, 0), (3, "2,3", 2, 1), ("GPU-b", "GPU-a,GPU-b", 2, 1), (2, None, 4, 2)],
)
def test_assigned_gpu_becomes_the_current_device(
    configure_worker, gpu_id, visible_devices, device_count, expected_index
):
    selected_devices = configure_worker([gpu_id], visible_devices, device_count)
    assert [resolve_worker_device("test")] == selected_devices == [torch.device("cuda", expected_index)]


def test_worker_without_a_reservation_ignores_visible_gpus(configure_worker):
    configure_worker([], None, 2)
    assert resolve_worker_device("test").type == "cpu"


@pytest.mark.parametrize(("visible_devices", "device_count"), [("1", 0), ("0,1", 1), ("0", 1), (None, 1)])
def test_unusable_gpu_is_an_error_unless_simulated(
    configure_worker, monkeypatch, visible_devices, device_count
):
    configure_worker([1], visible_devices, device_count)
    with pytest.raises(UserError, match=rf"Ray assigned GPU 1 .* can use {device_count} GPU"):
        resolve_worker_device("test")
    monkeypatch.setenv(SIMULATE_GPUS_VARIABLE, "1")
    assert resolve_worker_device("test").type == "cpu"
