import pytest

from xf2t.data.records import Example, Fact
from xf2t.decoding.postprocessing import get_fact_ordinals, restore_diacritics, spell_out_ordinals
from xf2t.metrics.faithfulness import find_unsupported_numbers


def create_example(assembly, language):
    facts = (Fact("position held", f"Member of the {assembly} Assembly", (("start time", "15 May 2004"),)),)
    return Example("1", "Ajit Das", facts, language)


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("or", "୨୦୦୪ରେ ୧୩ଶ ବିଧାନ ସଭା", "୨୦୦୪ରେ ତ୍ରୟୋଦଶ ବିଧାନ ସଭା"),
        ("en", "On 15 May, the 13th Assembly.", "On 15 May, the thirteenth Assembly."),
        ("en", "13.15.2004", "thirteenth 15 2004"),
    ],
)
def test_ordinal_given_in_words_is_spelled_out(language, text, expected):
    example = create_example("Thirteenth", language)
    assert spell_out_ordinals(text, example) == expected
    assert not find_unsupported_numbers(expected, example)


@pytest.mark.parametrize(
    ("assembly", "language"), [("Fifteenth", "or"), ("Twenty-first", "or"), ("Sixth", "mr")]
)
def test_no_ordinal_for_value_in_digits_compound_or_inflecting_language(assembly, language):
    assert not get_fact_ordinals(create_example(assembly, language))


def test_restore_diacritics_uses_spelling_of_facts():
    example = Example("1", "Lech Wałęsa", (Fact("place of birth", "Popowo"), Fact("award", "Né")), "en")
    assert restore_diacritics("Lech Walesa, ne in Pópowo.", example) == "Lech Wałęsa, ne in Popowo."


def test_restore_diacritics_preserves_other_words():
    example = Example("1", "Jose à Kempis", (Fact("father", "José Costa"),), "en")
    assert restore_diacritics("Jose was a son of José.", example) == "Jose was a son of José."
