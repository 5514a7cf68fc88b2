"""Beam search over any number of sources, in length-sorted batches on the backend for the model's device."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from xf2t.config.generation import INT8_MARGIN, DecodingConfig
from xf2t.data.records import Example
from xf2t.decoding.backends.reference import ReferenceDecoder
from xf2t.decoding.base import Decoder, DecoderCapacity
from xf2t.decoding.beam_search import BeamSearch, CandidateRescorer, LogitsProcessor
from xf2t.decoding.sampling import Sampler
from xf2t.models.example_encoder import MAX_SEQUENCE_LENGTH
from xf2t.models.t5 import T5
from xf2t.runtime.device import enable_compilation, get_gpu_fraction, retain_freed_memory, should_compile
from xf2t.runtime.packing import TokenSequences, split_by_budget
from xf2t.runtime.thread_pool import get_max_workers, parallel_map_with_state

_SOURCE_TOKENS_PER_INPUT = 96
"""The mean source length for which a batch has capacity."""
_MIN_INPUTS_PER_THREAD = 16

Processors = tuple[LogitsProcessor | None, CandidateRescorer | None]


class Backend(NamedTuple):
    """The decoder, beam search and sampler classes for one type of device."""

    decoder_class: Callable[[T5, DecoderCapacity], Decoder]
    search_class: type[BeamSearch]
    sampler_class: type[Sampler]


def get_backend(model: T5) -> Backend:
    """Return the backend for the device of `model`, importing only that backend's kernels."""
    if model.uses_triton:
        from xf2t.decoding.backends.triton import TritonDecoder
        from xf2t.decoding.backends.triton_search import TritonBeamSearch

        return Backend(TritonDecoder, TritonBeamSearch, Sampler)
    if model.device.type == "cpu":
        from xf2t.decoding.backends.cpu import CpuDecoder
        from xf2t.decoding.backends.cpu_sampling import CpuSampler
        from xf2t.decoding.backends.cpu_search import CpuBeamSearch

        return Backend(CpuDecoder, CpuBeamSearch, CpuSampler)
    return Backend(ReferenceDecoder, BeamSearch, Sampler)


class BatchedBeamSearch:
    """Split sources into batches that fit the device, and run one `BeamSearch` per worker thread.

    `banned_tokens` are never generated. `create_processors` is called once for each `BeamSearch`.
    `model_count` is the number of models that divide this process's fraction of a GPU's memory.
    """

    def __init__(
        self,
        model: T5,
        config: DecodingConfig,
        max_length: int,
        banned_tokens: Sequence[int] = (),
        create_processors: Callable[[DecoderCapacity], Processors] = lambda _: (None, None),
        model_count: int = 1,
    ) -> None:
        if model.is_int8 and not config.margin:
            config = config.model_copy(update={"margin": INT8_MARGIN})
        self._model, self._config, self._max_length = model, config, max_length
        self._create_processors = create_processors
        retain_freed_memory()
        self._logit_bias = torch.zeros(model.output_vocab_size, device=model.device)
        self._logit_bias[[token for token in banned_tokens if token < model.output_vocab_size]] = -torch.inf
        self._max_batch_size = self._estimate_max_batch_size(model_count)
        self._searches: list[BeamSearch] = []
        self._batch_size, self._is_compiled = 0, False
        self.estimated_flops = 0.0
        """The work done so far, which predicts whether the remaining work amortizes `torch.compile`."""

    def __call__(self, sources: TokenSequences, examples: Sequence[Example] = ()) -> list[list[int]]:
        """Return the best sequence for each of `sources`, in input order. Processors require `examples`."""
        capacity = self._prepare_searches(sources)
        order = np.argsort(-sources.lengths, kind="stable")

        def search_batch(search: BeamSearch, indices: np.ndarray) -> list[list[int]]:
            batch_examples = [examples[index] for index in indices.tolist()] if examples else ()
            with torch.inference_mode(), enable_compilation(self._is_compiled):
                return search(sources.take(indices), batch_examples)

        batches = list(_iter_batches(order, sources.lengths, capacity, len(self._searches)))
        sequences = list(chain(*parallel_map_with_state(search_batch, self._searches, batches)))
        return [sequences[index] for index in np.concatenate([order[:0], *batches]).argsort().tolist()]

    @torch.inference_mode()
    def _prepare_searches(self, sources: TokenSequences) -> DecoderCapacity:
        """Create one search per thread for `sources`, and return their capacity.

        Existing searches are reused unless the batch size must grow or compilation becomes worthwhile.
        """
        model, num_beams, input_count = self._model, self._config.beams, len(sources)
        self.estimated_flops += 2 * len(sources.token_ids) * num_beams * model.parameter_count
        is_compiled = model.uses_triton and should_compile(self.estimated_flops, model.device)
        thread_count = max(1, min(get_max_workers(model.device), input_count // _MIN_INPUTS_PER_THREAD))
        requested_size = 1 << (input_count // thread_count - 1).bit_length()
        batch_size = max(self._batch_size, min(requested_size, self._max_batch_size))
        max_source_tokens = max(batch_size * _SOURCE_TOKENS_PER_INPUT, MAX_SEQUENCE_LENGTH)
        capacity = DecoderCapacity(batch_size, num_beams, self._max_length, max_source_tokens, model.device)
        if (batch_size, is_compiled) != (self._batch_size, self._is_compiled):
            self._searches, self._batch_size, self._is_compiled = [], batch_size, is_compiled
        while len(self._searches) < thread_count:
            decoder_class, search_class, _ = get_backend(model)
            decoder, processors = decoder_class(model, capacity), self._create_processors(capacity)
            self._searches.append(search_class(decoder, self._logit_bias, self._config, *processors))
        return capacity

    def _estimate_max_batch_size(self, model_count: int) -> int:
        """Return the batch size that saturates the device, limited by memory for the KV cache and logits."""
        model, num_beams = self._model, self._config.beams
        if model.device.type == "cuda":
            torch.cuda.empty_cache()  # Otherwise blocks cached by earlier searches count as used.
            free_bytes, total_bytes = torch.cuda.mem_get_info(model.device)
            max_hypotheses = 32_768
            budget_bytes = min(free_bytes, int(total_bytes * get_gpu_fraction() / model_count)) // 2
            itemsize = model.dtype.itemsize if model.uses_triton else 4
            # A CUDA graph holds one logits tensor, and the warm-up step before its capture holds another.
            logits_bytes = model.output_vocab_size * (2 * itemsize if model.uses_triton else 12)
        else:  # The CPU backend computes logits in chunks, and touches only the cache slots that it uses.
            max_hypotheses, budget_bytes = 4096, 3 << 29
            itemsize, logits_bytes = model.cache_dtype.itemsize, 0
        config = model.config
        bytes_per_token = 2 * config.num_decoder_layers * config.num_heads * config.d_kv * itemsize
        tokens_per_input = num_beams * self._max_length + 2 * _SOURCE_TOKENS_PER_INPUT
        bytes_per_input = bytes_per_token * tokens_per_input + num_beams * logits_bytes
        return max(1, min(max_hypotheses // num_beams, budget_bytes // bytes_per_input))


def _iter_batches(
    order: np.ndarray, lengths: np.ndarray, capacity: DecoderCapacity, thread_count: int
) -> Iterator[np.ndarray]:
    """Yield batches of source indices, taken in `order`, that fit `capacity` given the sources' `lengths`."""
    # Very long sources get separate buckets, because the reference decoder pads to the batch's longest.
    min_length = MAX_SEQUENCE_LENGTH if capacity.device.type == "cpu" else 2 * _SOURCE_TOKENS_PER_INPUT
    bucket_ids = np.log2(lengths[order].clip(min=min_length)).astype(int)
    max_tokens, max_inputs = thread_count * capacity.max_source_tokens, thread_count * capacity.batch_size
    for bucket in np.split(order, np.flatnonzero(np.diff(bucket_ids)) + 1):
        for span in split_by_budget(lengths[bucket], max_tokens, max_inputs):
            # Round-robin assignment balances the threads.
            yield from filter(len, (bucket[span][thread::thread_count] for thread in range(thread_count)))
