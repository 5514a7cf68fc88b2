"""Ancestral sampling for policy gradients, without masking or truncation of the model's distribution."""

import torch
from torch import Tensor

from xf2t.decoding.base import Decoder, DecodingLoop
from xf2t.models.t5 import DECODER_START_ID, EOS_ID
from xf2t.runtime.packing import TokenSequences


class Sampler(DecodingLoop):
    """Draw `decoder.capacity.num_beams` independent samples per source, by inverse transform sampling."""

    def __init__(self, decoder: Decoder, temperature: float) -> None:
        super().__init__(decoder)
        batch_size, sample_count, max_length, _, device = self.capacity
        self._temperature = temperature
        self._position = torch.zeros(1, dtype=torch.long, device=device)
        self._identity_indices = torch.arange(sample_count, device=device).repeat(batch_size, 1)
        self._input_ids = torch.zeros_like(self._identity_indices)
        self._sequences = self._input_ids.new_zeros(batch_size, sample_count, max_length)
        self._uniform_samples = torch.zeros(batch_size, sample_count, max_length, device=device)
        self._scores = torch.zeros(batch_size, sample_count, device=device)
        self._state = self._input_ids, self._sequences, self._uniform_samples, self._scores

    @torch.no_grad()
    def __call__(self, sources: TokenSequences, uniform_samples: Tensor) -> tuple[TokenSequences, Tensor]:
        """Return the sampled sequences, grouped by source, and their log-probabilities.

        `uniform_samples` [len(sources), sample_count, max_length] holds one draw from U(0, 1) per token.
        """
        self._decoder.prefill(sources)
        self._position.zero_()
        self._scores.zero_()
        self._sequences.fill_(EOS_ID)
        self._input_ids.fill_(EOS_ID)[: len(sources)] = DECODER_START_ID
        self._uniform_samples[: len(sources)] = uniform_samples
        rows = self._run_to_completion(len(sources), self._state)
        sequences = self._sequences[rows].flatten(0, 1).cpu().numpy()
        lengths = (sequences != EOS_ID).sum(1) + 1
        return TokenSequences.from_padded(sequences, lengths), self._scores[rows].flatten()

    def _get_active_mask(self, row_count: int) -> Tensor:
        return (self._input_ids[:row_count] != EOS_ID).any(1)

    def _step(self, row_count: int, position_count: int) -> None:
        input_ids, sequences, uniform_samples, scores = (tensor[:row_count] for tensor in self._state)
        step_samples = uniform_samples.index_select(2, self._position)
        tokens, log_probabilities = self._sample_next_tokens(input_ids, step_samples)
        input_ids.copy_(tokens)
        scores += log_probabilities
        sequences.index_copy_(2, self._position, tokens[..., None])
        self._position += 1
        self._decoder.reorder_cache(self._identity_indices[:row_count])

    def _sample_next_tokens(self, input_ids: Tensor, uniform_samples: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next tokens and their log-probabilities, both [rows, sample_count] like `input_ids`.

        A finished sequence repeats EOS with log-probability 0.
        """
        probabilities = (self._decoder.decode_step(input_ids).float() / self._temperature).softmax(-1)
        cdf = probabilities.cumsum(-1)
        tokens = torch.searchsorted(cdf, uniform_samples * cdf[..., -1:], right=True)
        tokens, is_active = tokens.clamp(max=probabilities.shape[-1] - 1), input_ids != EOS_ID
        log_probabilities = probabilities.gather(2, tokens)[..., 0].log()
        return tokens[..., 0].where(is_active, EOS_ID), log_probabilities.where(is_active, 0)
