"""Beam search on a CPU, which runs only the active beams and selects their top-k in a Numba kernel."""

from contextlib import nullcontext
from functools import partial
from threading import Lock

import numba
import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from xf2t.decoding.backends.cpu import CpuDecoder
from xf2t.decoding.base import TokenMask
from xf2t.decoding.beam_search import BeamSearch, Candidates
from xf2t.kernels.cpu.jit import jit_tensor_kernel, log_sum_exp, reduce_max
from xf2t.kernels.cpu.simd import load, reduce_vector_max
from xf2t.models.t5 import EOS_ID

_LOGITS_PER_CHUNK = 1 << 21
"""This many logits fit in the CPU cache."""
_MIN_BEAMS_PER_CHUNK = 128
"""This many beams amortize reading the `lm_head` weights."""
_SMALL_STEP_COST = 6_000_000
"""In beams * num_decoder_layers * d_model**2. Python overhead dominates a step that costs less."""
_SMALL_STEP_LOCK = Lock()
"""Serializes small steps, which would contend for the GIL if threads ran them in parallel."""
_BLOCK_SIZE = 32
"""The top-k scan skips a block of this many tokens if its maximum logit is too low."""


class CpuBeamSearch(BeamSearch):
    """A `BeamSearch` over a `CpuDecoder` that never materializes the logits of a full batch."""

    _decoder: CpuDecoder

    def _run_step(self, active_count: int, length: int) -> None:
        config = self._decoder.model.config
        active_beam_count = np.isfinite(self._beam_scores[:active_count].numpy()).sum()
        if active_beam_count:
            cost = active_beam_count * config.num_decoder_layers * config.d_model**2
            with _SMALL_STEP_LOCK if cost < _SMALL_STEP_COST else nullcontext():
                super()._run_step(active_count, length)

    def _select_candidates(
        self, input_ids: Tensor, beam_scores: Tensor, mask: TokenMask | None, top_k: int
    ) -> Candidates:
        active_beams = np.flatnonzero(beam_scores.numpy() > -np.inf)
        hidden_states = self._decoder.compute_hidden_states(input_ids, torch.from_numpy(active_beams))
        numpy_mask = mask and TokenMask._make(tensor.numpy() for tensor in mask)
        beam_indices, tokens = np.zeros((2, len(input_ids), top_k), np.int64)
        scores, eos_scores = (np.full(shape, -np.inf, float32) for shape in (tokens.shape, beam_scores.shape))
        chunk_size = max(_LOGITS_PER_CHUNK // len(self._logit_bias), _MIN_BEAMS_PER_CHUNK)
        for start in range(0, len(active_beams), chunk_size):
            chunk = slice(start, start + chunk_size)
            logits = self._decoder.model.lm_head(hidden_states[chunk]).float()
            _update_topk(
                logits, active_beams[chunk], beam_scores, self._logit_bias, numpy_mask,
                beam_indices, tokens, scores, eos_scores,
            )  # fmt: skip
        return (
            torch.from_numpy(beam_indices),
            torch.from_numpy(tokens),
            torch.from_numpy(scores),
            torch.from_numpy(eos_scores),
        )


@numba.njit(inline="always")
def _has_forbidden_event(mask: TokenMask | None, row: int, beam: int, token: int) -> bool:
    """Return whether `token` triggers a forbidden event. This does not check `mask.banned_tokens`."""
    if mask is None:
        return False
    return bool(mask.events[mask.states[row, beam], token] & mask.forbidden_events[row, beam])


@partial(jit_tensor_kernel, fastmath=False)
def _update_topk(
    logits: ndarray, active_beams: ndarray, beam_scores: ndarray, logit_bias: ndarray, mask: TokenMask | None,
    beam_indices: ndarray, tokens: ndarray, scores: ndarray, eos_scores: ndarray,
) -> None:  # fmt: skip
    """Merge the continuations of `active_beams` into the `Candidates` in the last four arguments, in place.

    `logits` [len(active_beams), vocab_size] is overwritten. Skipping blocks requires `logit_bias` <= 0 for
    every token but EOS.
    """
    vocab_size, last_rank = logits.shape[1], scores.shape[1] - 1
    block_maxima = np.empty(-(-vocab_size // _BLOCK_SIZE), float32)
    for index in range(len(active_beams)):
        beam_logits, (row, beam) = logits[index], divmod(active_beams[index], beam_scores.shape[1])
        for block in range(len(block_maxima) - 1):
            block_maxima[block] = reduce_vector_max(load(beam_logits, block, _BLOCK_SIZE))
        block_maxima[-1] = reduce_max(beam_logits[(len(block_maxima) - 1) * _BLOCK_SIZE :])
        offset = beam_scores[row, beam] - log_sum_exp(beam_logits, reduce_max(block_maxima))
        if mask is not None:
            for token in mask.banned_tokens[row, beam]:
                beam_logits[token] = -np.inf
        if not _has_forbidden_event(mask, row, beam, EOS_ID):
            eos_scores[row, beam] = beam_logits[EOS_ID] + logit_bias[EOS_ID] + offset
        for block in range(len(block_maxima)):
            if block_maxima[block] + offset <= scores[row, last_rank]:
                continue
            for token in range(block * _BLOCK_SIZE, min((block + 1) * _BLOCK_SIZE, vocab_size)):
                score = beam_logits[token] + logit_bias[token] + offset
                if (
                    score > scores[row, last_rank]
                    and token != EOS_ID
                    and not _has_forbidden_event(mask, row, beam, token)
                ):
                    rank = last_rank
                    while rank and scores[row, rank - 1] < score:
                        scores[row, rank] = scores[row, rank - 1]
                        beam_indices[row, rank] = beam_indices[row, rank - 1]
                        tokens[row, rank] = tokens[row, rank - 1]
                        rank -= 1
                    beam_indices[row, rank], tokens[row, rank], scores[row, rank] = beam, token, score
