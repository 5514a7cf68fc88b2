from unicodedata import is_normalized

import pytest

from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.text.dates import Date, find_months, get_month_spellings, parse_date
from xf2t.text.languages import LANGUAGES
from xf2t.text.numbers import get_number_words


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_spelling_matches_its_month(language):
    spellings = get_month_spellings(language)
    assert {spelling.month for spelling in spellings} == set(range(1, 13))
    for spelling in spellings:
        assert is_normalized("NFC", spelling.text)
        assert find_months(f"(8{spelling.text}, 1939)", language) == [spelling.month]
        assert find_months(f"{spelling.text}x", language) == (
            [] if spelling.is_whole_word else [spelling.month]
        )
        assert find_months(f"x{spelling.text}", language) == []


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("मेरी मेहता मे १९३९ ते ऑगस्टमध्ये ऑगस्टस", "mr", [5, 8]),
        ("১৫ মে'ত জুনিয়ৰ জানুৱাৰীলৈকে", "as", [5, 1]),
        ("ଜୁନିୟର ଜୁନ୍ ଜାନୁୟାରୀରେ", "or", [6, 1]),
        ("८ November, \u095eरवरी", "hi", [11, 2]),
        ("Augustus may march in May", "en", [5]),
    ],
)
def test_find_months_ignores_words_with_same_prefix(text, language, expected):
    assert find_months(text, language) == expected


def test_synthetic_texts_name_month_of_their_fact():
    corpus = [example for example in synthetic_corpus(200, noise=0) if example.position == 0]
    assert {example.language for example in corpus} == set(LANGUAGES)
    for example in corpus:
        assert find_months(example.text, example.language) == [parse_date(example.facts[0].object).month]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *(
            (value, Date(1947, 8, 15))
            for value in (
                "15 August 1947",
                "aug. 15th, 1947",
                "+1947-08-15T00:00:00Z",
                "15/8/1947",
                "8/15/1947",
            )
        ),
        ("August 1947", Date(1947, 8)),
        ("1947-08", Date(1947, 8)),
        ("1947-00-00", Date(1947)),
        ("१९४७", Date(1947)),
        ("2011-12 season", None),
        ("Theresa May", None),
    ],
)
def test_parse_date(value, expected):
    assert parse_date(value) == expected


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_language_has_common_number_words(language):
    assert set(get_number_words(language).values()) >= {*range(1, 11), 20, 100, 1000, 100_000, 10_000_000}


def test_unsupported_language_has_only_english_months():
    assert (find_months("मे May", "ne"), get_number_words("ne")) == ([5], {})
