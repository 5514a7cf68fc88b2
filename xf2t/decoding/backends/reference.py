"""The reference incremental decoder, in PyTorch operations only.

The beams of an input share one copy of the cross-attention keys and values, and one KV cache with a slot
for each step and beam. Neither is ever copied: each beam holds the slot indices that it attends to, and reads
them with a sparse matmul.

Tests compare the CPU and Triton decoders with this one, so neither of them may import this module.
"""

import warnings
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from xf2t.decoding.base import DecoderCapacity
from xf2t.models.attention import AttentionFunction, build_padded_indices, gather_position_bias
from xf2t.models.t5 import T5, AttentionContext
from xf2t.runtime.packing import TokenSequences

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


class ReferenceDecoder:
    """A `Decoder` for any device, with an fp32 KV cache."""

    supports_cuda_graphs = False

    def __init__(self, model: T5, capacity: DecoderCapacity) -> None:
        self.capacity, self.model, config = capacity, model, model.config
        batch_size, num_beams, max_length, _, device = capacity
        kv_shape = 2, config.num_heads, config.d_kv
        # Slots are used in step order, so pages are touched only as the outputs grow.
        slot_count = max_length * batch_size * num_beams
        self._kv_cache = torch.empty(
            config.num_decoder_layers, slot_count, *kv_shape, dtype=torch.float32, device=device
        )
        self._slot_table = torch.empty(batch_size, num_beams, max_length, dtype=torch.long, device=device)

    def prefill(self, sources: TokenSequences) -> None:
        """Encode `sources`, store their cross-attention keys and values, and reset the KV cache."""
        device, model = self.capacity.device, self.model
        packed = sources.pack(device)
        self._cross_kv = [layer_kv.float() for layer_kv in model.encode(packed)]
        segment_ids = torch.arange(len(sources), device=device)
        self._source_indices, source_mask = build_padded_indices(packed.segment_ids, segment_ids)
        self._padding_bias = source_mask.float().log()
        distances = torch.arange(1 - self.capacity.max_length, 1, device=device)
        self._position_bias = gather_position_bias(model.decoder.relative_attention_bias(), distances)
        self._length = self._used_slot_count = 0

    def decode_step(self, input_ids: Tensor) -> Tensor:
        """Return the next-token logits [rows, num_beams, vocab_size] after `input_ids` [rows, num_beams]."""
        row_count, length, first_slot = len(input_ids), self._length + 1, self._used_slot_count
        new_slots = torch.arange(first_slot, first_slot + input_ids.numel(), device=input_ids.device)
        self._slot_table[:row_count, :, self._length] = new_slots.view_as(input_ids)
        self_attention = _SparseAttention(
            self._slot_table[:row_count, :, :length], self._position_bias[:, -length:], self._kv_cache[0]
        )
        source_indices = self._source_indices[:row_count, None].expand(-1, self.capacity.num_beams, -1)
        cross_attention = _SparseAttention(
            source_indices, self._padding_bias[:row_count, None, None], self._cross_kv[0]
        )
        hidden_states = self._compute_hidden_states(input_ids.flatten(), self_attention, cross_attention)
        return self.model.lm_head(hidden_states).unflatten(0, input_ids.shape)

    def reorder_cache(self, beam_indices: Tensor) -> None:
        """Reorder the KV cache so that beam `j` of row `i` continues beam `beam_indices[i, j]`."""
        slots = self._slot_table[: len(beam_indices), :, : self._length]
        slots.copy_(slots.gather(1, beam_indices[..., None].expand_as(slots)))

    def move_rows(self, finished_rows: Tensor, active_rows: Tensor) -> None:
        """Move the state of the inputs in `active_rows` to `finished_rows`."""
        for tensor in (self._slot_table, self._source_indices, self._padding_bias):
            tensor[finished_rows] = tensor[active_rows]

    def _compute_hidden_states(
        self, input_ids: Tensor, self_attention: AttentionFunction, cross_attention: AttentionFunction
    ) -> Tensor:
        """Append `input_ids` [tokens] to the KV cache, and return their hidden states [tokens, d_model]."""
        new_slots = slice(self._used_slot_count, self._used_slot_count + len(input_ids))
        self._length, self._used_slot_count = self._length + 1, new_slots.stop

        def append_and_attend(kv_cache: Tensor, queries: Tensor, keys_values: Tensor) -> Tensor:
            kv_cache[new_slots] = keys_values
            return self_attention(queries, kv_cache)

        contexts = [
            AttentionContext(partial(append_and_attend, kv_cache), cross_attention, cross_kv)
            for kv_cache, cross_kv in zip(self._kv_cache, self._cross_kv, strict=True)
        ]
        return self.model.decode(input_ids, contexts)


class _SparseAttention:
    """Attention from each beam to the tokens at its `key_indices` [rows, num_beams, key_count].

    `bias` broadcasts to [rows, num_beams, num_heads, key_count]. The keys and values of every call have the
    shape of `kv_template`: [tokens, 2, num_heads, d_kv].
    """

    def __init__(self, key_indices: Tensor, bias: Tensor, kv_template: Tensor) -> None:
        token_count, _, num_heads, _ = kv_template.shape
        device = key_indices.device
        # Flattened to vectors, each token has one key per head, followed by one value per head.
        columns = key_indices[:, :, None] * (2 * num_heads) + torch.arange(num_heads, device=device)[:, None]
        self._columns, self._num_heads = columns.flatten(0, 2), num_heads
        row_offsets = torch.arange(0, columns.numel() + 1, columns.shape[-1], device=device)
        size = len(self._columns), token_count * 2 * num_heads
        self._bias = torch.sparse_csr_tensor(
            row_offsets, columns.flatten(), bias.expand_as(columns).flatten(), size, check_invariants=False
        )

    def __call__(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Return the attention output for `queries` [rows * num_beams, num_heads, d_kv], in that shape."""
        vectors, d_kv = keys_values.flatten(0, 2), keys_values.shape[-1]
        scores = torch.sparse.sampled_addmm(
            self._bias, queries.flatten(0, 1).float(), vectors.T, alpha=d_kv**-0.5
        )
        weights = scores.values().view_as(self._columns).softmax(1)
        values = vectors[self._num_heads :]
        output = F.embedding_bag(self._columns, values, mode="sum", per_sample_weights=weights)
        return output.view_as(queries).to(queries.dtype)
