"""The code that runs in each `RayTrainWorker` actor: the training loop, connected to the driver."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import ninja
import ray.train
import ray.train.collective
import torch

from xf2t.data.schema import examples_from_table
from xf2t.distributed import checkpoints
from xf2t.distributed.devices import resolve_worker_device
from xf2t.distributed.train_args import DriverChannel, TrainWorkerArgs
from xf2t.errors import UserError
from xf2t.models.bundle import ModelBundle
from xf2t.storage import resolve_path
from xf2t.storage.base import materialize_files
from xf2t.training.context import Metrics


def run_train_worker(worker_args: TrainWorkerArgs, thread_count: int, channel: DriverChannel) -> None:
    """Run this rank's training loop on `thread_count` threads, and send any `UserError` to the driver."""
    config = worker_args.config
    torch.set_num_threads(thread_count)
    try:
        context = RayTrainingContext(channel)
        if config.workers > 1 or config.zero is not None:
            _init_process_group(context.device)
        with materialize_files(worker_args.model_files) as model_directory:
            train_examples = examples_from_table(worker_args.train_table)
            validation_examples = examples_from_table(worker_args.validation_table)
            bundle = ModelBundle.load(model_directory)
            worker_args.train_function(
                bundle, train_examples, validation_examples, config, worker_args.seed, context
            )
    except UserError as error:
        # If the error were raised here, Ray Train would treat it as a worker failure and restart.
        channel.message_queue.put(error)


class RayTrainingContext:
    """The `TrainingContext` of a Ray Train worker, which sends checkpoints and metrics through `channel`."""

    def __init__(self, channel: DriverChannel) -> None:
        self.device = resolve_worker_device("training")
        self._channel = channel

    @contextmanager
    def open_last_checkpoint(self) -> Iterator[Path | None]:
        """Yield a local directory with all ranks' files of the last checkpoint, or None if there is none."""
        channel = self._channel
        files = channel.storage_proxy.call(checkpoints.read_last_checkpoint, channel.checkpoint_directory)
        with nullcontext() if files is None else materialize_files(files) as directory:
            yield directory

    def save_checkpoint(self, directory: Path, metrics: Metrics) -> None:
        """Store this rank's files in `directory` for `metrics["step"]`. All ranks must call this method."""
        storage_proxy, checkpoint_directory = self._channel.storage_proxy, self._channel.checkpoint_directory
        rank = ray.train.get_context().get_world_rank()
        files = resolve_path(directory).read_files()
        storage_proxy.call(checkpoints.write_rank_files, checkpoint_directory, metrics["step"], rank, files)
        ray.train.collective.barrier()
        if rank == 0:
            storage_proxy.call(checkpoints.commit_checkpoint, checkpoint_directory, dict(metrics))
        ray.train.report(dict(metrics))

    def log_metrics(self, step: int, metrics: Metrics) -> None:
        """Send the `metrics` of `step` to the driver."""
        self._channel.message_queue.put((step, metrics))


def _init_process_group(device: torch.device) -> None:
    """Join the `torch.distributed` process group, and set the environment variables that DeepSpeed reads."""
    context = ray.train.get_context()
    rank, world_size = context.get_world_rank(), context.get_world_size()
    # `TorchTrainer`'s store would listen on every interface. This one listens only on the node's address.
    listener = socket.create_server((ray.util.get_node_ip_address(), 0)) if rank == 0 else None
    address, port = ray.train.collective.broadcast_from_rank_zero(listener and listener.getsockname())
    store = torch.distributed.TCPStore(
        address,
        port,
        world_size,
        is_master=rank == 0,
        master_listen_fd=listener.detach() if listener else None,
    )
    backend = "nccl" if device.type == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size)
    os.environ.update(
        RANK=str(rank),
        WORLD_SIZE=str(world_size),
        LOCAL_RANK=str(device.index if device.type == "cuda" else context.get_local_rank()),
        LOCAL_WORLD_SIZE=str(context.get_local_world_size()),
        MASTER_ADDR=address,
        MASTER_PORT=str(port),
        DS_ACCELERATOR=device.type,
        PATH=os.pathsep.join((os.environ["PATH"], ninja.BIN_DIR)),
    )
