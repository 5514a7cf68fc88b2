"""Sequence packing: variable-length sequences are concatenated, so that no computation goes to padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


class PackedBatch(NamedTuple):
    """Concatenated sequences on a device, in the layout that the model reads."""

    input_ids: Tensor
    """[tokens]"""
    segment_ids: Tensor
    """[tokens]: the index of each token's sequence, in ascending order."""


@dataclass(frozen=True)
class TokenSequences:
    """A ragged array of token sequences in host memory."""

    token_ids: np.ndarray
    offsets: np.ndarray
    """Sequence i is `token_ids[offsets[i] : offsets[i + 1]]`."""

    @classmethod
    def from_lists(cls, sequences: Sequence[Sequence[int]]) -> Self:
        """Build the ragged array from one list of token ids per sequence."""
        offsets = np.cumsum([0, *map(len, sequences)])
        return cls(np.fromiter(chain.from_iterable(sequences), np.int32, offsets[-1]), offsets)

    @classmethod
    def from_padded(cls, padded_ids: np.ndarray, lengths: np.ndarray) -> Self:
        """Take up to `lengths[i]` tokens from the start of row i of `padded_ids` [sequences, max_length]."""
        mask = np.arange(padded_ids.shape[1]) < lengths[:, None]
        return cls(padded_ids[mask].astype(np.int32), np.r_[0, mask.sum(1).cumsum()])

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Return the sequences of all `batches`, in order."""
        offsets = np.concatenate([[0], *(batch.lengths for batch in batches)]).cumsum()
        return cls(np.concatenate([batch.token_ids for batch in batches]), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        """The token count of each sequence."""
        return np.diff(self.offsets)

    def to_lists(self) -> list[list[int]]:
        """Return one list of token ids per sequence."""
        token_ids = self.token_ids.tolist()
        return [token_ids[start:end] for start, end in pairwise(self.offsets.tolist())]

    def take(self, indices: np.ndarray) -> Self:
        """Return the sequences at `indices`, in that order."""
        starts = self.offsets[indices]
        lengths = self.offsets[indices + 1] - starts
        offsets = np.concatenate([[0], lengths.cumsum()])
        token_indices = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)
        return type(self)(self.token_ids[token_indices], offsets)

    def pack(self, device: torch.device, padded_size: int | None = None) -> PackedBatch:
        """Return the sequences as a `PackedBatch` on `device`.

        If `padded_size` is given, pad to that many tokens. Each padding token has id 0 and its own segment.
        """
        padding = 0 if padded_size is None else padded_size - len(self.token_ids)
        lengths = np.pad(self.lengths, (0, padding), constant_values=1)
        segment_ids = np.arange(len(self) + padding).repeat(lengths)
        stacked = torch.from_numpy(np.stack([np.pad(self.token_ids, (0, padding)), segment_ids]))
        if device.type == "cuda":
            stacked = stacked.pin_memory()
        return PackedBatch(*stacked.to(device, non_blocking=stacked.is_pinned()))

    def pack_bucketed(self, device: torch.device) -> PackedBatch:
        """Return `pack(device)`, padded to a bucket size if `device` is a CPU."""
        # oneDNN compiles and caches a bf16 matmul for every distinct size.
        padded_size = round_up_to_bucket(len(self.token_ids), 32, 32) if device.type == "cpu" else None
        return self.pack(device, padded_size)


def round_up_to_bucket(size: int, min_multiple: int, buckets_per_doubling: int) -> int:
    """Return `size` rounded up to a bucket size.

    Bucket sizes are at least `min_multiple` apart, with at most `buckets_per_doubling` of them between
    consecutive powers of two.
    """
    multiple = max(min_multiple, (1 << size.bit_length()) // (2 * buckets_per_doubling))
    return -(-size // multiple) * multiple


def split_by_budget(sizes: np.ndarray, budget: int, max_count: int | None = None) -> list[slice]:
    """Split `sizes` into consecutive slices that sum to at most `budget` and have up to `max_count` items.

    An item that exceeds `budget` forms a slice by itself.
    """
    cumulative_sizes = np.concatenate([[0], sizes.cumsum()])
    slices, start = [], 0
    while start < len(sizes):
        count = int(cumulative_sizes.searchsorted(cumulative_sizes[start] + budget, side="right")) - 1 - start
        slices.append(slice(start, start + max(1, min(count, max_count or count))))
        start = slices[-1].stop
    return slices
