"""Parallel maps on Ray: shards on a pool of Ray Data actors, and an ordered stream of Ray tasks."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from threading import Thread
from typing import Any

import pyarrow as pa
import ray
import ray.data

from xf2t.config.job import Device
from xf2t.distributed.cluster import CapacityWatchdog, Cluster, WorkerResources
from xf2t.distributed.session import Session
from xf2t.errors import ServiceUnavailableError, UserError
from xf2t.runtime.garbage_collection import raise_gc_threshold
from xf2t.storage.base import FileContents, materialize_files

_MAX_TASK_RETRIES = 5
"""By default, Ray Data retries a shard that kills its actor indefinitely."""
_ACTOR_BASE_BYTES = 2 << 30
"""The host memory of an actor with full word and name caches, excluding its models."""
_CUDA_OVERHEAD_BYTES = 1 << 30
"""The host memory that the CUDA libraries add to an actor."""
# These two limits leave enough memory for beam search even on a 16 GB GPU.
_MAX_ACTORS_PER_GPU = 8
_MAX_MODEL_BYTES_PER_GPU = 2 << 30

ShardFunctionFactory = Callable[[Path, str], Callable[[Any], pa.Table]]
"""Takes a model directory and a torch device name, and returns the function that maps a shard to a table."""


class ShardActor:
    """The Ray Data actor of `map_shards`. It loads its models once, and maps one shard per call."""

    def __init__(
        self,
        create_shard_function: ShardFunctionFactory,
        model_files_refs: list[ray.ObjectRef],
        shards: Mapping[str, Any],
        resources: WorkerResources,
    ) -> None:
        self._create_shard_function = create_shard_function
        [self._model_files_ref] = model_files_refs
        self._shards = shards
        self._resources = resources
        self._exit_stack = ExitStack()  # Keeps the model directory for the lifetime of the actor.
        raise_gc_threshold()

    def __call__(self, batch: pa.Table) -> pa.Table:
        """Return the result for the one shard that `batch` names, with that name in a `shard` column."""
        [shard_name] = batch["item"].to_pylist()
        table = self._shard_function(self._shards[shard_name])
        return table.append_column("shard", pa.repeat(shard_name, len(table)))

    # Lazy, because Ray would report a `UserError` in the constructor as an actor death.
    @cached_property
    def _shard_function(self) -> Callable[[Any], pa.Table]:
        import torch

        from xf2t.distributed.devices import resolve_worker_device
        from xf2t.runtime.device import GPU_FRACTION_ENV_VAR

        torch.set_num_threads(self._resources.cpus)
        os.environ[GPU_FRACTION_ENV_VAR] = str(self._resources.gpus)
        device = resolve_worker_device("shard")
        model_directory = self._exit_stack.enter_context(materialize_files(ray.get(self._model_files_ref)))
        return self._create_shard_function(model_directory, str(device))


def map_shards(
    create_shard_function: ShardFunctionFactory,
    model_files: FileContents,
    shards: Mapping[str, Any],
    cluster: Cluster,
    device: Device,
    actors_per_device: int | None = None,
) -> Iterator[tuple[str, pa.Table]]:
    """Map `shards` on a pool of `ShardActor`s, and yield each shard's name and table as it completes.

    Each actor calls `create_shard_function` once, with a directory that holds `model_files`. A value of
    `shards` is a small reference to rows, such as a path. `actors_per_device` counts actors per GPU, or per
    two CPUs, and defaults to what fits in memory. A dead actor is replaced, and its shard is retried.
    """
    actors_per_device = actors_per_device or _choose_actors_per_device(model_files, cluster, device)
    actor_count = min(len(shards), cluster.get_max_workers(device, actors_per_device))
    # A small pool is spread over all GPUs, so that each actor gets the largest possible GPU fraction.
    min_actors_per_device = next(
        count
        for count in range(1, actors_per_device + 1)
        if cluster.get_max_workers(device, count) >= actor_count
    )
    resources = cluster.get_worker_resources(actor_count, device, min_actors_per_device)
    # The dataset holds names and not rows, so Ray Data cannot rebatch the rows and needs no CPU to read them.
    shard_names = ray.data.from_items(list(shards), override_num_blocks=len(shards))
    shard_names.context.target_max_block_size = None  # Each result stays in one block.
    dataset = shard_names.map_batches(
        ShardActor,
        # Inside a list, Ray passes the reference itself and not the files.
        fn_constructor_args=(create_shard_function, [ray.put(model_files)], shards, resources),
        batch_size=1,  # One shard name. Ray Data rejects `None` when `num_gpus` is above 0.
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=actor_count),
        num_cpus=resources.cpus,
        num_gpus=resources.gpus,
        max_task_retries=_MAX_TASK_RETRIES,
    )
    try:
        tables = stream_tables(dataset, preserve_order=False)
        for table in _iter_with_watchdog(tables, CapacityWatchdog(1, resources)):
            yield table["shard"][0].as_py(), table.drop_columns("shard")
    except ray.exceptions.RayActorError as error:
        raise ServiceUnavailableError(
            f"An actor died {_MAX_TASK_RETRIES + 1} times on one shard, possibly out of memory. "
            "The log has Ray's error. Rerun the command to resume."
        ) from error


def write_shards(
    create_shard_function: ShardFunctionFactory,
    model_files: FileContents,
    shards: Mapping[str, Any],
    save_table: Callable[[str, pa.Table], None],
    session: Session,
    device: Device,
    *,
    total_rows: int,
    finished_rows: int = 0,
    unit: str = "texts",
    actors_per_device: int | None = None,
) -> None:
    """Run `map_shards`, and call `save_table` on the driver with each shard's name and result.

    Progress is shown in `unit`, from the `finished_rows` of earlier attempts up to `total_rows`.
    """
    session.display.update_progress(finished_rows, total_rows, unit)
    results = map_shards(
        create_shard_function, model_files, shards, session.cluster, device, actors_per_device
    )
    for shard_name, table in results:
        save_table(shard_name, table)
        finished_rows += len(table)
        session.display.update_progress(finished_rows, total_rows, unit)


def stream_tables(dataset: ray.data.Dataset, preserve_order: bool) -> Iterator[pa.Table]:
    """Execute `dataset` and yield its blocks in this process. A worker's `UserError` is raised unwrapped."""
    # Only the driver writes results, so workers need no access to the output directory.
    dataset.context.enable_progress_bars = False
    dataset.context.execution_options.preserve_order = preserve_order
    try:
        yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    except ray.exceptions.RayError as error:
        cause: BaseException | None = error
        while cause is not None and not _is_unwrapped_user_error(cause):
            cause = getattr(cause, "cause", cause.__cause__)
        raise cause or error from None


def run_tasks_in_order[Result](tasks: Iterable[Callable[[], Result]], max_prefetch: int) -> Iterator[Result]:
    """Run each callable of `tasks` as a Ray task, and yield the results in input order.

    At most `max_prefetch` tasks are submitted beyond the result being yielded, which bounds memory use.
    """
    pending_refs: deque[ray.ObjectRef] = deque()
    try:
        for task in tasks:
            pending_refs.append(_run_task.remote(task))
            if len(pending_refs) > max_prefetch:
                yield ray.get(pending_refs.popleft())
        while pending_refs:
            yield ray.get(pending_refs.popleft())
    except ray.exceptions.RayTaskError as error:
        raise (error.cause if isinstance(error.cause, UserError) else error) from None


@ray.remote
def _run_task(task: Callable[[], Any]) -> Any:
    return task()


def _is_unwrapped_user_error(error: BaseException) -> bool:
    # Ray's wrapper is a subclass of the exception type that it wraps.
    return isinstance(error, UserError) and not isinstance(error, ray.exceptions.RayError)


def _choose_actors_per_device(model_files: FileContents, cluster: Cluster, device: Device) -> int:
    """Return how many actors with `model_files` fit on one GPU, or on two CPUs."""
    # Generation holds the GIL much of the time, so each CPU gets an actor if there is enough memory.
    model_bytes = sum(map(len, model_files.values()))
    device_resources = cluster.get_worker_resources(1, device)
    actor_bytes = _ACTOR_BASE_BYTES + 4 * model_bytes  # The KV cache takes the largest part.
    if not device_resources.gpus:
        return 2 if cluster.get_memory_per_cpu() >= actor_bytes else 1
    host_bytes = device_resources.cpus * cluster.get_memory_per_cpu(gpu_nodes_only=True)
    host_memory_limit = int(host_bytes // (actor_bytes + _CUDA_OVERHEAD_BYTES))
    gpu_memory_limit = _MAX_MODEL_BYTES_PER_GPU // max(model_bytes, 1)
    return max(1, min(device_resources.cpus, host_memory_limit, gpu_memory_limit, _MAX_ACTORS_PER_GPU))


def _iter_with_watchdog(tables: Iterator[pa.Table], watchdog: CapacityWatchdog) -> Iterator[pa.Table]:
    """Yield `tables`, and poll `watchdog` once a second while waiting for the next one."""

    # Runs in a thread, because Ray Data's iterator has no timeout.
    def fetch_next_table(future: Future[pa.Table | None]) -> None:
        try:
            future.set_result(next(tables, None))
        except BaseException as error:
            future.set_exception(error)

    while True:
        future: Future[pa.Table | None] = Future()
        Thread(target=fetch_next_table, args=(future,), daemon=True).start()
        while not wait([future], timeout=1).done:
            watchdog.check_capacity()
        if (table := future.result()) is None:
            return
        yield table
