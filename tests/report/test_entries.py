import pytest

from xf2t.data.records import Fact, Flag, Output, Sentence
from xf2t.report.entries import build_entry, get_statement_url, split_flagged_spans


def get_spans(text, **spans_by_kind):
    return split_flagged_spans(
        Sentence(text, (), 0.5, tuple(Flag(kind, words=words) for kind, words in spans_by_kind.items()))
    )


def test_name_inside_clause_has_both_flags():
    assert get_spans("She met Gopal in town.", clause="met Gopal in", name="Gopal") == [
        ("She ", []),
        ("met ", ["clause"]),
        ("Gopal", ["clause", "name"]),
        (" in", ["clause"]),
        (" town.", []),
    ]


def test_whole_word_match_takes_precedence():
    assert get_spans("रामायण राम", name="राम") == [("रामायण ", []), ("राम", ["name"])]
    assert get_spans("15th", script="th") == [("15", []), ("th", ["script"])]


def test_span_matches_across_unicode_normalization():
    assert get_spans("\u095bरा", name="ज\u093cरा") == [("ज\u093cरा", ["name"])]


@pytest.mark.parametrize(
    ("statement", "link"),
    [
        ("Q42$F078E5B3-F9A8", "https://www.wikidata.org/wiki/Q42#Q42$F078E5B3-F9A8"),
        ("q42$d8404cda-25e4", "https://www.wikidata.org/wiki/Q42#q42$d8404cda-25e4"),
        ("javascript:alert(1)", None),
        ("row 7", None),
        (None, None),
    ],
)
def test_only_statement_id_becomes_url(statement, link):
    assert get_statement_url(statement) == link


def test_entry_assigns_facts_to_sentences_and_flags_to_facts():
    facts = Fact("spouse", "Jane"), Fact("author", "Mostly Harmless", backward=True), Fact("height", "196")
    sentence = Sentence("He wed.", (1, 0), 0.5, (Flag("fact_left_out", 1),))
    actual = build_entry(Output("1", "en", "Douglas", "He wed.", (sentence,), facts, (2,)), None)
    assert actual["sentences"][0]["facts"] == [
        {
            "subject": "Mostly Harmless",
            "predicate": "author",
            "object": "Douglas",
            "flags": ["fact_left_out"],
        },
        {"predicate": "spouse", "object": "Jane"},
    ]
    assert actual["leftOut"] == [{"predicate": "height", "object": "196"}]
