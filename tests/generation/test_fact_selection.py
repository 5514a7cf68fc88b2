from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xf2t.config.generation import MAX_WIKIDATA_FACTS, GenerationConfig
from xf2t.data.records import Example, Fact
from xf2t.errors import UserError
from xf2t.generation.fact_selection import Salience

BORN, POET, SPOUSE = Fact("date of birth", "1950"), Fact("occupation", "poet"), Fact("spouse", "Ravi")
AWARDS = [Fact("award received", f"Prize {number}") for number in range(30)]
UNKNOWN = [Fact("shoe size", "9"), Fact("blood type", "A")]


def create_article(number):
    groups = [[BORN, POET], AWARDS[7:8], *[[SPOUSE]] * (number < 3)]
    return [
        Example("", f"E{number}", tuple(facts), "hi", position=index) for index, facts in enumerate(groups)
    ]


SALIENCE = Salience.fit(sentence for number in range(10) for sentence in create_article(number))


def select_facts(facts, is_wikidata=False, salience=SALIENCE, **overrides):
    example_facts = tuple(replace(fact, statement="Q1$a" if is_wikidata else None) for fact in facts)
    example = salience.normalize_predicates(Example("1", "Mira", example_facts))
    return [facts[index] for index in salience.select_facts(example, GenerationConfig(**overrides))]


def test_frequent_and_early_predicates_are_most_salient():
    weights = SALIENCE.predicates
    assert weights["date of birth"] > weights["award received"] > weights["spouse"]
    assert select_facts([SPOUSE, AWARDS[0], BORN], max_facts=2) == [AWARDS[0], BORN]


def test_unknown_predicates_are_omitted_unless_all_are_unknown_or_all_facts_is_set():
    respelled = Fact("Date_of_Birth", "1950")
    assert select_facts([*UNKNOWN, respelled]) == [respelled]
    assert select_facts(UNKNOWN) == UNKNOWN
    assert select_facts([*UNKNOWN, *AWARDS], is_wikidata=True, all_facts=True) == [*UNKNOWN, *AWARDS]


@pytest.mark.parametrize("corpus_spelling", ["award received", "Award_Received"])
def test_predicates_are_normalized_to_corpus_spelling(corpus_spelling):
    example = Example("1", "Mira", (Fact("AWARD_received", "X", (("Point_In_Time", "1990"),)), *UNKNOWN))
    fact = Fact(corpus_spelling, "X", (("point in time", "1990"),))
    assert Salience.fit([replace(example, facts=(fact,))]).normalize_predicates(example).facts == (
        fact,
        *UNKNOWN,
    )


@pytest.mark.parametrize("date", ["15 March 0044 BCE", "44 BC", "5th century BCE", "15th century", "1940s"])
def test_imprecise_date_is_omitted_unless_in_corpus(date):
    facts = [Fact("date of birth", date), Fact("spouse", "Ravi", (("start time", date),)), POET]
    assert select_facts(facts) == [POET]
    assert select_facts(facts, salience=replace(SALIENCE, objects={date.lower(): 3})) == facts


def test_only_wikidata_entity_has_default_max_facts():
    assert len(select_facts(AWARDS)) == 30
    assert len(select_facts(AWARDS, is_wikidata=True)) == MAX_WIKIDATA_FACTS
    assert len(select_facts(AWARDS, is_wikidata=True, max_facts=20)) == 20


@given(st.permutations([*AWARDS, *UNKNOWN, BORN, BORN, POET, SPOUSE]))
def test_repeated_predicate_is_discounted_in_any_fact_order(facts):
    assert Counter(select_facts(facts, max_facts=5)) == Counter(
        [BORN, BORN, POET, SPOUSE, AWARDS[7], AWARDS[0]]
    )


def test_load_returns_saved_salience(tmp_path):
    SALIENCE.save(tmp_path)
    assert Salience.load(tmp_path) == SALIENCE


def test_load_rejects_missing_salience_file(tmp_path):
    with pytest.raises(UserError, match=r"salience\.json is missing"):
        Salience.load(tmp_path)
