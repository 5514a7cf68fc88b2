"""Storage access for workers: S3 directly, and the driver's disk through a task on the driver's node."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray

from xf2t.storage.base import StoragePath


def _get_current_node_id() -> str:
    return ray.get_runtime_context().get_node_id()


@dataclass(frozen=True)
class DriverStorageProxy:
    """Gives workers access to the driver's local paths. Create it on the driver, and send it to them."""

    node_id: str = field(default_factory=_get_current_node_id)

    @property
    def scheduling_options(self) -> dict[str, Any]:
        """The Ray options that schedule a task or an actor on the driver's node."""
        return {"label_selector": {"ray.io/node-id": self.node_id}}

    def call[Result](self, function: Callable[..., Result], path: StoragePath, *arguments: Any) -> Result:
        """Return `function(path, *arguments)`, which runs on the driver's node if `path` is local."""
        if not path.is_local or _get_current_node_id() == self.node_id:
            return function(path, *arguments)
        return ray.get(
            _call_on_driver_node.options(**self.scheduling_options).remote(function, path, *arguments)
        )


# A head node often offers no CPUs.
@ray.remote(num_cpus=0)
def _call_on_driver_node[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    return function(*arguments)
