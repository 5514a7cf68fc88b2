"""Batched sentence BLEU, equal to sacreBLEU's with add-one smoothing, which would dominate a GPU step."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from string import punctuation

import numpy as np
from numpy import ndarray
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from xf2t.kernels.cpu.jit import jit_compile

_MAX_NGRAM_ORDER = 4
_TOKENIZER = Tokenizer13a()
_PUNCTUATION = frozenset(punctuation)
"""The 13a tokenizer splits a word only at these characters."""


def compute_sentence_bleu(hypotheses: Sequence[str], references: Sequence[str]) -> ndarray:
    """Return the smoothed BLEU of each hypothesis against its reference, from 0 to 1."""
    token_hashes = {text: _hash_text_tokens(text) for text in {*hypotheses, *references}}
    return np.array(
        [
            _compute_bleu(token_hashes[hypothesis], token_hashes[reference])
            for hypothesis, reference in zip(hypotheses, references, strict=True)
        ]
    )


def _hash_text_tokens(text: str) -> ndarray:
    return np.fromiter(chain.from_iterable(map(_hash_word_tokens, text.split())), np.int64)


@lru_cache(1 << 17)
def _hash_word_tokens(word: str) -> tuple[int, ...]:
    """Return the hash of each 13a token of the whitespace-delimited `word`."""
    return tuple(map(hash, [word] if _PUNCTUATION.isdisjoint(word) else _TOKENIZER(word).split()))


@jit_compile
def _compute_bleu(hypothesis: ndarray, reference: ndarray) -> float:
    """Return the smoothed BLEU of two arrays of token hashes."""
    # match_lengths[i, j] is the length of the common prefix of hypothesis[i:] and reference[j:].
    match_lengths = np.zeros((len(hypothesis) + 1, len(reference) + 1), np.int32)
    for i in range(len(hypothesis) - 1, -1, -1):
        for j in range(len(reference)):
            match_lengths[i, j] = match_lengths[i + 1, j + 1] + 1 if hypothesis[i] == reference[j] else 0
    if not match_lengths.any():
        return 0.0
    precision_product = 1.0
    for order in range(1, _MAX_NGRAM_ORDER + 1):
        is_matched = np.zeros(len(reference), np.bool_)
        for i in range(len(hypothesis)):
            for j in range(len(reference)):
                if match_lengths[i, j] >= order and not is_matched[j]:
                    is_matched[j] = True
                    break
        ngram_count = max(len(hypothesis) - order + 1, 0)
        precision_product *= (is_matched.sum() + (order > 1)) / (ngram_count + (order > 1))
    brevity_penalty = min(1.0, np.exp(1 - len(reference) / len(hypothesis)))
    return precision_product ** (1 / _MAX_NGRAM_ORDER) * brevity_penalty
