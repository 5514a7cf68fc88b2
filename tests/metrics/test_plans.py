"""Tests of the sentence plan metrics."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau

from xf2t.data.records import Example, Fact, Sentence
from xf2t.errors import UserError
from xf2t.metrics.plans import get_reference_plan, score_plans


def create_paragraph(*groups, objects="abcdefg"):
    """Return an example with a fact for each of `objects`, and a sentence for each of the fact `groups`."""
    facts = tuple(Fact("letter", value) for value in objects)
    return Example("id", "Asha", facts, sentences=tuple(Sentence("", group) for group in groups))


def score_plan(plan, reference):
    return score_plans([plan], [reference])["all"]


def test_fact_belongs_to_first_sentence_that_uses_it():
    assert get_reference_plan(create_paragraph((2, 0), (0,), (1, 2))) == ((0, 2), (1,))


def test_groups_are_matched_optimally():
    # The contingency table is [[3, 2], [2, 0]]. Greedy matching would take the 3; the optimum is 2 + 2.
    reference = create_paragraph((0, 1, 2, 5, 6), (3, 4))
    assert score_plan(((0, 1, 2, 3, 4), (5, 6)), reference)["placed"] == pytest.approx(4 / 7)


def test_group_order_affects_only_tau():
    result = score_plan(((2,), (0, 1)), create_paragraph((0, 1), (2,)))
    assert (result["count_accuracy"], result["placed"], result["tau"]) == (1, 1, -1)


def test_corpus_scores_match_hand_computed_values():
    paragraphs = [
        create_paragraph((0, 1), (2,), (3,)),
        create_paragraph((0, 1), (1,)),
        create_paragraph((0, 1, 2)),
    ]
    plans = [((0,), (1, 3), (2,)), ((0, 1),), ((0,), (1,), (2,))]
    # The first has 3 concordant pairs, 1 discordant and 5 untied on each side. The others' τ is undefined.
    tau = (3 - 1) / 5
    result = score_plans(plans, paragraphs)
    assert result["all"] == pytest.approx(
        {
            "count_accuracy": 2 / 3,
            "count_mse": (0 + 0 + 4) / 3,
            "sentence_accuracy": 1 / 3,
            "sentence_mse": (0 + 1 + 4) / 3,
            "placed": (3 + 2 + 1) / 9,
            "tau": tau / 3,
            "paragraphs": 3,
        }
    )
    assert result["multi_sentence"] == pytest.approx(
        {
            "count_accuracy": 1,
            "count_mse": 0,
            "sentence_accuracy": 1 / 2,
            "sentence_mse": 1 / 2,
            "placed": (3 + 2) / 6,
            "tau": tau / 2,
            "paragraphs": 2,
        }
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=7))
def test_tau_matches_scipy(group_index_pairs):
    predicted, reference = zip(*group_index_pairs, strict=True)

    def create_plan(group_indices):
        return tuple(
            tuple(index for index, value in enumerate(group_indices) if value == group)
            for group in sorted(set(group_indices))
        )

    expected = kendalltau(predicted, reference).statistic
    actual = score_plan(create_plan(predicted), create_paragraph(*create_plan(reference)))["tau"]
    assert actual == pytest.approx(0 if math.isnan(expected) else expected)


def test_duplicate_facts_count_once_and_unused_facts_are_ignored():
    reference = create_paragraph((0,), (1, 2), objects="abaz")
    assert get_reference_plan(reference) == ((0, 2), (1,))
    assert score_plan(((0, 1, 2, 3),), reference)["placed"] == 1 / 2


def test_single_sentences_have_no_multi_sentence_scores():
    assert list(score_plans([((0,),)], [create_paragraph((0,))])) == ["all"]


def test_reference_without_sentences_raises():
    with pytest.raises(UserError, match="no sentences"):
        score_plan(((0,),), create_paragraph())
