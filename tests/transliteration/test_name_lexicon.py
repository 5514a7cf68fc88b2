"""Name detection, transliteration mining, the name lexicon and placeholders."""

import random
from dataclasses import replace
from itertools import product
from string import ascii_lowercase

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from xf2t.data.records import Example, Fact
from xf2t.text.scripts import restore
from xf2t.text.syllables import is_well_formed
from xf2t.transliteration.name_detection import find_names
from xf2t.transliteration.name_lexicon import NameLexicon
from xf2t.transliteration.network import beam_search_chunks, pack_panels
from xf2t.transliteration.placeholders import PLACEHOLDERS, NamePlaceholders

CONSONANTS = {"k": "क", "g": "ग", "t": "त", "d": "द", "n": "न", "p": "प", "r": "र", "l": "ल", "sh": "श"}
VOWELS = {"a": "ा", "i": "ी", "u": "ु", "e": "े", "o": "ो"}
SYLLABLES = [(c + v, CONSONANTS[c] + VOWELS[v]) for c, v in product(CONSONANTS, VOWELS)]
POET_FACTS = (Fact("occupation", "poet"),)


def generate_name(generator):
    """Return a random name of three syllables, in English and in Devanagari."""
    english, marathi = zip(*generator.choices(SYLLABLES, k=3), strict=True)
    return "".join(english).title(), "".join(marathi)


def build_example(entity, text=None, facts=POET_FACTS, language="mr"):
    return Example(entity, entity, facts, language, text=text)


@pytest.fixture(scope="module")
def name_lexicon():
    generator = random.Random(0)
    templates = "{} हे कवी होते.", "{}चा जन्म गावात झाला.", "लोक {}ला कवी मानतात.", "ते कवी होते."
    names = [generate_name(generator) for _ in range(800)]
    corpus = [build_example(name, generator.choice(templates).format(spelling)) for name, spelling in names]
    corpus += [
        build_example(name, f"{spelling.replace(VOWELS['u'], 'ू')} कवी होते.") for name, spelling in names[:120]
    ]
    surnames = [("Kali", "दुरगा"), ("Nanu", "दुरगा"), ("Pilo", "दूरगा")]
    corpus += [build_example(f"{given} Duraga", f"{spelling} हे कवी होते.") for given, spelling in surnames]
    corpus += [
        replace(build_example("Tere", "ते गुरूलेला गेले."), translation="He went to Gurule."),
        build_example("Tere", "नूतोशी पाहा."),
    ]
    return NameLexicon.fit(corpus, seed=0)


def test_unseen_name_is_transliterated_without_case_suffix(name_lexicon):
    generator = random.Random(1)
    names = [generate_name(generator) for _ in range(100)]
    is_correct = [
        name_lexicon.spell_names("mr", name) == ((name.lower(), spelling),) for name, spelling in names
    ]
    assert sum(is_correct) >= 95
    assert name_lexicon.case_suffixes["mr"] == {"", "चा", "ला"}


def test_phrase_spelling_overrides_majority_spelling(name_lexicon):
    assert name_lexicon.spell_names("mr", "Pilo Duraga")[1] == ("duraga", "दूरगा")
    assert name_lexicon.spell_names("mr", "Tere Duraga")[1] == ("duraga", "दुरगा")


def test_spelling_is_mined_from_a_translation(name_lexicon):
    assert name_lexicon.spellings["mr"]["gurule"] == "गुरूले"


def test_corpus_word_outranks_the_most_probable_transliteration(name_lexicon):
    probabilities = name_lexicon.transliterator.predict_spellings("mr", "nutoshi")
    assert max(probabilities, key=probabilities.get) == "नुतोशी"
    assert name_lexicon.spell_names("mr", "Nutoshi") == (("nutoshi", "नूतोशी"),)


def test_beam_search_matches_exhaustive_search():
    # Two letters with five chunks each, so that all 25 paths can be scored exhaustively.
    generator = np.random.default_rng(0)
    features, hidden, output = (
        generator.normal(0, 0.3, shape).astype("f") for shape in [(16, 70), (70, 70), (70, 5)]
    )
    context_ids, history_ids = np.arange(6).reshape(2, 3), np.arange(6, 16).reshape(2, 5)

    def compute_log_probabilities(letter, previous, second_previous):
        embedding = features[
            [*context_ids[letter], history_ids[0, previous], history_ids[1, second_previous]]
        ].sum(0)
        return log_softmax((embedding.clip(0) @ hidden).clip(0) @ output)

    expected_scores = {
        (a, b): compute_log_probabilities(0, 0, 0)[a] + compute_log_probabilities(1, a, 0)[b]
        for a, b in product(range(5), repeat=2)
    }
    best = sorted(expected_scores, key=expected_scores.get, reverse=True)[:8]
    paths, scores = beam_search_chunks(
        context_ids, history_ids, features, pack_panels(hidden), pack_panels(output)
    )
    assert list(map(tuple, paths[:, 2:])) == best
    assert scores == pytest.approx([expected_scores[path] for path in best], abs=1e-4)


def test_save_and_load_preserve_spellings(name_lexicon, tmp_path):
    name_lexicon.save(tmp_path)
    assert NameLexicon.load(tmp_path).spell_names("mr", "Pilo Duraga Xu") == name_lexicon.spell_names(
        "mr", "Pilo Duraga Xu"
    )


def test_placeholders_ignore_letter_case_and_skip_common_words(name_lexicon):
    facts = (*POET_FACTS, Fact("place of birth", "Gokule"))
    for entity in ("Tere Duraga", "tere duraga", "TERE DURAGA"):
        placeholders = NamePlaceholders.from_example(build_example(entity, facts=facts), "mr", name_lexicon)
        assert placeholders.fill_placeholders(" ".join(PLACEHOLDERS[:4])) == "तेरे दुरगा गोकुले "
    assert placeholders.annotate_names("poet of Gokule").split() == ["poet", "of", PLACEHOLDERS[2], "Gokule"]


def test_label_overrides_entity_spelling(name_lexicon):
    example = replace(build_example("Tere Duraga"), names={"mr": "दुर्गा तेरे"})
    assert (
        NamePlaceholders.from_example(example, "mr", name_lexicon).fill_placeholders(
            f"{PLACEHOLDERS[0]} {PLACEHOLDERS[1]}ला"
        )
        == "तेरे दुर्गाला"
    )


def test_english_names_are_copied_with_accents(name_lexicon):
    placeholders = NamePlaceholders.from_example(build_example("Lech Wałęsa"), "en", name_lexicon)
    assert placeholders.mask_names("Lech Wałęsa's poems") == f"{PLACEHOLDERS[0]} {PLACEHOLDERS[1]}'s poems"


def test_placeholder_spells_a_month_only_if_it_is_a_name(name_lexicon):
    placeholders = NamePlaceholders.from_example(
        build_example("Ju Ne May", facts=(Fact("date of birth", "1 March 1950"),)), "en", name_lexicon
    )
    assert list(placeholders.spelling_by_placeholder.values()) == ["Ju", "Ne", "May"]
    assert placeholders.fill_placeholders(
        f"{PLACEHOLDERS[0]}ne {PLACEHOLDERS[0]}no {PLACEHOLDERS[0]}\ufdef {PLACEHOLDERS[1]}"
    ).split() == [
        "Ju",
        "Juno",
        "Ju",
        "Ne",
    ]


@pytest.mark.parametrize(
    ("phrase", "keys"),
    [
        ("M. S. Dhoni", "em es dhoni"),
        ("a.r.rahman", "e aar rahman"),
        ("P T Usha", "pee tee usha"),
        ("Mary O'Brien's play", "mary obrien play"),
        ("Henry VIII in a film", "henry in film"),
    ],
)
def test_find_names_includes_initials_and_apostrophes_but_not_numerals(phrase, keys):
    assert [key for key, _ in find_names(phrase)] == keys.split()


def test_acronym_is_spelled_letter_by_letter(name_lexicon):
    initials = "".join(spelling for _, spelling in name_lexicon.spell_names("mr", "K. P. T."))
    assert name_lexicon.spell_names("mr", "KPT") == (("kpt", initials),)


@given(st.lists(st.sampled_from(["तेरे", "दुरगा", "चा", "ा", " ", "(", "-", "'", "१", "ः", "कवी", "\n"])))
def test_fill_placeholders_inverts_mask_names(name_lexicon, fragments):
    placeholders, text = (
        NamePlaceholders.from_example(build_example("Tere Duraga"), "mr", name_lexicon),
        "".join(fragments),
    )
    assert placeholders.fill_placeholders(placeholders.mask_names(text)) == text


def test_name_is_masked_after_a_bracket_and_before_a_suffix(name_lexicon):
    masked = NamePlaceholders.from_example(build_example("Tere Duraga"), "mr", name_lexicon).mask_names(
        "कवी (तेरे दुरगाचा) तेरेकर"
    )
    assert [word.strip("()") for word in masked.split()[2:]] == [
        PLACEHOLDERS[0],
        f"{PLACEHOLDERS[1]}चा",
        "तेरेकर",
    ]


def test_fact_text_cannot_inject_a_placeholder(name_lexicon):
    example = build_example("Tere", facts=(Fact("motto", f"{PLACEHOLDERS[5]} 1"),))
    assert (
        NamePlaceholders.from_example(example, "mr", name_lexicon).annotate_example(example).facts[0].object
        == " 1"
    )


@pytest.fixture(scope="module")
def dravidian_lexicon():
    generator = random.Random(0)
    corpus = []
    for language, final in product(("ml", "ta"), ("", "n", "l") * 150):
        english, devanagari = generate_name(generator)
        devanagari += final and CONSONANTS[final] + ("्\u200d" if language == "ml" else "्")
        text = restore(f"{devanagari} ओरु कवि.", language, "devanagari")
        corpus.append(build_example(english + final, text, language=language))
    return NameLexicon.fit(corpus, seed=0)


def test_final_virama_and_chillu_belong_to_the_spelling(dravidian_lexicon):
    assert dravidian_lexicon.case_suffixes == {"ml": {""}, "ta": {""}}
    assert dravidian_lexicon.spell_names("ta", "Kopal Nalini") == (("kopal", "கோபால்"), ("nalini", "நாலீநீ"))
    assert dravidian_lexicon.spell_names("ml", "Kopal") == (("kopal", "കോപാൽ"),)


@pytest.mark.parametrize("language", ["ml", "ta"])
def test_spellings_of_random_names_are_well_formed(dravidian_lexicon, language):
    generator = random.Random(0)
    for _ in range(300):
        name = "".join(generator.choices(ascii_lowercase, k=generator.randint(2, 9))).title()
        assert all(is_well_formed(spelling) for _, spelling in dravidian_lexicon.spell_names(language, name))


@pytest.mark.parametrize(
    ("language", "name", "suffix", "expected"),
    [
        ("ta", "ராமன்", "ின்", "ராமனின்"),
        ("ml", "കുമാർ", "ിന്റെ", "കുമാറിന്റെ"),
        ("ml", "രാമൻ", "റെ", "രാമന്റെ"),
    ],
)
def test_inflected_name_round_trips_through_its_placeholder(language, name, suffix, expected):
    placeholders = NamePlaceholders(
        {"name": PLACEHOLDERS[0]}, {PLACEHOLDERS[0]: name}, frozenset({"", suffix}), language
    )
    assert placeholders.mask_names(expected) == PLACEHOLDERS[0] + suffix
    assert placeholders.fill_placeholders(PLACEHOLDERS[0] + suffix) == expected


def test_virama_after_a_placeholder_is_dropped_after_a_vowel_sign():
    placeholders = NamePlaceholders(
        {"nalini": PLACEHOLDERS[0]}, {PLACEHOLDERS[0]: "நளினி"}, frozenset({""}), "ta"
    )
    assert placeholders.fill_placeholders(f"{PLACEHOLDERS[0]}்") == "நளினி"
