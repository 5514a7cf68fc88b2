"""Word-level scorers: length, rarity and NSM (the n-gram support of a text in its facts)."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self
from unicodedata import normalize

import numpy as np

from xf2t.data.records import Example
from xf2t.data.terms import get_fact_terms, split_terms
from xf2t.errors import UserError
from xf2t.similarity.matching import BestMatches, WordSimilarity
from xf2t.similarity.serialization import read_metadata, write_metadata
from xf2t.text.words import split_words

NGRAM_ORDERS = (1, 2, 3)
MIN_SUPPORT = 1e-5
"""The lower bound on a word's support, which keeps its logarithm finite."""


def require_text(example: Example) -> str:
    """Return `example.text`, or raise `UserError` if it is None."""
    if example.text is None:
        raise UserError(f"Example '{example.id}' has no text to score.")
    return example.text


def count_words(examples: Sequence[Example]) -> np.ndarray:
    """Return the `length` score of each example: its number of words, without punctuation."""
    return np.array([len(_split_normalized_words(example)) for example in examples], dtype=np.float64)


class RarityScorer:
    """Scores a text by its negative log-likelihood under its language's unigram model."""

    def __init__(self, word_counts: Mapping[str, Mapping[str, int]]) -> None:
        """Use `word_counts[language][word]`. An unseen word has count 1."""
        self._word_counts = word_counts
        self._total_counts = {language: sum(counts.values()) for language, counts in word_counts.items()}

    @classmethod
    def fit(cls, examples: Iterable[Example]) -> Self:
        """Return a scorer with the word counts of `examples` in each language."""
        word_counts: dict[str, Counter[str]] = defaultdict(Counter)
        for example in examples:
            word_counts[str(example.language)].update(_split_normalized_words(example))
        return cls(dict(word_counts))

    def save(self, directory: Path) -> None:
        """Write the word counts to `directory`."""
        write_metadata(directory, "unigrams", counts=self._word_counts)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Return the scorer saved in `directory`."""
        return cls(read_metadata(directory, "unigrams")["counts"])

    def __call__(self, examples: Sequence[Example]) -> np.ndarray:
        """Return the rarity of each example's text, in nats."""
        return np.array([self._score_example(example) for example in examples], dtype=np.float64)

    def _score_example(self, example: Example) -> float:
        language = str(example.language)
        if not self._total_counts.get(language):
            raise UserError(f"Example '{example.id}' has no rarity: no training text is in '{language}'.")
        counts, total_count = self._word_counts[language], self._total_counts[language]
        return sum(math.log(total_count / counts.get(word, 1)) for word in _split_normalized_words(example))


class NSMScorer:
    """Scores a text by how well the words of its facts match its n-grams."""

    def __init__(self, similarity: WordSimilarity) -> None:
        self._similarity = similarity

    def __call__(self, examples: Sequence[Example]) -> np.ndarray:
        """Return the mean support of each text's n-grams, pooled over `NGRAM_ORDERS`, or 0 if it has none."""
        texts = [split_terms(require_text(example)) for example in examples]
        support, _ = self._similarity.match_terms(texts, [get_fact_terms(example) for example in examples])
        sums, counts = np.sum([compute_ngram_support(support, order) for order in NGRAM_ORDERS], axis=0)
        return sums / counts.clip(1)


def compute_ngram_support(support: BestMatches, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each text, the summed support of its n-grams of `order`, and their count.

    An n-gram's support is the geometric mean of its words' `support`.
    """
    text_count = len(support.lengths)
    text_ids = np.repeat(np.arange(text_count), support.lengths)
    starts = np.flatnonzero(text_ids[order - 1 :] == text_ids[: max(len(text_ids) - order + 1, 0)])
    log_support = np.log(support.values.astype(np.float64).clip(MIN_SUPPORT, 1))
    means = np.exp(sum(log_support[starts + offset] for offset in range(order)) / order)
    return np.bincount(text_ids[starts], means, text_count), np.bincount(
        text_ids[starts], minlength=text_count
    )


def _split_normalized_words(example: Example) -> list[str]:
    return split_words(normalize("NFC", require_text(example)).lower())
