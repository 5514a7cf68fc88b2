"""Beam search over one batch, which by default returns the same sequences as `transformers`."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from xf2t.config.generation import DecodingConfig
from xf2t.data.records import Example
from xf2t.decoding.base import Decoder, DecodingLoop, TokenMask
from xf2t.models.t5 import DECODER_START_ID, EOS_ID
from xf2t.runtime.device import maybe_compile
from xf2t.runtime.packing import TokenSequences

Candidates = tuple[Tensor, Tensor, Tensor, Tensor]
"""The beam indices, token ids and scores [rows, count] of the best continuations, in descending order of
score, followed by the score [rows, num_beams] of each current beam if it generated EOS."""


class SearchProcessor(Protocol):
    """A stateful hook that conditions beam search on each input's facts."""

    @property
    def state(self) -> Sequence[Tensor]:
        """All tensors that have one row per input. Batch compaction moves their rows."""

    def start_batch(self, examples: Sequence[Example]) -> None:
        """Reset `state` for a batch with one row for each of `examples`."""


class LogitsProcessor(SearchProcessor, Protocol):
    """A processor that bans tokens. It returns a mask, which each backend applies in its top-k kernel."""

    def get_token_mask(self, sequences: Tensor, length: Tensor) -> TokenMask:
        """Return the tokens banned as token number `length` of `sequences` [rows, num_beams, >= length]."""

    def update_state(self, beam_indices: Tensor, tokens: Tensor, sequences: Tensor, length: Tensor) -> None:
        """Reorder the state by `beam_indices` [rows, num_beams], then consume `tokens` of the same shape.

        `sequences` is already reordered, has `length` tokens, and ends in `tokens`.
        """


class CandidateRescorer(SearchProcessor, Protocol):
    """A processor that changes the scores of each step's top `candidate_count` continuations."""

    candidate_count: int
    can_increase_scores: bool

    def rescore_candidates(
        self, beam_indices: Tensor, tokens: Tensor, scores: Tensor, eos_scores: Tensor
    ) -> Candidates:
        """Rescore the `Candidates` given as arguments, and return the best `num_beams` of them."""


class BeamSearch(DecodingLoop):
    """Beam search in PyTorch operations. The CPU and Triton subclasses override `_select_candidates`.

    `logit_bias` [vocab_size] is added to the log-probabilities after the softmax: -inf bans a token.
    """

    def __init__(
        self,
        decoder: Decoder,
        logit_bias: Tensor,
        config: DecodingConfig,
        logits_processor: LogitsProcessor | None = None,
        rescorer: CandidateRescorer | None = None,
    ) -> None:
        super().__init__(decoder)
        self._logit_bias = logit_bias
        self._length_penalty = config.length_penalty
        self._length_ratio = config.length_ratio or math.inf
        self._pruning_threshold = config.margin
        self._logits_processor, self._rescorer = logits_processor, rescorer
        self._processors: list[SearchProcessor] = [
            processor for processor in (logits_processor, rescorer) if processor
        ]
        can_increase_scores = rescorer and rescorer.can_increase_scores
        self._has_monotonic_scores = not can_increase_scores and bool(logit_bias.max() <= 0)

        batch_size, num_beams, max_length, _, device = decoder.capacity
        self._length = torch.zeros((), dtype=torch.long, device=device)
        self._input_ids = torch.zeros(batch_size, num_beams, dtype=torch.long, device=device)
        self._beam_scores = torch.zeros(batch_size, num_beams, device=device)
        self._sequences = torch.zeros(batch_size, num_beams, max_length, dtype=torch.int32, device=device)
        self._finished_scores = torch.zeros(batch_size, config.patience or num_beams, device=device)
        self._best_sequences = torch.zeros(batch_size, max_length, dtype=torch.int32, device=device)
        self._state = (
            self._input_ids,
            self._beam_scores,
            self._sequences,
            self._finished_scores,
            self._best_sequences,
        )
        self._length_caps = torch.ones(batch_size, 1, device=device)
        """For each input, the length beyond which the length penalty stops growing."""

    def __call__(self, sources: TokenSequences, examples: Sequence[Example] = ()) -> list[list[int]]:
        """Return the best sequence for each of `sources`, without EOS. Processors require `examples`."""
        self._start_batch(sources, examples)
        processor_state = (tensor for processor in self._processors for tensor in processor.state)
        state = [*self._state, self._length_caps, *processor_state]
        return self._get_best_sequences(self._run_to_completion(len(sources), state))

    def _start_batch(self, sources: TokenSequences, examples: Sequence[Example]) -> None:
        """Prefill the decoder and reset all state, leaving one active beam for each of `sources`."""
        self._decoder.prefill(sources)
        for processor in self._processors:
            processor.start_batch(examples)
        length_caps = torch.from_numpy(sources.lengths * self._length_ratio)
        self._length_caps[: len(sources), 0] = length_caps.to(self._length_caps)
        self._length.zero_()
        self._input_ids.fill_(DECODER_START_ID)
        self._sequences.fill_(EOS_ID)
        self._best_sequences.fill_(EOS_ID)
        self._finished_scores.fill_(-math.inf)
        self._beam_scores.fill_(-math.inf)[: len(sources), 0] = 0

    def _get_active_mask(self, row_count: int) -> Tensor:
        return self._beam_scores[:row_count, 0] > -math.inf

    def _step(self, row_count: int, position_count: int) -> None:
        input_ids, beam_scores, sequences, finished_scores, best_sequences = (
            tensor[:row_count] for tensor in self._state
        )
        sequences, best_sequences = sequences[..., :position_count], best_sequences[:, :position_count]
        length = self._length.add_(1)
        mask = self._logits_processor.get_token_mask(sequences, length) if self._logits_processor else None
        top_k = self._rescorer.candidate_count if self._rescorer else self.capacity.num_beams
        candidates = self._select_candidates(input_ids, beam_scores, mask, top_k)
        if self._rescorer:
            candidates = self._rescorer.rescore_candidates(*candidates)
        beam_indices, tokens, scores, eos_scores = candidates
        if self._pruning_threshold:
            scores = scores.where(scores >= scores[:, :1] - self._pruning_threshold, -math.inf)
        scale = self._get_length_scale(row_count, length)
        next_state = _advance_beams(
            beam_indices, tokens, scores, eos_scores,
            sequences, finished_scores, best_sequences, length, scale,
        )  # fmt: skip
        state = input_ids, beam_scores, sequences, finished_scores, best_sequences
        for tensor, value in zip(state, next_state, strict=True):
            tensor.copy_(value)
        if self._has_monotonic_scores:
            # At best, a beam reaches max_length without losing any more log-probability.
            upper_bounds = beam_scores[:, :1] * self._get_length_scale(row_count, self.capacity.max_length)
            beam_scores.masked_fill_(upper_bounds <= finished_scores[:, :1], -math.inf)
        self._decoder.reorder_cache(beam_indices)
        if self._logits_processor:
            self._logits_processor.update_state(beam_indices, input_ids, sequences, length)

    def _select_candidates(
        self, input_ids: Tensor, beam_scores: Tensor, mask: TokenMask | None, top_k: int
    ) -> Candidates:
        """Run the decoder on `input_ids`, and return each row's `top_k` unmasked non-EOS continuations."""
        scores = self._decoder.decode_step(input_ids).float().log_softmax(-1)
        scores.add_(self._logit_bias).add_(beam_scores[..., None])
        if mask:
            scores.masked_fill_(mask.to_dense(), -math.inf)
        eos_scores, vocab_size = scores[..., EOS_ID].clone(), scores.shape[2]
        scores[..., EOS_ID] = -math.inf
        top_scores, indices = scores.flatten(1).topk(top_k)
        return indices // vocab_size, indices % vocab_size, top_scores, eos_scores

    def _get_length_scale(self, row_count: int, length: Tensor | int) -> Tensor:
        """Return the length-penalty factor [row_count, 1] for the score of a sequence of `length` tokens."""
        return self._length_caps[:row_count].clamp(max=length) ** -self._length_penalty

    def _get_best_sequences(self, row_by_input: np.ndarray) -> list[list[int]]:
        """Return each input's best finished hypothesis, or its best truncated beam if that scores higher."""
        row_count = len(row_by_input)
        scale = self._get_length_scale(row_count, self.capacity.max_length)
        is_truncated = self._beam_scores[:row_count, :1] * scale > self._finished_scores[:row_count, :1]
        best_by_row = self._sequences[:row_count, 0].where(is_truncated, self._best_sequences[:row_count])
        sequences = best_by_row.cpu().numpy()[row_by_input]
        return TokenSequences.from_padded(sequences, (sequences != EOS_ID).sum(1)).to_lists()


@maybe_compile
def _advance_beams(
    beam_indices: Tensor,
    tokens: Tensor,
    scores: Tensor,
    eos_scores: Tensor,
    sequences: Tensor,
    finished_scores: Tensor,
    best_sequences: Tensor,
    length: Tensor,
    length_scale: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Record the finished hypotheses, append `tokens`, and return the next values of `BeamSearch._state`.

    The scores of a row that cannot improve on its `finished_scores` become -inf, which marks it finished.
    """
    _, num_beams, max_length = sequences.shape
    # An EOS candidate finishes only if it ranks in the top num_beams of all candidates.
    eos_ranks = (torch.cat([scores, eos_scores], 1)[:, None] > eos_scores[..., None]).sum(-1)
    eos_scores = (eos_scores * length_scale).where(eos_ranks < num_beams, -math.inf)
    best_eos_scores, best_beams = eos_scores.max(1, keepdim=True)
    finished_sequences = sequences.gather(1, best_beams[..., None].expand(-1, -1, max_length))[:, 0]
    best_sequences = finished_sequences.where(best_eos_scores > finished_scores[:, :1], best_sequences)
    finished_scores = torch.cat([finished_scores, eos_scores], 1).sort(descending=True).values[:, :-num_beams]

    is_current_position = torch.arange(1, max_length + 1, device=sequences.device) == length
    prefixes = sequences.gather(1, beam_indices[..., None].expand_as(sequences))
    sequences = tokens[..., None].int().where(is_current_position, prefixes)
    can_improve = scores[:, :1] * length_scale > finished_scores[:, -1:]
    return tokens, scores.where(can_improve, -math.inf), sequences, finished_scores, best_sequences
