"""The driver's side of training one model on Ray Train."""

from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.util.queue import Queue

from xf2t.distributed import checkpoints
from xf2t.distributed.cluster import CapacityWatchdog, WorkerResources
from xf2t.distributed.ray_internals import get_trainer_class
from xf2t.distributed.storage_proxy import DriverStorageProxy
from xf2t.distributed.train_args import DriverChannel, TrainWorkerArgs
from xf2t.errors import UserError
from xf2t.storage.base import FileContents, StoragePath

_MAX_RESTARTS = 3
_SHUTDOWN_TIMEOUT_SECONDS = 20


def train_on_ray(
    worker_args: TrainWorkerArgs,
    resources: WorkerResources,
    output_directory: StoragePath,
    log_metrics: Callable[[int, Any], None],
) -> tuple[FileContents, dict[str, Any]]:
    """Train on Ray Train workers, and return the best model's files and the last checkpoint's metrics.

    Each worker reserves `resources`. Training resumes from the checkpoint in `output_directory`, if there is
    one. `log_metrics(step, metrics)` is called on the driver.
    """
    storage_proxy, worker_count = DriverStorageProxy(), worker_args.config.workers
    message_queue = Queue(actor_options={"num_cpus": 0, **storage_proxy.scheduling_options})
    channel = DriverChannel(message_queue, storage_proxy, output_directory / "checkpoints")
    with TemporaryDirectory(prefix="xf2t-") as state_directory:
        # Inside a list, Ray passes the reference itself, so the task does not import the loop and torch.
        trainer_ref = _run_trainer.options(**storage_proxy.scheduling_options).remote(
            [ray.put(worker_args)], worker_count, resources, channel, state_directory
        )
        try:
            _wait_for_trainer(
                trainer_ref, message_queue, CapacityWatchdog(worker_count, resources), log_metrics
            )
        finally:
            # A graceful cancellation lets Ray Train release the workers' CPUs while the driver continues.
            ray.cancel(trainer_ref, recursive=False)
            ray.wait([trainer_ref], timeout=_SHUTDOWN_TIMEOUT_SECONDS)
            ray.cancel(trainer_ref, force=True, recursive=False)
            message_queue.shutdown(force=True)
    metrics = checkpoints.read_last_metrics(channel.checkpoint_directory)
    assert metrics, "training saves a checkpoint at its last step"
    best_directory = checkpoints.get_best_weights_directory(channel.checkpoint_directory, metrics["step"])
    return best_directory.read_files(), metrics


def _wait_for_trainer(
    trainer_ref: ray.ObjectRef,
    message_queue: Queue,
    watchdog: CapacityWatchdog,
    log_metrics: Callable[[int, Any], None],
) -> None:
    """Forward the workers' metrics to `log_metrics` until the trainer task ends, and raise their errors."""
    is_finished = False
    while not is_finished:
        is_finished = bool(ray.wait([trainer_ref], timeout=0.5)[0])
        for message in message_queue.get_nowait_batch(message_queue.qsize()):
            if isinstance(message, UserError):
                raise message
            log_metrics(*message)
        watchdog.check_capacity()
    ray.get(trainer_ref)


# This is a task because `fit()` blocks, and on the driver it would turn Ctrl-C into exit status 0.
@ray.remote(num_cpus=0, max_retries=0)
def _run_trainer(
    worker_args_refs: list[ray.ObjectRef],
    worker_count: int,
    resources: WorkerResources,
    channel: DriverChannel,
    state_directory: str,
) -> None:
    """Run Ray Train's trainer, which starts `worker_count` `RayTrainWorker` actors and restarts failed ones.

    `state_directory` holds only Ray Train's internal state. Checkpoints go through `channel`, because Ray
    Train's checkpoint storage needs a shared disk, or S3 credentials that it cannot renew.
    """

    def train_loop_per_worker() -> None:
        from xf2t.distributed.train_worker import run_train_worker  # Only the workers import torch.

        run_train_worker(ray.get(worker_args_refs[0]), resources.cpus, channel)

    get_trainer_class()(
        train_loop_per_worker,
        backend_config=_SharedGpusBackendConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=worker_count,
            use_gpu=bool(resources.gpus),
            resources_per_worker={"CPU": resources.cpus, "GPU": resources.gpus},
        ),
        run_config=ray.train.RunConfig(
            name="xf2t",
            storage_path=state_directory,
            failure_config=ray.train.FailureConfig(max_failures=_MAX_RESTARTS),
        ),
    ).fit()


class _SharedGpusBackend(Backend):
    """Makes the GPUs of a node's workers visible to each other, as NCCL requires."""

    share_cuda_visible_devices = True


class _SharedGpusBackendConfig(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpusBackend
