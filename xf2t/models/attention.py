"""Attention over packed sequences in plain PyTorch, for GPUs that cannot run Triton."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

AttentionFunction = Callable[[Tensor, Tensor], Tensor]
"""Maps queries [tokens, num_heads, d_kv] and keys and values [tokens, 2, num_heads, d_kv] to an output
with the shape of the queries."""

_MAX_SEQUENCES_PER_GROUP = 16
_MAX_SCORES_PER_GROUP = 1 << 21


class PaddedIndices(NamedTuple):
    """The indices of some sequences' tokens in a packed batch. Both tensors are [sequences, max_length]."""

    indices: Tensor
    mask: Tensor
    """True for a token, false for padding."""


def build_padded_indices(segment_ids: Tensor, sequence_indices: Tensor) -> PaddedIndices:
    """Return the token indices of the sequences `sequence_indices` in a batch with these `segment_ids`."""
    starts, ends = torch.searchsorted(segment_ids, torch.stack([sequence_indices, sequence_indices + 1]))
    indices = starts[:, None] + torch.arange(int((ends - starts).max()), device=segment_ids.device)
    return PaddedIndices(indices.clamp(max=len(segment_ids) - 1), indices < ends[:, None])


def gather_position_bias(bias: Tensor, distances: Tensor) -> Tensor:
    """Return `bias` [num_heads, 2 * max_distance + 1] at `distances`, as [num_heads, *distances.shape]."""
    max_distance = bias.shape[1] // 2
    return bias[:, distances.clamp(-max_distance, max_distance) + max_distance]


class PaddedAttention:
    """Attends from each query to the keys of the same segment, padding a few sequences at a time.

    `bias` is [num_heads, 2 * max_distance + 1], indexed by the distance from query to key.
    """

    def __init__(
        self, query_segment_ids: Tensor, key_segment_ids: Tensor, bias: Tensor | None, causal: bool
    ) -> None:
        groups = _group_by_length(query_segment_ids.bincount() + key_segment_ids.bincount())
        self._query_groups = [build_padded_indices(query_segment_ids, group) for group in groups]
        self._key_groups = [build_padded_indices(key_segment_ids, group) for group in groups]
        self._masks = [_build_attention_mask(group.mask, bias, causal) for group in self._key_groups]
        packed_indices = torch.cat([group.indices.flatten() for group in self._query_groups])
        padded_indices = torch.cat([group.mask.flatten() for group in self._query_groups]).nonzero()[:, 0]
        self._unpad_indices = torch.empty_like(padded_indices).index_copy_(
            0, packed_indices[padded_indices], padded_indices
        )

    def __call__(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Return the attention output. See `AttentionFunction` for the shapes."""
        padded_kv = [kv.permute(2, 0, 3, 1, 4) for kv in _pad_groups(keys_values, self._key_groups)]
        padded_queries = _pad_groups(queries, self._query_groups)
        outputs = [
            F.scaled_dot_product_attention(query.transpose(1, 2), keys, values, mask)
            for query, (keys, values), mask in zip(padded_queries, padded_kv, self._masks, strict=True)
        ]
        padded_output = torch.cat([output.transpose(1, 2).flatten(0, 1) for output in outputs])
        return padded_output.index_select(0, self._unpad_indices)


def _group_by_length(lengths: Tensor) -> list[Tensor]:
    """Return groups of indices of sequences with similar `lengths`. Longer sequences form smaller groups."""
    lengths, order = lengths.sort(stable=True, descending=True)
    groups, start, sorted_lengths = [], 0, lengths.tolist()
    while start < len(order):
        count = max(1, min(_MAX_SEQUENCES_PER_GROUP, _MAX_SCORES_PER_GROUP // sorted_lengths[start] ** 2))
        groups.append(order[start : start + count])
        start += count
    return groups


def _pad_groups(packed: Tensor, groups: list[PaddedIndices]) -> list[Tensor]:
    """Gather `packed` [tokens, ...] into one [sequences, max_length, ...] tensor per group."""
    padded = packed.index_select(0, torch.cat([group.indices.flatten() for group in groups]))
    chunks = padded.split([group.mask.numel() for group in groups])
    return [chunk.unflatten(0, group.mask.shape) for chunk, group in zip(chunks, groups, strict=True)]


def _build_attention_mask(key_mask: Tensor, bias: Tensor | None, causal: bool) -> Tensor:
    """Return the `attn_mask` of one group: boolean if `bias` is None, and otherwise additive."""
    if bias is None:
        return key_mask[:, None, None]
    positions = torch.arange(key_mask.shape[1], device=bias.device)
    distances = positions - positions[:, None]
    is_visible = distances[None, None] <= 0 if causal else key_mask[:, None, None]
    return gather_position_bias(bias, distances).where(is_visible, -torch.inf)
