"""CPU attention that reads keys and values through an index, with no padding and no copies."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numba
import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from xf2t.kernels.cpu.jit import exp, jit_tensor_kernel
from xf2t.kernels.cpu.simd import add_scaled, dot, load, maximum, prefetch, store, upcast_vector

_QUERY_BLOCK_SIZE = 64
"""The queries that the backward pass processes one head at a time, so that their keys stay in cache."""
_NO_PROBABILITIES = torch.zeros(0)


@dataclass(frozen=True)
class SpanAttention:
    """Attends from each query to the keys that a span of `key_indices` lists."""

    key_indices: Tensor
    """Row indices into `keys_values`."""
    spans: Tensor
    """[queries, 3]: the start of the span, its length, and the query's position within it."""
    bias: Tensor | None
    """[num_heads, 2 * max_distance + 1], indexed by the distance from query to key."""

    @classmethod
    def from_segment_ids(
        cls, query_segment_ids: Tensor, key_segment_ids: Tensor, bias: Tensor | None, causal: bool
    ) -> Self:
        """Return the attention between packed tokens of equal segment id."""
        starts, ends = torch.searchsorted(
            key_segment_ids, torch.stack([query_segment_ids, query_segment_ids + 1])
        )
        positions = torch.arange(len(query_segment_ids)) - starts
        lengths = positions + 1 if causal else ends - starts
        return cls(torch.arange(len(key_segment_ids)), torch.stack([starts, lengths, positions], 1), bias)

    def __call__(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Attend from `queries` [queries, num_heads, d_kv] to `keys_values` [keys, 2, num_heads, d_kv]."""
        bias = torch.zeros(queries.shape[1], 1) if self.bias is None else self.bias
        inputs = queries.float().contiguous(), keys_values.contiguous(), self.key_indices, self.spans, bias
        if torch.is_grad_enabled():
            return _SpanAttentionFunction.apply(*inputs).to(queries.dtype)
        return _compute_attention(*inputs, _NO_PROBABILITIES).to(queries.dtype)


class _SpanAttentionFunction(torch.autograd.Function):
    """Span attention that saves its attention probabilities for the backward pass."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        queries, kv, key_indices, spans, bias = inputs
        probabilities = torch.empty(int(spans[:, 1].sum()) * len(bias))
        output = _compute_attention(queries, kv, key_indices, spans, bias, probabilities)
        ctx.save_for_backward(*inputs, probabilities, output)
        return output

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        queries, kv, key_indices, spans, bias, probabilities, output = ctx.saved_tensors
        grad_queries, grad_kv, grad_bias = (torch.zeros(tensor.shape) for tensor in (queries, kv, bias))
        _, backward_kernel = build_attention_kernels(queries.shape[2])
        saved = queries, kv, key_indices, spans, probabilities, output
        backward_kernel(*saved, grad_outputs[0].contiguous(), grad_queries, grad_kv, grad_bias)
        return grad_queries, grad_kv, None, None, grad_bias


def _compute_attention(
    queries: Tensor, kv: Tensor, key_indices: Tensor, spans: Tensor, bias: Tensor, probabilities: Tensor
) -> Tensor:
    """Return the fp32 output of the forward kernel, which also fills `probabilities` unless it is empty."""
    forward_kernel, _ = build_attention_kernels(queries.shape[2])
    output = torch.zeros(queries.shape)
    forward_kernel(queries, kv, key_indices, spans, bias, output, probabilities)
    return output


@numba.njit(fastmath=True, inline="always")
def _get_bias_column(bias: ndarray, distance: int) -> np.uintp:
    max_distance = bias.shape[1] // 2
    return np.uintp(min(max(distance, -max_distance), max_distance) + max_distance)


@cache
def build_attention_kernels(d_kv: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """Return the forward and backward attention kernels, specialized for the head dimension `d_kv`.

    A query with the span (start, length, position) reads the rows `key_indices[start : start + length]` of
    `kv` [keys, 2, num_heads, d_kv]. Both kernels accumulate into outputs that the caller has zeroed.
    """
    scale = float32(d_kv**-0.5)

    def attention_forward(
        queries: ndarray, kv: ndarray, key_indices: ndarray, spans: ndarray, bias: ndarray,
        output: ndarray, probabilities: ndarray,
    ) -> None:  # fmt: skip
        """Fill `output`, and `probabilities` (in query, head, key order) unless it is empty."""
        num_heads, saved_count = queries.shape[1], 0
        weights = np.empty((num_heads, len(key_indices) + 8), float32)
        for row in range(len(queries)):
            start, length, position = spans[row]
            next_start, next_length, _ = spans[min(row + 2, len(queries) - 1)]
            # The heads of a key are contiguous but keys are scattered, so prefetch those of a later query.
            for key in range(length):
                key_offset = 2 * num_heads * key_indices[np.uintp(start + key)]
                bias_column = _get_bias_column(bias, key - position)
                next_offset = 2 * num_heads * key_indices[np.uintp(next_start + min(key, next_length - 1))]
                for head in range(num_heads):
                    if next_start != start:
                        prefetch(kv, next_offset + 2 * head, d_kv)
                        prefetch(kv, next_offset + 2 * head + 1, d_kv)
                    query = load(queries, row * num_heads + head, d_kv)
                    score = dot(query, upcast_vector(load(kv, key_offset + head, d_kv)))
                    weights[head, key] = scale * score + bias[head, bias_column]
            padded_length = (length + 7) // 8 * 8  # Full vectors are faster than a scalar remainder loop.
            for head in range(num_heads):
                max_score, denominator = float32(-1e30), float32(0)
                for key in range(length, padded_length):
                    weights[head, np.uintp(key)] = -1e30
                for key in range(padded_length):
                    max_score = maximum(max_score, weights[head, key])
                for key in range(padded_length):
                    weights[head, key] = exp(weights[head, key] - max_score)
                    denominator += weights[head, key]
                accumulator = load(output, row * num_heads + head, d_kv)
                for key in range(length):
                    value_offset = (2 * key_indices[np.uintp(start + key)] + 1) * num_heads + head
                    value = upcast_vector(load(kv, value_offset, d_kv))
                    accumulator = add_scaled(accumulator, weights[head, key] / denominator, value)
                store(output, row * num_heads + head, accumulator)
                if len(probabilities):
                    for key in range(length):
                        probabilities[saved_count + key] = weights[head, key] / denominator
                    saved_count += length

    def attention_backward(
        queries: ndarray, kv: ndarray, key_indices: ndarray, spans: ndarray, probabilities: ndarray,
        output: ndarray, grad_output: ndarray, grad_queries: ndarray, grad_kv: ndarray, grad_bias: ndarray,
    ) -> None:  # fmt: skip
        """Accumulate `grad_queries`, `grad_kv` and `grad_bias` from `grad_output`."""
        num_heads, grad_scores = queries.shape[1], np.empty(len(key_indices), float32)
        cumulative_lengths = spans[:, 1].cumsum()
        # Adjacent queries read the same keys, and the keys of one head fit in the L1 cache.
        for block, head in np.ndindex(-(-len(queries) // _QUERY_BLOCK_SIZE), num_heads):
            for row in range(block * _QUERY_BLOCK_SIZE, min((block + 1) * _QUERY_BLOCK_SIZE, len(queries))):
                start, length, position = spans[row]
                span_indices, query_offset = key_indices[start:], row * num_heads + head
                span_probabilities = probabilities[
                    (cumulative_lengths[row] - length) * num_heads + head * length :
                ]
                grad = load(grad_output, query_offset, d_kv)
                delta = dot(grad, load(output, query_offset, d_kv))
                for key in range(length):
                    offset, probability = (
                        (2 * span_indices[key] + 1) * num_heads + head,
                        span_probabilities[key],
                    )
                    grad_scores[key] = probability * (
                        dot(grad, upcast_vector(load(kv, offset, d_kv))) - delta
                    )
                    grad_bias[head, _get_bias_column(grad_bias, key - position)] += grad_scores[key]
                    store(grad_kv, offset, add_scaled(load(grad_kv, offset, d_kv), probability, grad))
                query, grad_query = load(queries, query_offset, d_kv), load(grad_queries, query_offset, d_kv)
                for key in range(length):
                    offset, factor = 2 * span_indices[key] * num_heads + head, scale * grad_scores[key]
                    grad_query = add_scaled(grad_query, factor, upcast_vector(load(kv, offset, d_kv)))
                    store(grad_kv, offset, add_scaled(load(grad_kv, offset, d_kv), factor, query))
                store(grad_queries, query_offset, grad_query)

    return jit_tensor_kernel(attention_forward), jit_tensor_kernel(attention_backward)
