"""Sampling on a CPU, which runs only the unfinished sequences and draws their tokens in a Numba kernel."""

import numba
import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from xf2t.decoding.backends.cpu import CpuDecoder
from xf2t.decoding.sampling import Sampler
from xf2t.kernels.cpu.jit import exp, jit_tensor_kernel, reduce_max
from xf2t.models.t5 import EOS_ID

_BLOCK_SIZE = 128
"""The CDF search first selects a block of this many tokens by its sum, and then a token in that block."""


class CpuSampler(Sampler):
    """A `Sampler` over a `CpuDecoder`."""

    _decoder: CpuDecoder

    def _sample_next_tokens(self, input_ids: Tensor, uniform_samples: Tensor) -> tuple[Tensor, Tensor]:
        active_indices = np.flatnonzero(input_ids.numpy() != EOS_ID)
        tokens, log_probabilities = torch.full_like(input_ids, EOS_ID), torch.zeros(input_ids.shape)
        if len(active_indices):
            hidden_states = self._decoder.compute_hidden_states(input_ids, torch.from_numpy(active_indices))
            logits = self._decoder.model.lm_head(hidden_states).float()
            flat_views = (tensor.view(-1) for tensor in (uniform_samples, tokens, log_probabilities))
            _sample_tokens(logits, active_indices, float32(1 / self._temperature), *flat_views)
        return tokens, log_probabilities


@jit_tensor_kernel
def _sample_tokens(
    logits: ndarray,
    active_indices: ndarray,
    inverse_temperature: float32,
    uniform_samples: ndarray,
    tokens: ndarray,
    log_probabilities: ndarray,
) -> None:
    """Sample one token from each row of `logits` [len(active_indices), vocab_size].

    Row `i` reads `uniform_samples`, and writes `tokens` and `log_probabilities`, at `active_indices[i]`.
    """
    weights = np.zeros((-(-logits.shape[1] // _BLOCK_SIZE), _BLOCK_SIZE), float32)
    flat_weights, block_sums = weights.reshape(-1), np.empty(len(weights), float32)
    for row, index in enumerate(active_indices):
        row_logits = logits[row]
        max_logit = reduce_max(row_logits)
        for token in range(len(row_logits)):
            flat_weights[token] = exp((row_logits[token] - max_logit) * inverse_temperature)
        for block in range(len(weights)):
            block_sums[block] = weights[block].sum()
        block, remainder = _search_cdf(block_sums, uniform_samples[index] * block_sums.sum())
        token = min(block * _BLOCK_SIZE + _search_cdf(weights[block], remainder)[0], len(row_logits) - 1)
        tokens[index] = token
        log_probabilities[index] = np.log(flat_weights[token] / block_sums.sum())


@numba.njit(inline="always")
def _search_cdf(weights: ndarray, threshold: float32) -> tuple[int, float32]:
    """Return the first index where the cumulative sum of `weights` exceeds `threshold`.

    Also return `threshold` minus the weights before that index. The index is at most `len(weights) - 1`.
    """
    index = 0
    while index < len(weights) - 1 and weights[index] <= threshold:
        index, threshold = index + 1, threshold - weights[index]
    return index, threshold
