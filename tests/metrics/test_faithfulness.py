"""Tests of the faithfulness metrics."""

from dataclasses import replace

import pytest

from xf2t.data.records import Example, Fact, Output
from xf2t.metrics.evaluate import compute_faithfulness_metrics
from xf2t.metrics.faithfulness import (
    find_unsupported_months,
    find_unsupported_numbers,
    get_fact_months,
    get_fact_numbers,
    has_empty_brackets,
    mark_expressed_dates,
    mark_name_errors,
)

FACTS = (Fact("date of birth", "08 November 1939"), Fact("office", "mayor", (("start time", "1980-06-09"),)))
EXAMPLE = Example("1", "Mira 2", FACTS, "mr")


def test_numbers_and_months_come_from_entity_objects_and_qualifiers():
    assert (get_fact_numbers(EXAMPLE), get_fact_months(EXAMPLE)) == ({2, 8, 1939, 1980, 6, 9}, {6, 11})
    text = "८ नोव्हेंबर १९३९, वय ४१, ९ जुलै १९८०"
    assert (find_unsupported_numbers(text, EXAMPLE), find_unsupported_months(text, EXAMPLE)) == ([41], [7])


def test_date_is_expressed_only_with_all_components():
    assert mark_expressed_dates("८ नोव्हेंबर १९३९, ९ जुलै १९८०", EXAMPLE) == [True, False]
    assert mark_expressed_dates("नोव्हेंबर १९३९, 9.6.1980", EXAMPLE) == [False, True]


def test_has_empty_brackets():
    assert all(map(has_empty_brackets, ["a () b", "a ( ; - )", "[]", "(a ())"]))
    assert not any(map(has_empty_brackets, ["(१)", "(a) (b)", "(१९३९ - )", "a"]))


@pytest.mark.parametrize(
    ("text", "is_error"),
    [
        ("प्रियांका चोप्रा अभिनेत्री आहे.", False),
        ("प्रियांका चोप्राने काम केले.", False),
        ("प्रियंका चोप्राचा जन्म झाला.", True),
        ("प्रियांका अभिनेत्री आहे.", True),
        ("", True),
    ],
)
def test_name_errors_use_reference_spelling_and_ignore_case_suffix(text, is_error):
    reference_with_name = Example(
        "1", "Priyanka Chopra", FACTS, "mr", text="प्रियांका चोप्राचा जन्म जमशेदपूर येथे झाला."
    )
    reference_without_name = replace(reference_with_name, text="तिचा जन्म जमशेदपूर येथे झाला.")
    assert mark_name_errors([text, text], [reference_with_name, reference_without_name]) == [[is_error], []]


def test_faithfulness_needs_no_references_and_averages_languages_with_outcomes():
    records = [EXAMPLE, replace(EXAMPLE, id="2"), Example("1", "Mira", (Fact("occupation", "poet"),), "hi")]
    texts = ["८ नोव्हेंबर १९३९ ()", "वय ४१", "मीरा"]
    outputs = [
        Output(record.id, record.language, "", text, ()) for record, text in zip(records, texts, strict=True)
    ]
    result = compute_faithfulness_metrics(outputs, records)["faithfulness"]
    assert result["macro"] == {
        "unsupported_numbers": 25,
        "unsupported_months": 0,
        "empty_brackets": 25,
        "dates_given": 25,
    }
    assert result["weighted"]["empty_brackets"] == pytest.approx(100 / 3)
