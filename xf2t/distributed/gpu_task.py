"""One function call on a GPU worker, for a stage that otherwise runs on the driver."""

from collections.abc import Callable
from typing import Any

import ray

from xf2t.distributed.cluster import CapacityWatchdog, WorkerResources
from xf2t.errors import ServiceUnavailableError, UserError

_MAX_RETRIES = 3


def run_gpu_task[Result](function: Callable[[str], Result], resources: WorkerResources, role: str) -> Result:
    """Return `function(device)` from a worker with `resources`. `role` names the worker in the log."""
    # Inside a sweep's trial, the default strategy would select the trial's placement group, which has no GPU.
    result_ref: ray.ObjectRef = _call_with_device.options(
        num_cpus=resources.cpus, num_gpus=resources.gpus, scheduling_strategy="SPREAD"
    ).remote(function, resources.cpus, role)
    watchdog = CapacityWatchdog(1, resources)
    try:
        while not ray.wait([result_ref], timeout=1)[0]:
            watchdog.check_capacity()
        return ray.get(result_ref)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise
    except (
        ray.exceptions.WorkerCrashedError,
        ray.exceptions.NodeDiedError,
        ray.exceptions.OutOfMemoryError,
    ) as error:
        raise ServiceUnavailableError(
            f"The {role} worker died with {type(error).__name__} after up to {_MAX_RETRIES} retries. "
            "The log has Ray's error. Rerun the command to resume."
        ) from error
    finally:
        ray.cancel(result_ref, force=True)


# With `max_calls=1` the process exits after the call, which frees its GPU memory for the next stage.
@ray.remote(max_calls=1, max_retries=_MAX_RETRIES)
def _call_with_device(function: Callable[[str], Any], thread_count: int, role: str) -> Any:
    import torch

    from xf2t.distributed.devices import resolve_worker_device

    torch.set_num_threads(thread_count)
    return function(str(resolve_worker_device(role)))
