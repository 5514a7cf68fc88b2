"""The GPU decoder, whose static buffers let a step replay as a CUDA graph.

The beams of an input share one copy of the cross-attention keys and values, and one KV cache with a slot
for each step and beam. Neither is ever copied: each slot has a bit mask of the beams that attend to it, and
one Triton kernel loads every slot with a non-zero mask once for all beams.
"""

from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from xf2t.decoding.base import DecoderCapacity
from xf2t.kernels.triton.attention import (
    Block,
    find_segment_ranges,
    get_bias_index,
    load_rows,
    matmul,
    store_rows,
    update_online_softmax,
)
from xf2t.models.t5 import T5, AttentionContext
from xf2t.runtime.device import maybe_compile
from xf2t.runtime.packing import TokenSequences

_LAUNCH_CONFIG = {"BLOCK_SIZE": 32, "num_warps": 1, "num_stages": 2, "enable_fp_fusion": True}


class TritonDecoder:
    """A `Decoder` whose attention over the KV cache and over the source is one Triton kernel."""

    def __init__(self, model: T5, capacity: DecoderCapacity) -> None:
        self.capacity, self._model, config = capacity, model, model.config
        batch_size, num_beams, max_length, max_source_tokens, device = capacity
        self.supports_cuda_graphs = device.type == "cuda"
        slots_per_row, kv_shape = max_length * num_beams, (2, config.num_heads, config.d_kv)
        self._kv_cache = torch.empty(
            config.num_decoder_layers, batch_size * slots_per_row, *kv_shape, dtype=model.dtype, device=device
        )
        self._cross_kv = self._kv_cache.new_empty(config.num_decoder_layers, max_source_tokens, *kv_shape)
        self._position_bias = torch.empty_like(model.decoder.relative_attention_bias())
        self._position = torch.zeros((), dtype=torch.int32, device=device)
        self._slot_positions = torch.arange(slots_per_row, device=device) // num_beams
        self._cache_rows = torch.arange(batch_size, dtype=torch.int32, device=device)
        self._source_ranges = self._cache_rows.new_zeros(batch_size, 2)
        self._beam_masks = self._cache_rows.new_zeros(batch_size, slots_per_row)

    def prefill(self, sources: TokenSequences) -> None:
        """Encode `sources`, store their cross-attention keys and values, and reset the KV cache."""
        batch_size, num_beams, max_length, *_ = self.capacity
        device = self._model.device
        packed = sources.pack(device)
        for buffer, layer_kv in zip(self._cross_kv, self._model.encode(packed), strict=True):
            buffer[: len(layer_kv)] = layer_kv
        rows = torch.arange(batch_size, device=device)
        self._source_ranges.copy_(find_segment_ranges(rows, packed.segment_ids))
        self._beam_masks.copy_(_create_beam_masks(num_beams, max_length, device))
        self._position_bias.copy_(self._model.decoder.relative_attention_bias())
        self._position.zero_()

    def decode_step(self, input_ids: Tensor) -> Tensor:
        """Return the next-token logits [rows, num_beams, vocab_size] after `input_ids` [rows, num_beams]."""
        contexts = [
            AttentionContext(
                partial(self._append_and_attend, kv_cache=kv_cache),
                partial(self._compute_attention, kv_index=self._source_ranges),
                cross_kv,
            )
            for kv_cache, cross_kv in zip(self._kv_cache, self._cross_kv, strict=True)
        ]
        hidden_states = self._model.decode(input_ids.flatten(), contexts)
        return self._model.lm_head(hidden_states).unflatten(0, input_ids.shape)

    def reorder_cache(self, beam_indices: Tensor) -> None:
        """Reorder the KV cache so that beam `j` of row `i` continues beam `beam_indices[i, j]`."""
        masks = self._beam_masks[: len(beam_indices)]
        is_written = self._slot_positions <= self._position
        torch.where(is_written, _reorder_beam_masks(masks, beam_indices), masks, out=masks)
        self._position += 1

    def move_rows(self, finished_rows: Tensor, active_rows: Tensor) -> None:
        """Move the state of the inputs in `active_rows` to `finished_rows`."""
        # A CUDA graph can run rows beyond the active ones. Swapping keeps their cache writes separate.
        cache_rows = self._cache_rows
        cache_rows[finished_rows], cache_rows[active_rows] = (
            cache_rows[active_rows],
            cache_rows[finished_rows],
        )
        for tensor in (self._source_ranges, self._beam_masks):
            tensor[finished_rows] = tensor[active_rows]

    def _append_and_attend(self, queries: Tensor, keys_values: Tensor, kv_cache: Tensor) -> Tensor:
        return self._compute_attention(queries, kv_cache, self._cache_rows, keys_values)

    def _compute_attention(
        self, queries: Tensor, keys_values: Tensor, kv_index: Tensor, new_kv: Tensor | None = None
    ) -> Tensor:
        """Launch `_decode_attention_kernel`, and return its output [rows * num_beams, num_heads, d_kv]."""
        token_count, num_heads, d_kv = queries.shape
        output = queries.new_empty(queries.shape)
        num_beams, slots_per_row = self.capacity.num_beams, self._beam_masks.shape[1]
        max_distance = self._model.config.relative_attention_max_distance
        _decode_attention_kernel[(token_count // num_beams * num_heads,)](
            queries, queries.stride(0), keys_values, output, kv_index, new_kv, self._beam_masks,
            self._position_bias, self._position, num_beams, num_heads, d_kv, slots_per_row, max_distance,
            **_LAUNCH_CONFIG,
        )  # fmt: skip
        return output


def _create_beam_masks(num_beams: int, max_length: int, device: torch.device) -> Tensor:
    """Return masks [max_length * num_beams] with only the bit of the beam that writes each slot."""
    return 1 << torch.arange(num_beams, dtype=torch.int32, device=device).repeat(max_length)


@maybe_compile
def _reorder_beam_masks(beam_masks: Tensor, beam_indices: Tensor) -> Tensor:
    """Return `beam_masks` [rows, slots] with bit `j` of row `i` copied from bit `beam_indices[i, j]`."""
    reordered = torch.zeros_like(beam_masks)
    for beam, parent in enumerate(beam_indices.int().split(1, 1)):
        reordered |= (beam_masks >> parent & 1) << beam
    return reordered


@triton.jit
def _decode_attention_kernel(
    Q: Block, q_stride: Block, KV: Block, Out: Block, KVIndex: Block,
    NewKV: Block, BeamMasks: Block, Bias: Block, Position: Block,
    NUM_BEAMS: tl.constexpr, H: tl.constexpr, D: tl.constexpr, SLOTS_PER_ROW: tl.constexpr,
    MAX_DISTANCE: tl.constexpr, BLOCK_SIZE: tl.constexpr,
) -> None:  # fmt: skip
    """Compute attention for all beams of one row and one of `H` heads of size `D`.

    Without `NewKV`, this is cross-attention, and `KVIndex` [rows, 2] holds each row's range in `KV`.
    With it, this is self-attention: `NewKV` is first written to the cache row `KVIndex[row]` of `KV`.
    """
    row, head = tl.program_id(0) // H, tl.program_id(0) % H
    beams = tl.arange(0, 16)  # The minimum tile size of a tensor core matmul.
    tokens, is_beam = row * NUM_BEAMS + beams, beams < NUM_BEAMS
    q = load_rows(Q + head * D, tokens, q_stride, is_beam, D)
    if NewKV is None:
        offset = tl.load(KVIndex + 2 * row)
        key_count = tl.load(KVIndex + 2 * row + 1) - offset
    else:
        offset, position = tl.load(KVIndex + row) * SLOTS_PER_ROW, tl.load(Position)
        key_count = (position + 1) * NUM_BEAMS
        for is_value in tl.static_range(2):
            new_rows = load_rows(NewKV + (is_value * H + head) * D, tokens, q_stride, is_beam, D)
            new_slots = offset + position * NUM_BEAMS + beams
            store_rows(KV + (is_value * H + head) * D, new_slots, 2 * H * D, is_beam, new_rows, D)
        tl.debug_barrier()

    running_max, running_sum = tl.full([16], -1e30, tl.float32), tl.full([16], 1e-30, tl.float32)
    accumulator = tl.zeros([16, D], tl.float32)
    for start in range(0, key_count, BLOCK_SIZE):
        slots = start + tl.arange(0, BLOCK_SIZE)
        if NewKV is None:
            beam_masks = tl.where(slots < key_count, -1, 0)
        else:
            beam_masks = tl.load(BeamMasks + row * SLOTS_PER_ROW + slots, slots < key_count, 0)
        k = load_rows(KV + head * D, offset + slots, 2 * H * D, beam_masks != 0, D)
        v = load_rows(KV + (H + head) * D, offset + slots, 2 * H * D, beam_masks != 0, D)
        scores = matmul(q, tl.trans(k)) * D**-0.5
        if NewKV is not None:
            scores += tl.load(Bias + get_bias_index(head, slots // NUM_BEAMS - position, MAX_DISTANCE))
        scores = tl.where((beam_masks >> beams[:, None]) & 1 != 0, scores, -float("inf"))
        running_max, running_sum, accumulator = update_online_softmax(
            scores, v, running_max, running_sum, accumulator
        )
    store_rows(Out + head * D, tokens, H * D, is_beam, accumulator / running_sum[:, None], D)
