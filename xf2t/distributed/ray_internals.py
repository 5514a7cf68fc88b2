"""Every use of Ray outside its public API.

`pyproject.toml` bounds Ray's version, and `tests/distributed/test_ray_internals.py` checks each use.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def start_private_ray() -> None:
    """Start and connect to a local Ray that listens on loopback only and contacts no other address."""
    import ray
    from ray._private import ray_constants
    from ray._private.node import Node

    with (
        # Ray read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER into this constant when it was imported.
        _override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with no dashboard and no usage statistics, the API server requests the cloud providers'
        # metadata addresses. No public option disables it.
        _override_attribute(Node, "start_api_server", lambda *_, **__: None),
    ):
        ray.init("local", include_dashboard=False)


def get_trainer_class() -> type[Any]:
    """Return Ray Train V2's `DataParallelTrainer`, a developer API that has no public import path.

    Its public subclass `TorchTrainer` would import torch in two more processes for each training stage.
    """
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    return DataParallelTrainer


@contextmanager
def _override_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Temporarily set `owner.name` to `value`. Raise `AttributeError` if Ray no longer has that attribute."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
