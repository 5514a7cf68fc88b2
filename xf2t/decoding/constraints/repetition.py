"""Incremental detection of repeated n-grams, from suffix match lengths.

The match length at position `p` is the length of the longest common suffix of a sequence and of its prefix
that ends at `p`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from xf2t.runtime.device import maybe_compile

_SHORT_NGRAM_SIZE, _LONG_NGRAM_SIZE = 5, 12


@maybe_compile
def update_match_lengths(
    match_lengths: Tensor, beam_indices: Tensor, tokens: Tensor, sequences: Tensor, length: Tensor
) -> Tensor:
    """Return `match_lengths` [rows, num_beams, positions] after one step of beam search.

    `sequences` has been reordered by `beam_indices`, has `length` tokens, and ends in `tokens`.
    """
    previous = match_lengths.gather(1, beam_indices[..., None].expand_as(match_lengths))[..., :-1]
    is_earlier = torch.arange(sequences.shape[2], device=sequences.device) < length - 1
    return (F.pad(previous, (1, 0)) + 1) * ((sequences == tokens[..., None]) & is_earlier)


def find_repetitions(match_lengths: Tensor, length: Tensor) -> Tensor:
    """Return a mask [rows, num_beams, positions - 1] of the continuations that would be repetitions.

    Entry `p` is true if the token at position `p + 1` is banned as token number `length`. An n-gram of up to
    `_SHORT_NGRAM_SIZE` tokens may occur twice in a row, as in Boutros Boutros, and a longer one may not.
    At any distance, an n-gram of `_SHORT_NGRAM_SIZE` may occur twice, and one of `_LONG_NGRAM_SIZE` once.
    """
    next_lengths = match_lengths[..., :-1] + 1
    periods = length - 2 - torch.arange(next_lengths.shape[2], device=next_lengths.device)
    limits = (2 * periods).where(periods <= _SHORT_NGRAM_SIZE, periods).clamp(2, _LONG_NGRAM_SIZE)
    repeats_ngram = next_lengths >= _SHORT_NGRAM_SIZE
    return (next_lengths >= limits) | repeats_ngram & (repeats_ngram.sum(2, keepdim=True) >= 2)
