from dataclasses import replace

import pytest

from xf2t.data.parsing.records import parse_example, parse_output
from xf2t.data.records import Example, Fact, Sentence
from xf2t.errors import UserError

POET = Fact("occupation", "poet")
AWARD = Fact("winner", "Lotus Prize", (("point in time", "1995"),), backward=True)
POET_ROW = ["occupation", "poet", [], False]
AWARD_ROW = ["winner", "Lotus Prize", [["point in time", "1995"]], True]


def test_parses_xalign_row():
    row = {
        "entity_name": "Mira",
        "qid": "Q1",
        "lang": "hi",
        "sentence": "मीरा कवि हैं।",
        "translated_sentence": "Mira is a poet.",
        "native_sentence_section": "introduction",
        "sent_index": 0,
        "facts": [POET_ROW, AWARD_ROW, POET_ROW],
        "coverage_score": "0.48",
        "order": [1, 0, 2],
    }
    assert parse_example(row) == Example(
        id="",
        entity="Mira",
        facts=(POET, AWARD),
        language="hi",
        qid="Q1",
        text="मीरा कवि हैं।",
        translation="Mira is a poet.",
        section="introduction",
        position=0,
        scores={"coverage_score": 0.48},
    )


def test_xlalign_row_keeps_plan_and_ignores_source_splits():
    example = parse_example(
        {
            "entity_name": "Mira",
            "sentence": "One. Two.",
            "sentence_list": ["One.", "Two."],
            "facts": [AWARD_ROW, POET_ROW],
            "facts_list": [[POET_ROW], [POET_ROW, AWARD_ROW, AWARD_ROW]],
            "source_list": ["train", "train"],
            "avg_coverage": 0.5,
            "avg_coherence": 1,
        }
    )
    assert example.facts == (AWARD, POET)
    assert example.sentences == (Sentence("One.", (1,)), Sentence("Two.", (1, 0)))
    assert example.scores == {"coverage_score": 0.5, "coherence_score": 1.0}
    assert example.split is None


@pytest.mark.parametrize(("label", "score"), [("complete", 1.0), ("partial", 0.0)])
def test_coverage_label_becomes_score_even_without_facts(label, score):
    row = {"entity_name": "Mira", "sentence": "One.", "facts": [], "coverage": label, "language": "en"}
    assert parse_example(row).scores == {"complete": score}


@pytest.mark.parametrize("key", ["qualifier_object", "qualifier_subject"])
def test_parses_hugging_face_format(key):
    qualifiers = [{key: "1995", "qualifier_predicate": "point in time"}]
    facts = [
        {"subject": "Lotus Prize", "predicate": "winner", "object": "Mira", "qualifiers": qualifiers},
        {"subject": "Mira", "predicate": "occupation", "object": "poet", "qualifiers": []},
    ]
    example = parse_example({"sentence": "One.", "language": "English", "facts": facts})
    assert example == Example("", "Mira", (AWARD, POET), "en", text="One.")


def test_triples_yield_entity_inverse_facts_and_qualifiers():
    triples = [
        ["Monsoon", "author", "Mira"],
        ["Pune", "country", "India"],
        ["Mira", "place of birth", "Pune"],
        ["Mira", "children", 2],
    ]
    example = parse_example({"sentence": "One.", "triples": triples})
    assert example.entity == "Mira"
    assert example.facts == (
        Fact("author", "Monsoon", backward=True),
        Fact("place of birth", "Pune", (("country", "India"),)),
        Fact("children", "2"),
    )


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ([["occupation", " poet "]], [POET]),
        ({"predicate": "occupation", "object": "poet"}, [POET]),
        ({"occupation": ["poet"], "children": 0}, [POET, Fact("children", "0")]),
        ([["winner", "Lotus Prize", {"point in time": 1995}, "yes"]], [AWARD]),
        ([{"predicate": "occupation", "object": "poet", "qualifiers": None, "backward": "false"}], [POET]),
        ([["home", "New\u00a0Delhi,\n India"]], [Fact("home", "New Delhi, India")]),
        ([["home", "Cafe\u0301"]], [Fact("home", "Caf\u00e9")]),
    ],
)
def test_parses_handwritten_fact_formats(facts, expected):
    assert list(parse_example({"entity": "Mira", "facts": facts}).facts) == expected


def test_plan_indices_follow_deduplicated_facts():
    sentences = [{"text": "One.", "facts": [1]}, {"text": "Two.", "facts": [2]}]
    example = parse_example(
        {"entity": "Mira", "facts": [POET_ROW, POET_ROW, AWARD_ROW], "sentences": sentences}
    )
    assert example.sentences == (Sentence("One.", (0,)), Sentence("Two.", (1,)))
    assert example.text == "One. Two."


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"langauge": "hi"}, "Unknown key 'langauge'. Did you mean 'language'"),
        ({"facts": [{"predicate": "a", "objet": "b"}]}, "Did you mean 'object'"),
        ({"entity": " "}, "'entity' is missing"),
        ({"facts": None}, "'facts' is missing"),
        ({"facts": []}, "'facts' is empty"),
        ({"facts": ["occupation", "poet"]}, r"\[predicate, object\]"),
        ({"facts": [["occupation", None]]}, "'object' is missing"),
        ({"facts": [["occupation", ["poet"]]]}, "'object' must be text"),
        ({"facts": [["a", "b", [["c"]]]]}, "'qualifier' must be a pair"),
        ({"facts": [["a", "b", [], "maybe"]]}, "true or false"),
        (
            {"facts": [POET_ROW, ["Ravi", "occupation", "actor"]]},
            r"\(Ravi, occupation, actor\) is about neither",
        ),
        ({"language": "ur"}, "'ur'"),
        ({"names": {"xx": "Mira"}}, "'xx'"),
        ({"split": "tests"}, "Did you mean 'test'"),
        ({"position": 1.5}, "non-negative integer"),
        ({"scores": {"noise": "Infinity"}}, "'scores.noise' must be a number"),
        ({"sentences": [{"text": "One.", "facts": [1]}]}, "uses fact 1"),
        ({"text": "One.", "sentence": "Two."}, "are aliases"),
        ({"text": "One.\0"}, "NUL"),
        ({"entity_name": "Mira", "sentance": "One."}, "Did you mean 'sentence'"),
        ({"entity_name": "Mira", "sentence_list": ["One."]}, "'facts_list' has 0"),
    ],
)
def test_invalid_record_error_names_the_field(overrides, message):
    with pytest.raises(UserError, match=message):
        parse_example({"entity": "Mira", "facts": [POET_ROW]} | overrides)


OUTPUT = {"id": "7", "language": "hi", "text": "एक।", "sentences": [{"text": "एक।", "facts": [1]}]}


def test_fact_keeps_statement_id():
    row = {"entity": "Mira", "facts": [{"predicate": "occupation", "object": "poet", "statement": "Q1$a"}]}
    assert parse_example(row).facts[0].statement == "Q1$a"


def test_output_keeps_duplicate_facts_and_allows_none():
    output = parse_output(OUTPUT | {"facts": [POET_ROW, POET_ROW, AWARD_ROW], "left_out": [2]}, None)
    assert (output.facts, output.left_out) == ((POET, POET, AWARD), (2,))
    assert parse_output(OUTPUT, None) == replace(output, facts=(), left_out=())


@pytest.mark.parametrize(
    ("left_out", "message"), [([], "A sentence uses fact 1"), ([3], "'left_out' uses fact 3")]
)
def test_output_rejects_out_of_range_fact_indices(left_out, message):
    with pytest.raises(UserError, match=message):
        parse_output(OUTPUT | {"facts": [POET_ROW], "left_out": left_out}, None)
