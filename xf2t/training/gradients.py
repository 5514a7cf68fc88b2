"""Gradient computation ahead of `backward`: in micro-batches on CPU threads, or in a CUDA graph on a GPU."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xf2t.kernels.cpu.layers import parallel_map_seeded
from xf2t.models.t5 import T5
from xf2t.runtime.cuda_graphs import CudaGraphCache, round_up_graph_size
from xf2t.runtime.packing import PackedBatch, TokenSequences
from xf2t.runtime.thread_pool import get_max_workers
from xf2t.runtime.torch_internals import foreach_copy_, foreach_mul, foreach_mul_

_MIN_WORK_PER_THREAD = 1e9
"""In parameters × tokens. With less work, Python overhead dominates a thread's time."""
_MAX_MICRO_BATCH_WORK = 1e11
"""In parameters × tokens. With `_MAX_MICRO_BATCH_TOKENS`, it bounds the activation memory."""
_MAX_MICRO_BATCH_TOKENS = 8192


class PrecomputedGradients(torch.autograd.Function):
    """Attaches already computed gradients to a loss, for an engine that expects to call `backward`."""

    @staticmethod
    def forward(
        ctx: Any, loss: Tensor, gradients: Sequence[Tensor], in_place: bool, *parameters: Tensor
    ) -> Tensor:
        """Return a copy of `loss` whose gradients with respect to `parameters` are `gradients`.

        With `in_place`, the backward pass scales `gradients` in place and they become `.grad` without a copy.
        """
        ctx.gradients, ctx.in_place = gradients, in_place
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        """Return the stored gradients, scaled by `grad_output`."""
        gradients, ctx.gradients = ctx.gradients, None  # PyTorch copies a gradient that is still referenced.
        if not ctx.in_place:
            return None, None, None, *foreach_mul(gradients, grad_output)
        foreach_mul_(gradients, grad_output)
        return None, None, None, *gradients


class GraphedTrainStep:
    """Runs a loss module's forward and backward pass as one CUDA graph per padded batch size."""

    def __init__(self, loss_module: nn.Module) -> None:
        """Wrap `loss_module`, which takes `PackedBatch` arguments and must ignore their padding."""
        self._loss_module, self._parameters = loss_module, dict(loss_module.named_parameters())
        self._graphs: CudaGraphCache[Tensor] = CudaGraphCache()
        self._static_inputs: dict[tuple[int, ...], list[PackedBatch]] = {}
        self._gradients = [torch.zeros_like(parameter) for parameter in self._parameters.values()]

    def __call__(self, *inputs: TokenSequences) -> Tensor:
        """Return the loss of `inputs`, with its precomputed gradients attached."""
        device = self._gradients[0].device
        sizes = tuple(round_up_graph_size(len(sequences.token_ids), min_multiple=512) for sequences in inputs)
        packed_inputs = [sequences.pack(device, size) for sequences, size in zip(inputs, sizes, strict=True)]
        static_inputs = self._static_inputs.setdefault(sizes, packed_inputs)
        foreach_copy_(
            [tensor for packed in static_inputs for tensor in packed],
            [tensor for packed in packed_inputs for tensor in packed],
        )
        loss = self._graphs.run(sizes, lambda: self._run_forward_backward(static_inputs))
        return PrecomputedGradients.apply(loss, self._gradients, False, *self._parameters.values())

    def _run_forward_backward(self, inputs: list[PackedBatch]) -> Tensor:
        """Return the detached loss of `inputs`, and write its gradients to `self._gradients`."""
        # Detached aliases of the parameters keep DeepSpeed's gradient hooks out of the graph.
        aliases = {name: parameter.detach().requires_grad_() for name, parameter in self._parameters.items()}
        loss = torch.func.functional_call(self._loss_module, aliases, tuple(inputs))
        foreach_copy_(self._gradients, torch.autograd.grad(loss, list(aliases.values())))
        return loss.detach()


def accumulate_micro_batches(
    model: T5, compute_loss: Callable[[np.ndarray], Tensor], token_counts: np.ndarray
) -> Tensor:
    """Return a batch's loss with its gradients attached, accumulated over micro-batches on CPU threads.

    `compute_loss(indices)` returns the loss of those examples, and `token_counts` has one entry per example.
    Threads use every core, and the sequential micro-batches within a thread bound the memory.
    """
    model.embedding.sparse = True  # Otherwise every micro-batch allocates a dense embedding gradient.
    parameters = list(model.parameters())
    max_tokens = min(_MAX_MICRO_BATCH_WORK / model.parameter_count, _MAX_MICRO_BATCH_TOKENS)

    def compute_loss_and_gradients(indices: np.ndarray) -> Sequence[Tensor]:
        loss = compute_loss(indices)
        return loss.detach(), *torch.autograd.grad(loss, parameters)

    def accumulate_partition(indices: np.ndarray) -> Sequence[Tensor]:
        micro_batch_count = 1 + int(token_counts[indices].sum() / max_tokens)
        micro_batches = _partition_by_tokens(token_counts[indices], micro_batch_count)
        return _sum_in_order(compute_loss_and_gradients(indices[batch]) for batch in micro_batches)

    partitions = partition_across_threads(model, token_counts)
    loss, *gradients = _sum_in_order(parallel_map_seeded(accumulate_partition, partitions))
    return PrecomputedGradients.apply(
        loss, [gradient.to_dense() for gradient in gradients], True, *parameters
    )


def partition_across_threads(model: T5, token_counts: np.ndarray) -> list[np.ndarray]:
    """Return the example indices of each worker thread, balanced by `token_counts`.

    A batch that is too small to keep all threads busy gets fewer partitions.
    """
    useful_thread_count = int(model.parameter_count * token_counts.sum() / _MIN_WORK_PER_THREAD)
    return _partition_by_tokens(token_counts, min(get_max_workers(model.device), useful_thread_count))


def _partition_by_tokens(token_counts: np.ndarray, max_partitions: int) -> list[np.ndarray]:
    """Split example indices into at most `max_partitions` groups of similar token count (longest first)."""
    partition_count = max(1, min(max_partitions, len(token_counts)))
    loads = [0] * partition_count
    assignments = np.empty(len(token_counts), int)
    for index in np.argsort(-token_counts, kind="stable"):
        partition = loads.index(min(loads))
        assignments[index] = partition
        loads[partition] += token_counts[index]
    return [np.flatnonzero(assignments == partition) for partition in range(partition_count)]


def _sum_in_order(tensor_lists: Iterable[Sequence[Tensor]]) -> Sequence[Tensor]:
    """Add `tensor_lists` elementwise into the first. The fixed order makes a resumed run bit-identical."""
    return reduce(lambda sums, tensors: list(map(Tensor.add_, sums, tensors)), tensor_lists)
