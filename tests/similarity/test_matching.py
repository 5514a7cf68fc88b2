import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xf2t.data.terms import split_terms
from xf2t.similarity.embedders import fit_embedder
from xf2t.similarity.matching import WordSimilarity

TERMS = st.lists(
    st.sampled_from(["Kamala", "कमला", "Vimala", "poet", "Pune", "पुणे", "7", "1947"]), max_size=90
)


def create_similarity(**options):
    return WordSimilarity(fit_embedder("corpus", []), **options)


@given(st.lists(st.tuples(TERMS, TERMS), max_size=20), st.sampled_from([2, 1000]))
def test_batched_matching_equals_per_example_matrix(batch, max_cached_terms):
    similarity = create_similarity(max_cached_terms=max_cached_terms)
    text_matches, fact_matches = similarity.match_terms(
        [text for text, _ in batch], [facts for _, facts in batch]
    )
    for (text, facts), text_values, fact_values in zip(
        batch, text_matches.split_by_example(), fact_matches.split_by_example(), strict=True
    ):
        matrix = similarity.compute_matrix(text, facts)
        assert text_values == pytest.approx(matrix.max(axis=1, initial=0), abs=1e-5)
        assert fact_values == pytest.approx(matrix.max(axis=0, initial=0), abs=1e-5)


def test_number_matches_only_same_value_in_any_script():
    matrix = create_similarity().compute_matrix(split_terms("१९४७ ০৮ 1948"), split_terms("1947 8 August"))
    assert matrix.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]


def test_each_distinct_word_is_embedded_once(monkeypatch):
    similarity, embedded = create_similarity(), []
    embed_words = similarity.embedder.embed_words
    monkeypatch.setattr(
        similarity.embedder, "embed_words", lambda words: embedded.extend(words) or embed_words(words)
    )
    similarity.match_terms([["a", "b", "a"], ["b", "7"]], [["c"], ["a"]])
    similarity.compute_matrix(["b", "d"], ["c"])
    assert sorted(embedded) == ["a", "b", "c", "d"]


def test_cache_growth_preserves_vectors():
    similarity = create_similarity()
    similarity.compute_matrix(["7"], ["8"])
    before = similarity.compute_matrix(["कमला", "7"], ["Kamala", "Vimala"])
    similarity.compute_matrix(["ab" * n for n in range(1, 50)], ["9"])
    assert before[0, 0] > 0.9
    assert np.array_equal(similarity.compute_matrix(["कमला", "7"], ["Kamala", "Vimala"]), before)
