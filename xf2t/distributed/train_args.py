"""The arguments that the driver sends to Ray Train workers, in a module that does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
from ray.util.queue import Queue

from xf2t.config.training import TrainConfig
from xf2t.distributed.storage_proxy import DriverStorageProxy
from xf2t.storage.base import FileContents, StoragePath

TrainFunction = Callable[..., None]
"""A training loop with the parameters of `xf2t.training.supervised.train_supervised`."""


@dataclass(frozen=True)
class TrainWorkerArgs:
    """The training loop, the initial model and the data, which workers read from Ray's object store."""

    train_function: TrainFunction
    model_files: FileContents
    train_table: pa.Table
    validation_table: pa.Table
    config: TrainConfig
    seed: int


@dataclass(frozen=True)
class DriverChannel:
    """The route by which a worker sends its metrics, errors and checkpoints to the driver."""

    message_queue: Queue
    """Carries `(step, metrics)` pairs, or a `UserError` for the driver to raise."""
    storage_proxy: DriverStorageProxy
    checkpoint_directory: StoragePath
