"""Parallel processing of batches on CPU threads.

The Numba kernels are single-threaded, and small PyTorch operations scale badly across cores.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import torch

from xf2t.runtime.device import preserve_num_threads

_MAX_WORKERS = 8
"""More worker threads would only contend for the GIL."""


def get_max_workers(device: torch.device) -> int:
    """Return how many worker threads may process batches on `device` concurrently (1 on a GPU)."""
    return min(torch.get_num_threads(), _MAX_WORKERS) if device.type == "cpu" else 1


def parallel_map_with_state[State, Batch, Result](
    function: Callable[[State, Batch], Result], states: Sequence[State], batches: Sequence[Batch]
) -> list[Result]:
    """Return `function(state, batch)` for each of `batches`, in order, on up to `len(states)` threads.

    Each call has exclusive use of one of `states`. The workers divide PyTorch's intra-op threads equally.
    """
    if (worker_count := min(len(states), len(batches))) < 2:
        return [function(states[0], batch) for batch in batches]
    idle_states: SimpleQueue[State] = SimpleQueue()
    for state in states:
        idle_states.put(state)

    def process_batch(batch: Batch) -> Result:
        state = idle_states.get()
        try:
            return function(state, batch)
        finally:
            idle_states.put(state)

    with preserve_num_threads() as num_threads:
        threads_per_worker = max(num_threads // worker_count, 1)
        pool = ThreadPoolExecutor(
            worker_count, initializer=torch.set_num_threads, initargs=(threads_per_worker,)
        )
        try:
            return list(pool.map(process_batch, batches))
        finally:
            pool.shutdown(cancel_futures=True)


def parallel_map[Batch, Result](
    function: Callable[[Batch], Result], batches: Sequence[Batch]
) -> list[Result]:
    """Return `function(batch)` for each of `batches`, in order, computed on CPU worker threads."""
    worker_indices = range(get_max_workers(torch.device("cpu")))
    return parallel_map_with_state(lambda _, batch: function(batch), worker_indices, batches)
