"""`torch.distributed` helpers that also work in a single process, without a process group."""

import torch.distributed as distributed
from torch import Tensor


def get_rank() -> int:
    """Return this worker's rank, or 0 without a process group."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of workers, or 1 without a process group."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def all_reduce_sum(value: Tensor) -> float:
    """Sum the scalar tensor `value` over all ranks in place, and return the sum."""
    if get_world_size() > 1:
        distributed.all_reduce(value)
    return value.item()
