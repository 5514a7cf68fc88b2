"""Tests of xPARENT and its word matcher."""

from dataclasses import replace

import pytest

from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.data.records import Example, Fact, Output, Sentence
from xf2t.errors import UserError
from xf2t.metrics.evaluate import compute_metrics
from xf2t.metrics.xparent import WordMatcher, XParent
from xf2t.similarity.embedders import fit_embedder
from xf2t.similarity.matching import WordSimilarity

REFERENCE = Example(
    "1", "Mira", (Fact("born", "Pune"), Fact("occupation", "poet")), "en", text="Mira was born in Pune."
)


def score_text(similarity, text):
    return XParent(WordMatcher(similarity, 0.5)).score_examples([text], [REFERENCE])[0]


def test_scores_match_hand_computed_values(exact_similarity):
    # Mira, born, Pune and poet have support. The output shares "Mira was born in" with the reference.
    scores = score_text(exact_similarity, "Mira was born in Goa, poet")
    precisions = [(4 + 0 + 1) / 6, (3 + 0 + 1 / 2) / 5, (2 + 1 / 3 + 1 / 3) / 4, (1 + 1 / 4 + 2 / 4) / 3]
    recalls = [2 / 3, (3 / 2) / (4 / 2), (2 / 3 + 1 / 3) / (5 / 3), (2 / 4) / (4 / 4)]
    precision, reference_recall = ((a * b * c * d) ** 0.25 for a, b, c, d in (precisions, recalls))
    recall = (2 / 3 * reference_recall) ** 0.5
    assert (scores.precision, scores.reference_recall) == pytest.approx((precision, reference_recall))
    assert scores.fact_recall == pytest.approx(2 / 3)
    assert scores.f_score == pytest.approx(2 * precision * recall / (precision + recall))


def test_zeros_above_first_order_are_smoothed(exact_similarity):
    scores = score_text(exact_similarity, "Pune")
    assert scores.precision == pytest.approx(1e-15**0.25)
    assert scores.reference_recall == pytest.approx((1e-15 / 3) ** 0.25)


def test_repeated_word_count_is_clipped(exact_similarity):
    assert score_text(exact_similarity, "was was was was").precision == pytest.approx((1e-15 / 4) ** 0.25)


@pytest.mark.parametrize("text", ["", "...", "nothing of the kind"])
def test_empty_or_unrelated_output_scores_zero(exact_similarity, text):
    assert score_text(exact_similarity, text).f_score == 0


def test_compute_metrics_averages_examples_and_reports_multi_sentence_subset(exact_similarity):
    multi_sentence = replace(REFERENCE, id="2", facts=REFERENCE.facts[:1], sentences=(Sentence("", ()),) * 2)
    outputs = [Output("1", "en", "Mira", "", ()), Output("2", "en", "Mira", multi_sentence.text, ())]
    result = compute_metrics(outputs, [REFERENCE, multi_sentence], exact_similarity, threshold=0.5)
    for name in ("xparent", "xparent_precision", "xparent_recall"):
        assert result["languages"]["en"][name] == result["weighted"][name] == pytest.approx(50)
        assert result["multi_sentence"]["macro"][name] == pytest.approx(100)
    assert result["faithfulness"]["macro"]["facts_expressed"] == pytest.approx(100 / 3)
    assert result["faithfulness"]["multi_sentence"]["macro"]["facts_expressed"] == 100
    assert result["signatures"]["xparent"] == "similarity:exact|T:0.5|w:share|orders:4|lambda:0.5"


def test_uncalibrated_similarity_requires_threshold(exact_similarity):
    with pytest.raises(UserError, match="no threshold T for 'exact'"):
        WordMatcher(exact_similarity)


def test_signature_distinguishes_fitted_similarities():
    corpus = synthetic_corpus(10)
    first, repeated, other = (
        WordMatcher(WordSimilarity(fit_embedder("corpus", examples))).signature
        for examples in (corpus, corpus, corpus[:20])
    )
    assert first == repeated != other
