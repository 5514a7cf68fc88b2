import re

import pytest
from helpers.wikidata_json import build_item, build_statement, build_time

from xf2t.data.records import Fact

LABELS = "id,label\nQ1,poet\nQ2,judge\nQ3,Pune\nP625,coordinates\nP212,ISBN-13\nP18,image\n"
BIRTH_CLAIM = {"P569": build_time("+1939-11-08", 11)}


@pytest.fixture
def read_facts(read_inputs):
    """A function that returns the facts of an entity with `claims`, excluding its date of birth."""

    def read_claims(**claims):
        [example] = read_inputs(build_item("Q9", "Mira", **BIRTH_CLAIM, **claims), labels=LABELS)
        assert example.facts[0] == Fact("date of birth", "08 November 1939")
        return list(example.facts[1:])

    return read_claims


@pytest.mark.parametrize(
    ("timestamp", "precision", "expected"),
    [
        ("+1952-03-11", 14, "11 March 1952"),
        ("+1952-03-11", 10, "March 1952"),
        ("+1952-01-01", 9, "1952"),
        ("+1952-03-00", 11, "March 1952"),
        ("+1952-00-00", 11, "1952"),
        ("+00000001952-03-11", 11, "11 March 1952"),
        ("+0867-06-10", 11, "10 June 0867"),
        ("-0544-00-00", 9, "0544 BCE"),
        ("+1947-00-00", 8, "1940s"),
        ("+1500-00-00", 7, "15th century"),
        ("+1101-00-00", 7, "12th century"),
        ("+2001-00-00", 7, "21st century"),
        ("-0100-00-00", 7, "1st century BCE"),
        ("+2000-00-00", 6, "2nd millennium"),
        ("-13798000000-00-00", 3, "about 13798000000 BCE"),
    ],
)
def test_time_is_formatted_at_its_precision(read_facts, timestamp, precision, expected):
    assert read_facts(P570=build_time(timestamp, precision)) == [Fact("date of death", expected)]


def test_quantity_preserves_digits_and_requires_unit_label(read_facts):
    def build_quantity(number, unit):
        return build_statement(
            {"amount": number, "unit": f"http://www.wikidata.org/entity/{unit}" if unit else "1"}
        )

    heights = [build_quantity("+1.80", "Q11573"), build_quantity("-3", None), build_quantity("+7", "Q999")]
    assert read_facts(P2048=heights) == [Fact("height", "1.80 metre"), Fact("height", "-3")]


@pytest.mark.parametrize(
    ("rank_by_value", "expected"),
    [
        ({"Q1": "normal", "Q2": "normal", "Q3": "deprecated"}, ["poet", "judge"]),
        ({"Q1": "normal", "Q2": "preferred"}, ["judge"]),
        ({"Q1": "deprecated"}, []),
        ({"Q1": "normal", None: "preferred"}, []),
    ],
)
def test_only_best_ranked_statements_yield_facts(read_facts, rank_by_value, expected):
    assert [
        fact.object for fact in read_facts(P106=[build_statement(*pair) for pair in rank_by_value.items()])
    ] == expected


def test_values_without_english_text_are_omitted(read_facts):
    names = [
        build_statement({"text": text, "language": code})
        for code, text in {"en-gb": "Mira", "hi": "मीरा"}.items()
    ]
    coordinates = {"latitude": 52.0, "longitude": 8.5, "precision": 0.01}
    assert read_facts(P212="978-0", P18="a.jpg", P625=coordinates, P19=None, P1477=names, P742="Meera") == [
        Fact("birth name", "Mira"),
        Fact("pseudonym", "Meera"),
    ]


def test_qualifiers_and_statement_id_are_preserved(read_facts):
    statement = build_statement("Q2", P580=[build_time("+1971-00-00", 9)], P582=[None], P276=["Q3", "Q404"])
    [fact] = read_facts(P39=[statement, statement])
    assert fact == Fact("position held", "judge", (("start time", "1971"), ("location", "Pune")))
    assert fact.statement == "Q9$P39"


def test_unknown_labels_are_counted_in_single_warning(read_facts, caplog):
    facts = read_facts(P106=[build_statement("Q1", P276=["Q404"]), build_statement("Q405")], P999="Q1")
    assert facts == [Fact("occupation", "poet")]
    [warning] = caplog.messages
    assert "2 statement(s) and 1 qualifier(s) with an unknown label (Q404, Q405, P999)" in warning


def test_names_are_labels_in_supported_languages(read_inputs):
    entity = build_item("Q9", {"mul": "Mira", "hi": "मीरा", "fr": "Mirà", "ta": "Mira"}, **BIRTH_CLAIM)
    entity["labels"]["ta"] |= {"language": "en", "for-language": "ta"}  # The API's language fallback.
    [example] = read_inputs(entity)
    assert (example.id, example.qid, example.entity) == ("Q9", "Q9", "Mira")
    assert example.names == {"en": "Mira", "hi": "मीरा"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Q42", Fact("date of birth", "11 March 1952")),
        ("Q42", Fact("educated at", "Brentwood School", (("end time", "1970"), ("start time", "1959")))),
        ("Q2112", Fact("population", "329327", (("point in time", "31 December 2014"),))),
        ("Q4132785", Fact("author", "Ward Moore")),
        ("Q4115189", Fact("date of birth", "1291")),
        ("L525", "L525 is a lexeme"),
        ("empty_values", "Q4115189 has no usable statements"),
        ("wbgetentities_response", "Q3235026 has no English label"),
    ],
)
def test_real_file_yields_facts_or_skip_reason(read_inputs, real_data, name, expected):
    labels = "Q4961791,Brentwood School\nQ947986,Ward Moore"
    [row] = read_inputs(str(real_data / "wikidata" / f"{name}.json"), labels=labels)
    if isinstance(expected, str):
        assert expected in row.message
    else:
        assert expected in row.facts
        assert not re.search(
            r"\b[PQ]\d|http|\.jpg",
            str([(fact.predicate, fact.object, fact.qualifiers) for fact in row.facts]),
        )
