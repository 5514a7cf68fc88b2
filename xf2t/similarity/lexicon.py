"""A translation lexicon between text words and fact words, learned by IBM Model 1 word alignment."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from xf2t.data.records import Example
from xf2t.data.sampling import sample_groups
from xf2t.data.terms import get_fact_terms, is_number, iter_sentence_examples, split_terms
from xf2t.similarity.phonetic import get_phonetic_key

MAX_COOCCURRENCES = 20_000_000
"""The maximum number of (text word, fact word) co-occurrences to align. A larger corpus is sampled."""
_EM_ITERATIONS = 5
_NULL_STEM = ""
"""The NULL word, to which a text word aligns if no fact word translates it. It sorts to index 0."""
_NULL_PRIOR = 4.0
_UNALIGNED_PSEUDOCOUNT = 2.0
"""Unaligned co-occurrences added to every pair, so that a single coincidence gives a low strength."""
_MIN_STRENGTH = 0.05


def get_phonetic_stem(word: str) -> str:
    """Return the prefix of `word`'s phonetic key, which its inflections and transliterations have too."""
    return get_phonetic_key(word)[:7] or word


@dataclass(frozen=True)
class Lexicon:
    """A sparse table of alignment strengths between phonetic stems."""

    stems: list[str]
    pairs: np.ndarray
    """Sorted pair ids, each `text_stem_index * len(stems) + fact_stem_index`."""
    strengths: np.ndarray
    """For each pair, the fraction of its co-occurrences in which the text word aligns to the fact word."""

    @classmethod
    def fit(cls, examples: Iterable[Example]) -> Self:
        """Align each distinct sentence of `examples` to its facts, and return the lexicon."""
        sentences = (
            _extract_stems(sentence) for example in examples for sentence in iter_sentence_examples(example)
        )
        groups = sample_groups(sentences, str, lambda pair: len(pair[0]) * len(pair[1]), MAX_COOCCURRENCES)
        unique_sentences = [group[0] for group in groups]
        stems = sorted({_NULL_STEM, *(stem for text, facts in unique_sentences for stem in text + facts)})
        stem_ids = {stem: index for index, stem in enumerate(stems)}
        text_ids = np.array([stem_ids[stem] for text, _ in unique_sentences for stem in text], dtype=np.int64)
        if not len(text_ids):
            return cls(stems, text_ids, np.zeros(0, np.float32))
        candidate_counts = np.array([len(facts) for text, facts in unique_sentences for _ in text])
        fact_ids = np.concatenate(
            [
                np.array([stem_ids[stem] for stem in facts] * len(text), np.int32)
                for text, facts in unique_sentences
            ]
        )
        pairs, pair_indices = np.unique(
            np.repeat(text_ids * len(stems), candidate_counts) + fact_ids, return_inverse=True
        )
        strengths = _estimate_strengths(pairs % len(stems), pair_indices, candidate_counts, len(stems))
        mask = (strengths >= _MIN_STRENGTH) & (pairs % len(stems) != stem_ids[_NULL_STEM])
        return cls(stems, pairs[mask], strengths[mask].astype(np.float32))


def _extract_stems(sentence: Example) -> tuple[list[str], list[str]]:
    """Return the distinct stems of the text and of the facts, without numbers. The facts start with NULL."""
    text_stems, fact_stems = (
        sorted({get_phonetic_stem(term) for term in term_list if not is_number(term)})
        for term_list in (split_terms(sentence.text or ""), get_fact_terms(sentence))
    )
    return text_stems, [_NULL_STEM, *fact_stems]


def _estimate_strengths(
    fact_ids: np.ndarray, pair_indices: np.ndarray, candidate_counts: np.ndarray, stem_count: int
) -> np.ndarray:
    """Run IBM Model 1, and return the alignment strength of each distinct pair.

    `fact_ids` [pairs] holds each pair's fact stem, and `pair_indices` [co-occurrences] each co-occurrence's
    pair. The co-occurrences are grouped by text word, with group sizes `candidate_counts`.
    """
    offsets = np.cumsum(candidate_counts) - candidate_counts
    prior = np.where(fact_ids == 0, _NULL_PRIOR, 1.0)
    probabilities = prior
    for _ in range(_EM_ITERATIONS):
        posteriors = probabilities[pair_indices]
        posteriors /= np.repeat(np.add.reduceat(posteriors, offsets), candidate_counts)
        counts = np.bincount(pair_indices, posteriors)
        # Smoothing stops a rare fact word from aligning to every word that it co-occurs with (Moore, 2004).
        probabilities = prior * counts / (np.bincount(fact_ids, counts)[fact_ids] + 0.002 * stem_count)
    # Normalize by the maximum instead of the sum, so that each word of "date of birth" gets a full link.
    link_weights = probabilities[pair_indices]
    link_weights /= np.repeat(np.maximum.reduceat(link_weights, offsets), candidate_counts)
    return np.bincount(pair_indices, link_weights) / (np.bincount(pair_indices) + _UNALIGNED_PSEUDOCOUNT)
