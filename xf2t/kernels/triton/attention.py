"""Flash attention over packed sequences with T5's relative position bias, forward and backward, in Triton.

A block of tokens may span several short sequences. Each query has the range of keys that it attends to, and
each key the range of queries that attend to it, which expresses self-, causal and cross-attention alike.

In the kernels, `H` is num_heads, `D` is d_kv, and `MAX_DISTANCE` is 0 if there is no bias. A capitalized
parameter is a pointer, and the prefix `D` or `d_` marks a gradient.
"""

from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

_LAUNCH_CONFIG = {"BLOCK": 32, "num_warps": 2, "num_stages": 2, "enable_fp_fusion": True}

Block: TypeAlias = tl.tensor  # noqa: UP040, since Triton reads annotations and supports no lazy alias.


class TritonAttention:
    """Attends from each query to the keys of the same segment.

    `bias` is [num_heads, 2 * max_distance + 1], indexed by the distance from query to key.
    """

    def __init__(
        self, query_segment_ids: Tensor, key_segment_ids: Tensor, bias: Tensor | None, causal: bool
    ) -> None:
        self._bias = bias
        self._key_ranges = find_segment_ranges(query_segment_ids, key_segment_ids)
        self._query_ranges = find_segment_ranges(key_segment_ids, query_segment_ids)
        if causal:
            positions = torch.arange(len(query_segment_ids), device=query_segment_ids.device)
            self._key_ranges[:, 1], self._query_ranges[:, 0] = positions + 1, positions

    def __call__(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Attend from `queries` [queries, num_heads, d_kv] to `keys_values` [keys, 2, num_heads, d_kv]."""
        return _FlashAttentionFunction.apply(
            queries, keys_values, self._bias, self._key_ranges, self._query_ranges
        )


def find_segment_ranges(segment_ids: Tensor, other_segment_ids: Tensor) -> Tensor:
    """Return the start and end in `other_segment_ids` of each of `segment_ids`, as int32 [tokens, 2]."""
    return torch.searchsorted(
        other_segment_ids, torch.stack([segment_ids, segment_ids + 1], 1), out_int32=True
    )


@triton.jit
def load_rows(Base: Block, rows: Block, stride: Block, mask: Block, D: tl.constexpr) -> Block:
    """Return [len(rows), D] from the matrix at `Base`, with zeros where `mask` is false."""
    return tl.load(Base + rows[:, None].to(tl.int64) * stride + tl.arange(0, D), mask[:, None], 0.0)


@triton.jit
def store_rows(Base: Block, rows: Block, stride: Block, mask: Block, values: Block, D: tl.constexpr) -> None:
    """Write `values` [len(rows), D] to the matrix at `Base`, where `mask` is true."""
    tl.store(Base + rows[:, None].to(tl.int64) * stride + tl.arange(0, D), values, mask[:, None])


@triton.jit
def matmul(left: Block, right: Block) -> Block:
    """Return `left @ right`, with `left` cast to the dtype of `right`, and without TF32."""
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")


@triton.jit
def get_bias_index(head: Block, distance: Block, MAX_DISTANCE: tl.constexpr) -> Block:
    """Return the flat index of (`head`, clamped `distance`) in a bias [num_heads, 2 * MAX_DISTANCE + 1]."""
    clamped = tl.minimum(tl.maximum(distance, -MAX_DISTANCE), MAX_DISTANCE)
    return head * (2 * MAX_DISTANCE + 1) + MAX_DISTANCE + clamped


@triton.jit
def update_online_softmax(
    scores: Block, values: Block, max_score: Block, denominator: Block, accumulator: Block
) -> tuple[Block, Block, Block]:
    """Return `max_score`, `denominator` and `accumulator` updated with one block of `scores` and `values`."""
    new_max = tl.maximum(max_score, tl.max(scores, 1))
    weights, rescale = tl.exp(scores - new_max[:, None]), tl.exp(max_score - new_max)
    denominator = denominator * rescale + tl.sum(weights, 1)
    return new_max, denominator, accumulator * rescale[:, None] + matmul(weights, values)


@triton.jit
def _load_block_ranges(Ranges: Block, count: Block, BLOCK: tl.constexpr) -> tuple[Block, Block, Block, Block]:
    """Return this program's token indices, their bounds mask, and the start and end of each one's range."""
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = rows < count
    return rows, mask, tl.load(Ranges + 2 * rows, mask, 1 << 30), tl.load(Ranges + 2 * rows + 1, mask, 0)


@triton.jit
def _compute_scores(
    left: Block, right: Block, columns: Block, starts: Block, ends: Block, Bias: Block, distance: Block,
    D: tl.constexpr, MAX_DISTANCE: tl.constexpr,
) -> Block:  # fmt: skip
    """Return the scaled and biased `left @ right.T`, with -inf where `columns` is outside a row's range."""
    scores = matmul(left, tl.trans(right)) * D**-0.5
    if MAX_DISTANCE:
        scores += tl.load(Bias + get_bias_index(tl.program_id(1), distance, MAX_DISTANCE))
    return tl.where((columns >= starts[:, None]) & (columns < ends[:, None]), scores, -float("inf"))


@triton.jit(do_not_specialize=["count"])
def _attention_forward(
    Q: Block, KV: Block, Bias: Block, Out: Block, LogSumExp: Block, q_stride: Block, kv_stride: Block,
    Ranges: Block, count: Block,
    H: tl.constexpr, D: tl.constexpr, MAX_DISTANCE: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write `Out` and `LogSumExp` for one block of queries and one head."""
    head = tl.program_id(1)
    rows, mask, starts, ends = _load_block_ranges(Ranges, count, BLOCK)
    q = load_rows(Q + head * D, rows, q_stride, mask, D)
    max_score, denominator = tl.full([BLOCK], -1e30, tl.float32), tl.full([BLOCK], 1e-30, tl.float32)
    accumulator, end = tl.zeros([BLOCK, D], tl.float32), tl.max(ends)
    for start in range(tl.min(starts), end, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        k = load_rows(KV + head * D, keys, kv_stride, keys < end, D)
        v = load_rows(KV + (H + head) * D, keys, kv_stride, keys < end, D)
        scores = _compute_scores(q, k, keys, starts, ends, Bias, keys - rows[:, None], D, MAX_DISTANCE)
        max_score, denominator, accumulator = update_online_softmax(
            scores, v, max_score, denominator, accumulator
        )
    store_rows(Out + head * D, rows, H * D, mask, accumulator / denominator[:, None], D)
    tl.store(LogSumExp + rows * H + head, max_score + tl.log(denominator), mask)


@triton.jit(do_not_specialize=["count"])
def _attention_backward_queries(
    Q: Block, KV: Block, Bias: Block, Out: Block, LogSumExp: Block, q_stride: Block, kv_stride: Block,
    DOut: Block, Delta: Block, DQ: Block, DBias: Block, Ranges: Block, count: Block,
    H: tl.constexpr, D: tl.constexpr, MAX_DISTANCE: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write `DQ` and `Delta` (the row sums of `DOut * Out`) for one block of queries, and add to `DBias`."""
    head, offsets = tl.program_id(1), tl.arange(0, BLOCK)
    rows, mask, starts, ends = _load_block_ranges(Ranges, count, BLOCK)
    q = load_rows(Q + head * D, rows, q_stride, mask, D)
    d_out = load_rows(DOut + head * D, rows, H * D, mask, D)
    delta = tl.sum(d_out.to(tl.float32) * load_rows(Out + head * D, rows, H * D, mask, D), 1)
    tl.store(Delta + rows * H + head, delta, mask)
    log_sum_exp = tl.load(LogSumExp + rows * H + head, mask, 0.0)
    d_q, end = tl.zeros([BLOCK, D], tl.float32), tl.max(ends)
    for start in range(tl.min(starts), end, BLOCK):
        keys = start + offsets
        k = load_rows(KV + head * D, keys, kv_stride, keys < end, D)
        v = load_rows(KV + (H + head) * D, keys, kv_stride, keys < end, D)
        scores = _compute_scores(q, k, keys, starts, ends, Bias, keys - rows[:, None], D, MAX_DISTANCE)
        d_scores = tl.exp(scores - log_sum_exp[:, None]) * (matmul(d_out, tl.trans(v)) - delta[:, None])
        d_q += matmul(d_scores, k)
        if MAX_DISTANCE:
            # Rotating row i by i turns diagonals into columns, so that each distance needs one atomic add.
            rotated = offsets[:, None] + offsets
            diagonals = tl.gather(d_scores, rotated % BLOCK, 1)
            distance = keys - tl.program_id(0) * BLOCK
            upper, lower = (
                tl.where(rotated < BLOCK, diagonals, 0.0),
                tl.where(rotated < BLOCK, 0.0, diagonals),
            )
            tl.atomic_add(
                DBias + get_bias_index(head, distance, MAX_DISTANCE), tl.sum(upper, 0), sem="relaxed"
            )
            tl.atomic_add(
                DBias + get_bias_index(head, distance - BLOCK, MAX_DISTANCE), tl.sum(lower, 0), sem="relaxed"
            )
    store_rows(DQ + head * D, rows, H * D, mask, d_q * D**-0.5, D)


@triton.jit(do_not_specialize=["count"])
def _attention_backward_keys(
    Q: Block, KV: Block, Bias: Block, Out: Block, LogSumExp: Block, q_stride: Block, kv_stride: Block,
    DOut: Block, Delta: Block, DKV: Block, Ranges: Block, count: Block,
    H: tl.constexpr, D: tl.constexpr, MAX_DISTANCE: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write `DKV` for one block of keys and one head, after `_attention_backward_queries` wrote `Delta`."""
    head = tl.program_id(1)
    keys, mask, starts, ends = _load_block_ranges(Ranges, count, BLOCK)
    k = load_rows(KV + head * D, keys, kv_stride, mask, D)
    v = load_rows(KV + (H + head) * D, keys, kv_stride, mask, D)
    d_k, d_v, end = tl.zeros([BLOCK, D], tl.float32), tl.zeros([BLOCK, D], tl.float32), tl.max(ends)
    for start in range(tl.min(starts), end, BLOCK):
        rows = start + tl.arange(0, BLOCK)
        q = load_rows(Q + head * D, rows, q_stride, rows < end, D)
        d_out = load_rows(DOut + head * D, rows, H * D, rows < end, D)
        scores = _compute_scores(k, q, rows, starts, ends, Bias, keys[:, None] - rows, D, MAX_DISTANCE)
        probabilities = tl.exp(scores - tl.load(LogSumExp + rows * H + head, rows < end, 0.0))
        d_v += matmul(probabilities, d_out)
        delta = tl.load(Delta + rows * H + head, rows < end, 0.0)
        d_k += matmul(probabilities * (matmul(v, tl.trans(d_out)) - delta), q)
    store_rows(DKV + head * D, keys, 2 * H * D, mask, d_k * D**-0.5, D)
    store_rows(DKV + (H + head) * D, keys, 2 * H * D, mask, d_v, D)


def _launch_kernel(
    kernel: Any, ranges: Tensor, q: Tensor, kv: Tensor, bias: Tensor | None, *buffers: Any
) -> None:
    """Launch one program of `kernel` per head and block of `ranges`.

    `buffers` are the output, the log-sum-exp, and then the gradient tensors of a backward kernel.
    """
    output, log_sum_exp, *gradients = buffers
    _, num_heads, d_kv = q.shape
    kernel[triton.cdiv(len(ranges), _LAUNCH_CONFIG["BLOCK"]), num_heads](
        q, kv, bias, output, log_sum_exp, q.stride(0), kv.stride(0), *gradients, ranges, len(ranges),
        num_heads, d_kv, 0 if bias is None else bias.shape[1] // 2, **_LAUNCH_CONFIG,
    )  # fmt: skip


class _FlashAttentionFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, kv: Tensor, bias: Tensor | None, key_ranges: Tensor, query_ranges: Tensor
    ) -> Tensor:
        output, log_sum_exp = q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.float32)
        _launch_kernel(_attention_forward, key_ranges, q, kv, bias, output, log_sum_exp)
        ctx.save_for_backward(key_ranges, query_ranges, q, kv, bias, output, log_sum_exp)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        key_ranges, query_ranges, *saved = ctx.saved_tensors
        q, kv, bias, _, log_sum_exp = saved
        common_args = *saved, grad_output.contiguous(), torch.empty_like(log_sum_exp)
        grad_q, grad_kv = q.new_empty(q.shape), kv.new_empty(kv.shape)
        grad_bias = None if bias is None else torch.zeros_like(bias)
        _launch_kernel(_attention_backward_queries, key_ranges, *common_args, grad_q, grad_bias)
        _launch_kernel(_attention_backward_keys, query_ranges, *common_args, grad_kv)
        return grad_q, grad_kv, grad_bias, None, None
