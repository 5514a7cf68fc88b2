"""Fixtures for the metrics tests."""

import numpy as np
import pytest

from xf2t.similarity.matching import WordSimilarity
from xf2t.similarity.serialization import write_metadata


class ZeroEmbedder:
    """A `WordEmbedder` that maps every word to the zero vector, so that only identical words match."""

    dimension = 1

    def embed_words(self, words):
        return np.zeros((len(words), 1), np.float32), np.zeros(len(words), np.int64)

    def compute_similarity(self, cosines, text_entries, fact_entries):
        return cosines

    def save(self, directory):
        write_metadata(directory, "similarity", source="exact")


@pytest.fixture
def exact_similarity():
    return WordSimilarity(ZeroEmbedder())
