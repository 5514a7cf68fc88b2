"""CUDA graph capture and replay, which replaces the hundreds of kernel launches of a step by one."""

from collections.abc import Callable, Hashable

import torch

from xf2t.runtime.packing import round_up_to_bucket


def round_up_graph_size(size: int, min_multiple: int) -> int:
    """Return `size` rounded up to the next size for which a graph is captured."""
    return round_up_to_bucket(size, min_multiple, buckets_per_doubling=8)


class CudaGraphCache[Result]:
    """Captures one CUDA graph per key. All graphs share one memory pool."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Result]] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    def run(self, key: Hashable, function: Callable[[], Result]) -> Result:
        """Return the result of `function`: run and capture it if `key` is new, and otherwise replay it.

        `function` must read its inputs from the same tensors on every call with the same `key`.
        The result is valid until the next call.
        """
        if key in self._graphs:
            graph, result = self._graphs[key]
            graph.replay()
            return result
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            result = function()
            if torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved():
                # Capture allocates as much memory again, and cannot reuse the allocator's cached blocks.
                torch.cuda.empty_cache()
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                static_result = function()
            finally:
                graph.capture_end()
        self._graphs[key] = graph, static_result
        torch.cuda.synchronize()
        return result
