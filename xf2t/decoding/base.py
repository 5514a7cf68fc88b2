"""The decoder interface and the autoregressive loop that beam search and sampling share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from xf2t.runtime.cuda_graphs import CudaGraphCache, round_up_graph_size
from xf2t.runtime.packing import TokenSequences

_COMPACTION_INTERVAL = 4
"""Steps between checks for finished rows. A check runs many small operations and synchronizes a GPU."""


class DecoderCapacity(NamedTuple):
    """The dimensions of the largest batch, for which a decoder and its search preallocate their buffers."""

    batch_size: int
    num_beams: int
    max_length: int
    max_source_tokens: int
    """The total over all sources of a batch."""
    device: torch.device


class Decoder(Protocol):
    """An incremental decoder with a KV cache. Each input has one row, and a step runs the leading rows."""

    capacity: DecoderCapacity
    supports_cuda_graphs: bool

    def prefill(self, sources: TokenSequences) -> None:
        """Encode `sources`, store their cross-attention keys and values, and reset the KV cache."""

    def decode_step(self, input_ids: Tensor) -> Tensor:
        """Return the next-token logits [rows, num_beams, vocab_size] after `input_ids` [rows, num_beams].

        The caller may overwrite the result.
        """

    def reorder_cache(self, beam_indices: Tensor) -> None:
        """Reorder the KV cache so that beam `j` of row `i` continues beam `beam_indices[i, j]`."""

    def move_rows(self, finished_rows: Tensor, active_rows: Tensor) -> None:
        """Move the state of the inputs in `active_rows` to `finished_rows`."""


class TokenMask(NamedTuple):
    """The tokens that each beam may not generate next.

    The mask is factored, not dense, so that the CPU kernel looks up only the few high-scoring tokens.
    """

    events: Tensor
    """[state_count, vocab_size], int16: one bit for each event that the token triggers in that state."""
    states: Tensor
    """[rows, num_beams]: each beam's automaton state, an index into `events`."""
    forbidden_events: Tensor
    """[rows, num_beams], int16: a token that triggers one of these bits is banned."""
    banned_tokens: Tensor
    """[rows, num_beams, count], int32: further banned token ids."""

    def to_dense(self) -> Tensor:
        """Return a boolean mask [rows, num_beams, vocab_size] that is true for the banned tokens."""
        events = torch.embedding(self.events, self.states)
        is_banned = events.bitwise_and_(self.forbidden_events[..., None]).bool()
        return is_banned.scatter_(2, self.banned_tokens.long(), True)


class DecodingLoop(ABC):
    """Run decoding steps over a batch, and compact it as its inputs finish.

    Subclasses reuse their state tensors across batches, so that each CUDA graph is captured only once.
    """

    def __init__(self, decoder: Decoder) -> None:
        self.capacity, self._decoder = decoder.capacity, decoder
        self._graphs: CudaGraphCache[None] | None = CudaGraphCache() if decoder.supports_cuda_graphs else None

    @abstractmethod
    def _step(self, row_count: int, position_count: int) -> None:
        """Advance the first `row_count` rows, finished or not, using their first `position_count` tokens."""

    @abstractmethod
    def _get_active_mask(self, row_count: int) -> Tensor:
        """Return a boolean mask [row_count] of the rows that are not finished."""

    def _run_to_completion(self, input_count: int, state: Sequence[Tensor]) -> np.ndarray:
        """Decode until all inputs finish, and return each input's final row in the `state` tensors."""
        input_by_row, active_count = np.arange(input_count), input_count
        for length in range(1, self.capacity.max_length + 1):
            self._run_step(active_count, length)
            if length % _COMPACTION_INTERVAL == 0:
                is_active = self._get_active_mask(active_count).cpu().numpy()
                if not is_active.any():
                    break
                if self._get_padded_row_count(int(is_active.sum())) < active_count:
                    active_count = self._compact_batch(is_active, input_by_row, state)
        return input_by_row.argsort()

    def _get_padded_row_count(self, active_count: int) -> int:
        """Return the number of rows that a step runs: `active_count`, rounded up under CUDA graphs."""
        if not self._graphs:
            return active_count
        return min(round_up_graph_size(active_count, min_multiple=64), self.capacity.batch_size)

    def _run_step(self, active_count: int, length: int) -> None:
        """Generate token number `length` of the first `active_count` rows, by CUDA graph if supported."""
        if self._graphs:
            row_count = self._get_padded_row_count(active_count)
            self._graphs.run(row_count, lambda: self._step(row_count, self.capacity.max_length))
        else:
            self._step(active_count, length)

    def _compact_batch(self, is_active: np.ndarray, input_by_row: np.ndarray, state: Sequence[Tensor]) -> int:
        """Swap rows of `state` and `input_by_row` so that the active ones lead, and return their count."""
        active_count = int(is_active.sum())
        finished_rows = np.flatnonzero(~is_active[:active_count])
        swaps = np.stack([finished_rows, active_count + np.flatnonzero(is_active[active_count:])])
        if swaps.size:
            input_by_row[swaps] = input_by_row[swaps[::-1]]
            rows = torch.from_numpy(swaps).to(self.capacity.device)
            swapped_rows = rows.flip(0)
            for tensor in state:
                tensor[rows] = tensor[swapped_rows]
            self._decoder.move_rows(rows[0], rows[1])
        return active_count
