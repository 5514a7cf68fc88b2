from hypothesis import given
from hypothesis import strategies as st

from xf2t.data.records import Example, Fact, Sentence
from xf2t.data.terms import get_fact_terms, is_number, iter_sentence_examples, split_terms
from xf2t.text.words import split_words


def test_numbers_are_replaced_by_their_values():
    assert split_terms("०८ जून, 1871లో (1,00,000; ২.৫০) 8.11.1939") == [
        *("8", "जून", "1871", "100000", "2.5", "8", "11", "1939")
    ]
    assert [is_number(term) for term in split_terms("T20 cup")] == [True, False]


@given(st.text("ab कि'.,-\n\u200d"))
def test_terms_equal_words_without_digits(text):
    assert split_terms(text) == split_words(text)


def test_fact_terms_are_distinct_and_use_only_target_language_name():
    facts = (Fact("award", "Asha award", (("year", "1990"),)),)
    example = Example("1", "Asha", facts, "hi", {"hi": "आशा", "ta": "ஆஷா"})
    assert get_fact_terms(example) == ["Asha", "आशा", "award", "year", "1990"]


def test_paragraph_yields_sentence_examples_with_their_facts():
    a, b = Fact("p", "a"), Fact("p", "b")
    paragraph = Example(
        "1", "E", (a, b), text="B. A.", sentences=(Sentence("B.", (1,)), Sentence("A.", (0,)))
    )
    assert [(example.text, example.facts) for example in iter_sentence_examples(paragraph)] == [
        ("B.", (b,)),
        ("A.", (a,)),
    ]
