"""The connection to a Ray cluster, and the sizing of workers for its nodes."""

import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import yaml
from pydantic import Field, TypeAdapter, ValidationError

from xf2t.config.base import BaseConfig
from xf2t.config.job import Device
from xf2t.distributed.ray_internals import start_private_ray
from xf2t.errors import ServiceUnavailableError, UserError

CAPACITY_TIMEOUT_MINUTES = 2
AUTOSCALER_TIMEOUT_MINUTES = 60
_CAPACITY_POLL_INTERVAL_SECONDS = 5
_WORKER_BYTES_PER_GB = 0.7 * (1 << 30)
"""The part of a node's memory that Ray offers to workers. It reserves the rest for its object store."""
_PRIVATE_CLUSTER_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this variable restricts Ray to the loopback interface on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # At Ray's default niceness for workers, any CPU-bound process on the machine starves the job.
    "RAY_worker_niceness": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


@dataclass(frozen=True)
class WorkerResources:
    """The CPUs and the possibly fractional GPUs that one worker reserves, or that one node offers."""

    cpus: int
    gpus: float


class Cluster:
    """The Ray cluster at RAY_ADDRESS, or else a private one on this machine.

    It connects on first use, so that a finished job does not start Ray.
    """

    def __init__(self) -> None:
        self._exit_stack = ExitStack()

    def connect(self) -> None:
        """Connect to the cluster or start it, unless this process is already connected to Ray."""
        address = os.environ.get("RAY_ADDRESS")
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            return
        if not address:
            self._exit_stack.enter_context(override_environment(_PRIVATE_CLUSTER_ENVIRONMENT))
        import ray

        self._exit_stack.callback(ray.shutdown, wait_for_processes=True)
        if address:
            _connect_to_address(address)
        else:
            start_private_ray()

    def close(self) -> None:
        """Disconnect, and stop a private cluster. A connection that `connect` did not open stays open."""
        self._exit_stack.close()

    def get_max_workers(self, device: Device, actors_per_device: int = 1) -> int:
        """Return the worker count at `actors_per_device` per GPU or per two CPUs, and at most one per CPU."""
        self.connect()
        nodes = _get_nodes()
        if _uses_gpus(device, nodes):
            return sum(min(int(node.gpus) * actors_per_device, node.cpus) for node in nodes)
        return sum(min(max(1, node.cpus * actors_per_device // 2), node.cpus) for node in nodes)

    def get_memory_per_cpu(self, gpu_nodes_only: bool = False) -> float:
        """Return the minimum over the nodes of the bytes of worker memory per CPU, or 0 if it is unknown."""
        self.connect()
        declared_resources = [
            {"CPU": group.cpus, "GPU": group.gpus, "memory": group.memory_gb * _WORKER_BYTES_PER_GB}
            for group in _read_declared_node_groups()
            if group.count
        ]
        nodes = [
            node
            for node in declared_resources or _get_live_resources()
            if node.get("GPU") or not gpu_nodes_only
        ]
        return min((node.get("memory", 0) / node["CPU"] for node in nodes if node.get("CPU")), default=0)

    def get_worker_resources(
        self, worker_count: int, device: Device, actors_per_device: int = 1
    ) -> WorkerResources:
        """Return the largest per-worker resources with which `worker_count` workers can be scheduled.

        On GPUs, a worker gets `1 / actors_per_device` of one.
        Raise `UserError` if the workers do not fit, since Ray would wait for them indefinitely.
        """
        self.connect()
        nodes, worker_count = _get_nodes(), max(worker_count, 1)
        # Ray Data rounds a resource to 5 decimals, and six actors at 0.16667 would not fit on a GPU.
        gpu_fraction = 10_000 // actors_per_device / 10_000 if actors_per_device > 1 else 1
        gpus = gpu_fraction if _uses_gpus(device, nodes) else 0
        # The smallest node sets the limit, so that a worker can be rescheduled anywhere if its node fails.
        cpu_limits = [
            node.cpus // (int(node.gpus) * actors_per_device) if gpus else node.cpus
            for node in nodes
            if node.cpus and node.gpus >= gpus
        ]
        for cpus in range(max(1, min(cpu_limits, default=0)), 0, -1):
            if _count_schedulable_workers(nodes, WorkerResources(cpus, gpus)) >= worker_count:
                return WorkerResources(cpus, gpus)
        raise UserError(
            f"The job needs {worker_count} worker(s) with a {'GPU' if gpus else 'CPU'} each, but the cluster "
            f"has {sum(node.cpus for node in nodes)} CPU(s) and {sum(node.gpus for node in nodes)} GPU(s). "
            "Change train.workers or device."
        )


class CapacityWatchdog:
    """A timeout for `worker_count` workers with `resources` each that the live nodes cannot host.

    Without it, Ray would wait indefinitely for a node while the job holds the lock on its directory.
    """

    def __init__(self, worker_count: int, resources: WorkerResources) -> None:
        self._worker_count = worker_count
        self._resources = resources
        has_autoscaler = bool(os.environ.get("XF2T_NODES"))
        self._timeout_minutes = AUTOSCALER_TIMEOUT_MINUTES if has_autoscaler else CAPACITY_TIMEOUT_MINUTES
        self._last_schedulable_time = time.monotonic()

    def check_capacity(self) -> None:
        """Raise `ServiceUnavailableError` if the workers have been unschedulable for the whole timeout."""
        elapsed_seconds = time.monotonic() - self._last_schedulable_time
        if (
            elapsed_seconds > _CAPACITY_POLL_INTERVAL_SECONDS
            and _count_schedulable_workers(_get_live_nodes(), self._resources) >= self._worker_count
        ):
            self._last_schedulable_time = time.monotonic()
        elif elapsed_seconds > 60 * self._timeout_minutes:
            raise ServiceUnavailableError(
                f"Timed out after {self._timeout_minutes} minutes waiting for {self._worker_count} worker(s) "
                f"with cpus={self._resources.cpus}, gpus={self._resources.gpus:g}. "
                "Add nodes and rerun the command to resume."
            )


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the environment `variables`, and restore the whole previous environment on exit."""
    # `patch.dict` would briefly clear the environment, which other threads are reading.
    original_environment = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original_environment.keys():
            del os.environ[name]
        os.environ.update(original_environment)


def _uses_gpus(device: Device, nodes: Sequence[WorkerResources]) -> bool:
    return device == "gpu" or (device == "auto" and any(node.gpus for node in nodes))


def _count_schedulable_workers(nodes: Sequence[WorkerResources], resources: WorkerResources) -> int:
    return sum(
        min(node.cpus // resources.cpus, round(node.gpus / resources.gpus) if resources.gpus else node.cpus)
        for node in nodes
    )


class _NodeGroup(BaseConfig):
    """An entry of XF2T_NODES: up to `count` identical nodes."""

    count: int = Field(ge=0, le=10_000)
    cpus: int = Field(ge=1)
    gpus: int = Field(0, ge=0)
    memory_gb: float = Field(0, ge=0)


def _read_declared_node_groups() -> list[_NodeGroup]:
    """Parse XF2T_NODES, which lists the nodes that an autoscaler may start. Ray does not report them."""
    value = os.environ.get("XF2T_NODES") or "[]"
    try:
        return TypeAdapter(list[_NodeGroup]).validate_python(yaml.safe_load(value))
    except (ValidationError, yaml.YAMLError):
        raise UserError(
            f"XF2T_NODES must be a list such as [{{count: 4, cpus: 8, gpus: 1}}], but is {value!r}."
        ) from None


def _get_nodes() -> list[WorkerResources]:
    """Return the resources of each node that XF2T_NODES declares, or else of each live node."""
    if groups := _read_declared_node_groups():
        return [WorkerResources(group.cpus, group.gpus) for group in groups for _ in range(group.count)]
    return _get_live_nodes()


def _get_live_nodes() -> list[WorkerResources]:
    return [
        WorkerResources(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in _get_live_resources()
    ]


def _get_live_resources() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _connect_to_address(address: str) -> None:
    import ray

    try:
        ray.init(address)
    except ray.exceptions.AuthenticationError as error:
        raise UserError(
            f"The Ray cluster at RAY_ADDRESS={address} requires a token. "
            "Put it in ~/.ray/auth_token, or set RAY_AUTH_TOKEN_PATH to its file."
        ) from error
    except (ConnectionError, ValueError) as error:
        raise UserError(f"Cannot use the Ray cluster at RAY_ADDRESS={address}: {error}") from error
