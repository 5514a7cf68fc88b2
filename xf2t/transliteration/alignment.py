"""Transliteration mining: finds the (English word, target word) pairs that are transliterations.

A target word is either unrelated to the English word, or consists of one short chunk per English letter
followed by a case suffix. Stochastic EM learns chunks and suffixes jointly (after Sajjad et al., 2012).
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np

_CHUNK_LENGTHS = np.arange(4)
_CHUNK_LENGTH_PRIOR = (0.2, 0.55, 0.2, 0.05)
_SUFFIX_CHARACTER_PRIOR = 0.3
"""The prior probability of each additional character in a suffix that no other pair has."""
_EM_ITERATIONS = 12
_SEED_SIMILARITY_THRESHOLD = 0.7
_DISSIMILAR_PRIOR_ODDS = 3000.0
"""The prior odds against a pair with a phonetic similarity of 0."""
_MIN_ODDS_PER_LETTER = 1.7
"""A true transliteration has odds of about 7 per letter."""
_MAX_SPELLING_VARIANTS = 4
"""The number of English spellings that one name may have."""
_FINAL_SIGNS_PATTERN = re.compile("\u093c?\u094d(?:\u200d|[क-ह]\u094d$)?|[\u093c\u200d]")
"""A nukta, a virama, the joiner of a chillu, or the second half of a final conjunct."""


class CandidatePair(NamedTuple):
    """An English name, and a word of `language` that may be its transliteration."""

    language: str
    name: str
    """In lowercase ASCII letters."""
    word: str


class Alignment(NamedTuple):
    """The segmentation of a target word against an English name."""

    chunks: tuple[str, ...]
    """The substring of the word that corresponds to each letter of the name."""
    suffix: str
    log_odds: float
    """The log-odds that the word is a transliteration rather than unrelated."""


class _LatticeBatch(NamedTuple):
    """The alignment lattices of the pairs that have one name length and one word length."""

    pair_indices: list[int]
    letter_ids: np.ndarray
    """[pairs, letters]"""
    chunk_ids: np.ndarray
    """[pairs, positions, chunk lengths]: the chunk that ends at each position of the word."""
    suffix_ids: np.ndarray
    """[pairs, positions]: the suffix that starts at each position of the word."""
    unrelated_scores: np.ndarray
    """[pairs]: the word's probability if it is unrelated, times the prior odds against the pair."""
    is_seed: np.ndarray
    """[pairs]: whether the phonetic similarity is high enough to use the pair in the first iterations."""


def align_pairs(similarities: Mapping[CandidatePair, float]) -> dict[CandidatePair, Alignment]:
    """Return the alignments of the pairs that are transliterations, given phonetic `similarities` (0-1)."""
    if not (pairs := sorted(similarities)):
        return {}
    model, generator = _AlignmentModel(pairs, similarities), np.random.default_rng(0)
    for iteration in range(_EM_ITERATIONS):
        model.run_em_step(generator, seed_pairs_only=iteration < _EM_ITERATIONS // 2)
    alignments = {}
    for batch in model.batches:
        batch_boundaries, batch_odds = model.segment_words(batch)
        for index, boundaries, odds in zip(
            batch.pair_indices, batch_boundaries.tolist(), batch_odds.tolist(), strict=True
        ):
            if odds > _MIN_ODDS_PER_LETTER ** len(boundaries) and boundaries[-1]:
                word = pairs[index].word
                chunks = tuple(word[start:end] for start, end in pairwise(boundaries))
                chunks, suffix = _move_final_signs(chunks, word[boundaries[-1] :])
                alignments[pairs[index]] = Alignment(chunks, suffix, math.log(odds))
    return alignments


def _move_final_signs(chunks: tuple[str, ...], suffix: str) -> tuple[tuple[str, ...], str]:
    """Move the signs that complete the name's last consonant from `suffix` to the last non-empty chunk.

    A final virama is so frequent that EM classifies it as a case suffix. The model would then have to predict
    it without seeing the name's spelling, and would also generate it after a vowel sign.
    """
    if not (signs := _FINAL_SIGNS_PATTERN.match(suffix)):
        return chunks, suffix
    last = max(index for index, chunk in enumerate(chunks) if chunk)
    return (*chunks[:last], chunks[last] + signs[0], *chunks[last + 1 :]), suffix[signs.end() :]


class _AlignmentModel:
    """The probabilities P(chunk | letter) and P(suffix | language), and the lattices to estimate them on."""

    def __init__(self, pairs: Sequence[CandidatePair], similarities: Mapping[CandidatePair, float]) -> None:
        self._similarities = similarities
        self._pair_counts_by_word = Counter(pair.word for pair in pairs)
        self._character_counts = Counter("".join(pair.word for pair in pairs))
        self._total_characters = self._character_counts.total()
        chunk_ids, suffix_ids = _create_id_map(), _create_id_map()
        indices_by_lengths = defaultdict(list)
        for index, pair in enumerate(pairs):
            indices_by_lengths[len(pair.name), len(pair.word)].append(index)
        self.batches = [
            self._build_lattices(indices, [pairs[index] for index in indices], chunk_ids, suffix_ids)
            for indices in indices_by_lengths.values()
        ]
        chunk_prior = [
            0 if chunk is None else _CHUNK_LENGTH_PRIOR[len(chunk)] * self._compute_unigram_probability(chunk)
            for chunk in chunk_ids
        ]
        self._chunk_probabilities = self._chunk_prior = np.tile(chunk_prior, (len(ascii_lowercase), 1))
        self._suffix_probabilities = self._suffix_prior = np.array(
            [
                _SUFFIX_CHARACTER_PRIOR ** len(suffix) * self._compute_unigram_probability(suffix)
                for _, suffix in suffix_ids
            ]
        )
        self._suffix_language_ids = np.unique([language for language, _ in suffix_ids], return_inverse=True)[
            1
        ]

    def run_em_step(self, generator: np.random.Generator, seed_pairs_only: bool) -> None:
        """Sample a segmentation of every pair, and re-estimate the probabilities from the samples.

        Pairs are weighted by their posterior probability, or by `is_seed` if `seed_pairs_only`.
        """
        chunk_counts = np.zeros_like(self._chunk_probabilities)
        suffix_counts = np.zeros_like(self._suffix_probabilities)
        for batch in self.batches:
            boundaries, odds = self.segment_words(batch, generator)
            rows = np.arange(len(boundaries))[:, None]
            weights = 1.0 * (batch.is_seed & (odds > 0)) if seed_pairs_only else odds / (1 + odds)
            sampled_chunk_ids = batch.chunk_ids[rows, boundaries[:, 1:], np.diff(boundaries)]
            np.add.at(chunk_counts, (batch.letter_ids, sampled_chunk_ids), weights[:, None])
            np.add.at(suffix_counts, batch.suffix_ids[rows[:, 0], boundaries[:, -1]], weights)
        # Absolute discounting keeps a pair from being explained by its own counts alone.
        chunk_counts, suffix_counts = (chunk_counts - 2).clip(0), (suffix_counts - 2).clip(0)
        self._chunk_probabilities = (chunk_counts + self._chunk_prior) / (
            chunk_counts.sum(1, keepdims=True) + 1
        )
        language_totals = np.bincount(self._suffix_language_ids, suffix_counts)[self._suffix_language_ids]
        self._suffix_probabilities = 0.9 * suffix_counts / language_totals.clip(1) + 0.1 * self._suffix_prior

    def segment_words(
        self, batch: _LatticeBatch, generator: np.random.Generator | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the chunk boundaries [pairs, letters + 1], and each pair's odds of being a transliteration.

        The backward pass samples each boundary with `generator`, or takes the most probable if it is None.
        """

        def select_index(weights: np.ndarray) -> np.ndarray:
            return (weights / generator.exponential(size=weights.shape) if generator else weights).argmax(1)

        pair_count, position_count = batch.suffix_ids.shape
        chunk_starts = (np.arange(position_count)[:, None] - _CHUNK_LENGTHS).clip(0)
        forward_scores, edge_scores = np.eye(1, position_count).repeat(pair_count, 0), []
        for letter_ids in batch.letter_ids.T:
            emissions = self._chunk_probabilities[letter_ids[:, None, None], batch.chunk_ids]
            edge_scores.append(forward_scores[:, chunk_starts] * emissions)
            forward_scores = edge_scores[-1].sum(2)
        final_scores = forward_scores * self._suffix_probabilities[batch.suffix_ids]
        boundaries = [select_index(final_scores)]
        for scores in reversed(edge_scores):
            boundaries.append(boundaries[-1] - select_index(scores[np.arange(pair_count), boundaries[-1]]))
        return np.stack(boundaries[::-1], 1), final_scores.sum(1) / batch.unrelated_scores

    def _build_lattices(
        self,
        pair_indices: list[int],
        pairs: list[CandidatePair],
        chunk_ids: dict[str | None, int],
        suffix_ids: dict[tuple[str, str], int],
    ) -> _LatticeBatch:
        """Return the lattices of `pairs`, adding unseen keys to `chunk_ids` and `suffix_ids`."""
        positions, lengths = range(len(pairs[0].word) + 1), _CHUNK_LENGTHS.tolist()
        similarities = np.array([self._similarities[pair] for pair in pairs])
        edge_chunk_ids = [
            chunk_ids[word[end - length : end] if length <= end else None]
            for _, _, word in pairs
            for end in positions
            for length in lengths
        ]
        unrelated_probabilities = np.array([self._compute_unrelated_probability(pair.word) for pair in pairs])
        return _LatticeBatch(
            pair_indices,
            np.array([list(map(ascii_lowercase.index, pair.name)) for pair in pairs]),
            np.reshape(edge_chunk_ids, (len(pairs), len(positions), -1)),
            np.array(
                [[suffix_ids[pair.language, pair.word[start:]] for start in positions] for pair in pairs]
            ),
            unrelated_probabilities * _DISSIMILAR_PRIOR_ODDS ** (1 - similarities),
            similarities > _SEED_SIMILARITY_THRESHOLD,
        )

    def _compute_unrelated_probability(self, word: str) -> float:
        """Return the probability of `word` under the hypothesis that it is no transliteration."""
        # An ordinary word is recognizable by the many names that it resembles by chance.
        excess_pair_count = max(self._pair_counts_by_word[word] - _MAX_SPELLING_VARIANTS, 0)
        return self._compute_unigram_probability(word) + excess_pair_count / len(self._similarities)

    def _compute_unigram_probability(self, text: str) -> float:
        return math.prod(self._character_counts[character] / self._total_characters for character in text)


def _create_id_map() -> dict[Any, int]:
    """Return a dictionary that assigns the next integer id to each key on its first lookup."""
    ids: dict[Any, int] = defaultdict(lambda: len(ids))
    return ids
