import unicodedata
from collections import Counter

import pytest

from xf2t.corpus.synthetic import synthetic_corpus
from xf2t.text.languages import LANGUAGES
from xf2t.text.numbers import find_numbers
from xf2t.text.scripts import SCRIPT_BY_CHARACTER, restore, romanize, unify
from xf2t.text.words import split_words

SPLITS = ("train", "validation", "test")


@pytest.fixture(scope="module")
def corpus():
    return synthetic_corpus(400, noise=0.25)


def join_fact_values(example):
    return " ".join(
        value for fact in example.facts for value in (fact.object, *(value for _, value in fact.qualifiers))
    )


def test_seed_determines_corpus():
    assert synthetic_corpus(20, seed=1) == synthetic_corpus(20, seed=1) != synthetic_corpus(20, seed=2)


def test_six_entities_cover_every_language_in_every_split():
    actual = {(example.split, example.language) for example in synthetic_corpus(6)}
    assert actual == {(split, language) for split in SPLITS for language in LANGUAGES}


def test_held_out_names_are_unseen_pairs_of_seen_words(corpus):
    assert len({example.id for example in corpus}) == len(corpus)
    assert max(Counter(qid for qid, _ in {(example.qid, example.split) for example in corpus}).values()) == 1
    train, validation, test = (
        {example.entity for example in corpus if example.split == split} for split in SPLITS
    )
    assert not (train & validation or train & test or validation & test)
    assert set(" ".join(validation | test).split()) <= set(" ".join(train).split())


def test_noise_affects_given_fraction_of_training_only(corpus):
    noisy = Counter(example.split for example in corpus if example.scores["planted_noise"])
    assert noisy == {"train": round(0.25 * sum(example.split == "train" for example in corpus))}


def test_noise_score_marks_exactly_the_unfaithful_sentences(corpus):
    noise_types = set()
    for example in corpus:
        wrong_number = find_numbers(example.text) != find_numbers(join_fact_values(example))
        extra_clause = not example.text.startswith(example.names[example.language])
        assert wrong_number + extra_clause == example.scores["planted_noise"]
        assert find_numbers(example.translation) == find_numbers(example.text)
        noise_types.add((wrong_number, extra_clause))
    assert len(noise_types) == 3


def test_each_language_uses_its_script_and_round_trips_through_unify(corpus):
    for example in corpus:
        letters = "".join(word for word in split_words(example.text) if not word.isdigit())
        scripts = {SCRIPT_BY_CHARACTER.get(letter, "Latin") for letter in letters}
        assert scripts == {LANGUAGES[example.language].script}
        assert unicodedata.is_normalized("NFC", example.text)
        unified = unify(example.text, example.language, "devanagari")
        assert {SCRIPT_BY_CHARACTER[letter] for letter in unified if letter in SCRIPT_BY_CHARACTER} <= {
            "Devanagari"
        }
        assert restore(unified, example.language, "devanagari") == example.text


def test_telugu_name_romanizes_to_entity(corpus):
    assert all(romanize(example.names["te"]) == example.entity.lower() for example in corpus)
