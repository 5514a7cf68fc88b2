"""The CPU decoder, whose Numba attention kernel reads the KV cache through a table of slot indices."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from xf2t.decoding.base import DecoderCapacity
from xf2t.kernels.cpu.attention import SpanAttention
from xf2t.models.example_encoder import MAX_SEQUENCE_LENGTH
from xf2t.models.t5 import T5, AttentionContext
from xf2t.runtime.packing import TokenSequences, split_by_budget

_PREFILL_CHUNK_TOKENS = 1024
"""The activations of this many tokens fit in the CPU cache."""


class CpuDecoder:
    """A `Decoder` that can also run a step for only a subset of the beams."""

    supports_cuda_graphs = False

    def __init__(self, model: T5, capacity: DecoderCapacity) -> None:
        self.capacity, self.model, config = capacity, model, model.config
        batch_size, num_beams, max_length, max_source_tokens, _ = capacity
        layer_count, kv_shape = config.num_decoder_layers, (2, config.num_heads, config.d_kv)
        # Slots are used in step order, so pages are touched only as the outputs grow.
        slot_count = max_length * batch_size * num_beams
        self._kv_cache = torch.empty(layer_count, slot_count, *kv_shape, dtype=model.cache_dtype)
        self._slot_table = torch.empty(batch_size, num_beams, max_length, dtype=torch.long)
        # Threads split a joint token budget, so one batch can exceed max_source_tokens by one source.
        self._source_indices = torch.arange(max_source_tokens + MAX_SEQUENCE_LENGTH)
        self._cross_kv = list(self._kv_cache.new_empty(layer_count, len(self._source_indices), *kv_shape))

    def prefill(self, sources: TokenSequences) -> None:
        """Encode `sources` in chunks, store their cross-attention keys and values, and reset the KV cache."""
        for span in split_by_budget(sources.lengths, _PREFILL_CHUNK_TOKENS):
            chunk, offset = sources.take(np.arange(span.start, span.stop)), sources.offsets[span.start]
            chunk_kv = self.model.encode(chunk.pack(self.capacity.device))
            for buffer, layer_kv in zip(self._cross_kv, chunk_kv, strict=True):
                buffer[offset : offset + len(layer_kv)] = layer_kv
        source_spans = np.stack([sources.offsets[:-1], sources.lengths, np.zeros(len(sources), int)], 1)
        self._source_spans = torch.from_numpy(source_spans)
        self._position_bias = self.model.decoder.relative_attention_bias()
        self._length = self._used_slot_count = 0

    def decode_step(self, input_ids: Tensor) -> Tensor:
        """Return the next-token logits [rows, num_beams, vocab_size] after `input_ids` [rows, num_beams]."""
        hidden_states = self.compute_hidden_states(input_ids, torch.arange(input_ids.numel()))
        return self.model.lm_head(hidden_states).unflatten(0, input_ids.shape)

    def compute_hidden_states(self, input_ids: Tensor, active_beams: Tensor) -> Tensor:
        """Run a step for `active_beams`, and return their hidden states [len(active_beams), d_model].

        `active_beams` indexes the flattened `input_ids` [rows, num_beams]. No later step may continue any
        other beam, because its KV cache is not extended.
        """
        slots, offsets = self._slot_table.view(-1), active_beams * self.capacity.max_length
        position = self._length
        new_slots = slice(self._used_slot_count, self._used_slot_count + len(active_beams))
        slots[offsets + position] = torch.arange(new_slots.start, new_slots.stop)
        spans = offsets[:, None] * torch.tensor([1, 0, 0]) + torch.tensor([0, position + 1, position])
        self_attention = SpanAttention(slots, spans, self._position_bias)
        source_spans = self._source_spans[active_beams // self.capacity.num_beams]
        cross_attention = SpanAttention(self._source_indices, source_spans, None)
        self._length, self._used_slot_count = position + 1, new_slots.stop

        def append_and_attend(kv_cache: Tensor, queries: Tensor, keys_values: Tensor) -> Tensor:
            kv_cache[new_slots] = keys_values
            return self_attention(queries, kv_cache)

        contexts = [
            AttentionContext(partial(append_and_attend, kv_cache), cross_attention, cross_kv)
            for kv_cache, cross_kv in zip(self._kv_cache, self._cross_kv, strict=True)
        ]
        return self.model.decode(input_ids.flatten()[active_beams], contexts)

    def reorder_cache(self, beam_indices: Tensor) -> None:
        """Reorder the KV cache so that beam `j` of row `i` continues beam `beam_indices[i, j]`."""
        slots = self._slot_table[: len(beam_indices), :, : self._length]
        slots.copy_(slots.gather(1, beam_indices[..., None].expand_as(slots)))

    def move_rows(self, finished_rows: Tensor, active_rows: Tensor) -> None:
        """Move the state of the inputs in `active_rows` to `finished_rows`."""
        for tensor in (self._slot_table, self._source_spans):
            tensor[finished_rows] = tensor[active_rows]
