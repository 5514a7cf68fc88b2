"""The uses of Ray's internals. No test here starts Ray, so a failure cannot send a request."""

import inspect
import re
from pathlib import Path

import pytest
import ray
from ray._private import ray_constants, services
from ray._private.node import Node

import xf2t
from xf2t.distributed import ray_internals


def test_private_ray_starts_on_loopback_without_the_api_server(monkeypatch):
    original_method, observed = Node.start_api_server, []
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(
        ray,
        "init",
        lambda *_, **__: observed.append((ray_constants.ENABLE_RAY_CLUSTER, Node.start_api_server)),
    )
    ray_internals.start_private_ray()

    [(is_cluster_enabled, method)] = observed
    assert not is_cluster_enabled and method is not original_method
    assert ray_constants.ENABLE_RAY_CLUSTER and Node.start_api_server is original_method


def test_ray_still_reads_the_overridden_attributes():
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)
    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)
    assert inspect.getsource(Node).count("services.start_api_server(") == 1
    assert "services.start_api_server(" in inspect.getsource(Node.start_api_server)


@pytest.mark.parametrize(
    ("owner", "name"), [(Node, "start_api_server"), (ray_constants, "ENABLE_RAY_CLUSTER")]
)
def test_ray_is_not_started_if_an_attribute_is_missing(monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("ray.init was called"))
    with pytest.raises(AttributeError, match=name):
        ray_internals.start_private_ray()


def test_trainer_class_is_the_base_of_the_public_torch_trainer():
    from ray.train.torch import TorchTrainer

    assert issubclass(TorchTrainer, ray_internals.get_trainer_class())


def test_no_other_module_uses_ray_internals_or_mock():
    pattern = re.compile(r"\bray(\.\w+)*\.(_[a-z]|v2\b)|unittest\.mock")
    paths = [path for path in Path(xf2t.__file__).parent.rglob("*.py") if pattern.search(path.read_text())]
    assert paths == [Path(ray_internals.__file__)]
