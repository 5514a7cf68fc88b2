"""Batched matching of text terms against fact terms, with a cache that embeds each distinct word once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from xf2t.data.terms import is_number
from xf2t.similarity.embedders import CORPUS_EMBEDDER, WordEmbedder, fit_embedder

Terms = Sequence[str]

_TERMS_PER_BLOCK = 512
"""The number of terms whose vectors are gathered together, small enough for the CPU cache."""


@dataclass(frozen=True)
class BestMatches:
    """The highest similarity, in [0, 1], of every term in a batch."""

    values: np.ndarray
    """[terms], concatenated over the examples."""
    lengths: np.ndarray
    """[examples]: the number of terms in each."""

    def split_by_example(self) -> list[np.ndarray]:
        """Return `values` as one array per example."""
        return np.split(self.values, np.cumsum(self.lengths))[:-1]


class WordSimilarity:
    """Compares the terms of `xf2t.data.terms`. A number has similarity 1 to itself and 0 to other terms."""

    _row_by_term: dict[str, int]
    _vectors: np.ndarray
    _lexicon_ids: np.ndarray

    def __init__(self, embedder: WordEmbedder, max_cached_terms: int = 400_000) -> None:
        """Use `embedder`, and clear the embedding cache whenever it exceeds `max_cached_terms`."""
        self.embedder = embedder
        self._max_cached_terms = max_cached_terms
        self._clear_cache()

    def cache_embeddings(self, terms: Iterable[str]) -> None:
        """Embed the uncached `terms` in one batch, which is much faster than a few at a time."""
        if len(self._row_by_term) > self._max_cached_terms:
            self._clear_cache()
        if new_terms := set(terms).difference(self._row_by_term):
            self._add_to_cache(sorted(new_terms))

    def compute_matrix(self, text_terms: Terms, fact_terms: Terms) -> np.ndarray:
        """Return the similarities [text_terms, fact_terms]. `text_terms` may be an entire vocabulary."""
        rows = self._get_cache_rows([*text_terms, *fact_terms])
        return self._compare_rows(rows[None, : len(text_terms)], rows[None, len(text_terms) :])[0]

    def match_terms(self, texts: Sequence[Terms], facts: Sequence[Terms]) -> tuple[BestMatches, BestMatches]:
        """Return each text term's best match in its example's facts, and each fact term's in its text.

        `texts[i]` and `facts[i]` are the terms of example `i`.
        """
        rows = self._get_cache_rows(list(chain(*texts, *facts)))
        text_lengths = np.fromiter(map(len, texts), np.int64)
        fact_lengths = np.fromiter(map(len, facts), np.int64)
        text_offsets = np.cumsum(text_lengths) - text_lengths
        fact_offsets = np.cumsum(fact_lengths) - fact_lengths + text_lengths.sum()
        max_similarities = np.zeros(len(rows), np.float32)
        for block in _bucket_by_length(text_lengths, fact_lengths):
            text_indices = _build_padded_indices(text_offsets[block], text_lengths[block])
            fact_indices = _build_padded_indices(fact_offsets[block], fact_lengths[block])
            similarities = self._compare_rows(rows[text_indices], rows[fact_indices])
            max_similarities[text_indices] = similarities.max(axis=2)
            max_similarities[fact_indices] = similarities.max(axis=1)
        text_values, fact_values = np.split(max_similarities, [text_lengths.sum()])
        return BestMatches(text_values, text_lengths), BestMatches(fact_values, fact_lengths)

    def embed_terms(self, terms: Terms) -> np.ndarray:
        """Return unit vectors [terms, dimension], with zero vectors for numbers."""
        rows = self._get_cache_rows(terms)  # This may reallocate `self._vectors`, so it must run first.
        return self._vectors[rows]

    def _compare_rows(self, text_rows: np.ndarray, fact_rows: np.ndarray) -> np.ndarray:
        """Return the similarities [batch, T, F] of the cache rows [batch, T] and [batch, F]."""
        cosines = self._vectors[text_rows] @ self._vectors[fact_rows].transpose(0, 2, 1)
        text_rows, fact_rows = text_rows[:, :, None], fact_rows[:, None, :]
        similarities = self.embedder.compute_similarity(
            cosines, self._lexicon_ids[text_rows], self._lexicon_ids[fact_rows]
        )
        return np.maximum(similarities, text_rows == fact_rows)

    def _get_cache_rows(self, terms: Terms) -> np.ndarray:
        """Return the cache row of each of the `terms`, embedding the uncached ones."""
        self.cache_embeddings(terms)
        return np.fromiter(map(self._row_by_term.__getitem__, terms), np.int64, len(terms))

    def _add_to_cache(self, terms: list[str]) -> None:
        # Numbers keep a zero vector and lexicon id 0, so they match only themselves.
        words = [term for term in terms if not is_number(term)]
        start, end = len(self._row_by_term), len(self._row_by_term) + len(terms)
        if end > len(self._lexicon_ids):
            self._vectors = _pad_rows(self._vectors, 2 * end)
            self._lexicon_ids = _pad_rows(self._lexicon_ids, 2 * end)
        if words:
            rows = slice(start, start + len(words))
            self._vectors[rows], self._lexicon_ids[rows] = self.embedder.embed_words(words)
        self._row_by_term.update(zip(chain(words, filter(is_number, terms)), range(start, end), strict=True))

    def _clear_cache(self) -> None:
        self._row_by_term = {}
        self._vectors = np.zeros((0, self.embedder.dimension), np.float32)
        self._lexicon_ids = np.zeros(0, np.int64)


def create_phonetic_similarity() -> WordSimilarity:
    """Return a similarity that uses pronunciation only: a corpus embedder with an empty lexicon."""
    return WordSimilarity(fit_embedder(CORPUS_EMBEDDER, []))


def _pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    """Return a copy of `array`, padded with zeros to `row_count` rows."""
    padded = np.zeros((row_count, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def _bucket_by_length(text_lengths: np.ndarray, fact_lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Yield blocks of the indices of examples with similar lengths, omitting those with an empty side."""
    order = np.lexsort((fact_lengths, text_lengths // 2))
    order = order[(text_lengths * fact_lengths)[order] > 0]
    block_ids = np.cumsum((text_lengths + fact_lengths)[order]) // _TERMS_PER_BLOCK
    return filter(len, np.split(order, np.flatnonzero(np.diff(block_ids)) + 1))


def _build_padded_indices(offsets: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return term indices [examples, max_length]. Padding repeats the last term, which changes no maximum."""
    return offsets[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
