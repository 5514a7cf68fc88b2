import numpy as np
import pytest

from xf2t.data.entity_labels import get_entity_label, lacks_subject
from xf2t.data.records import Example, Fact
from xf2t.decoding.glossary import Glossary
from xf2t.generation.case_suffixes import CaseSuffixes
from xf2t.generation.entity_names import EntityNameCorrector
from xf2t.similarity.lexicon import get_phonetic_stem
from xf2t.similarity.matching import create_phonetic_similarity
from xf2t.text.syllables import attach_suffix
from xf2t.verification.support import WordStatistics

SPELLINGS = {
    "Joshi": ["जोशी", "जोशीने", "जोशीचा"],
    "Patil": ["पाटील", "पाटीलने", "पाटीलांनी", "पाटील्"],
    "poet": ["कवि", "कविता"],
}
GLOSSARY = Glossary({"mr": {term: dict.fromkeys(forms, 1.0) for term, forms in SPELLINGS.items()}})
WORD_STATISTICS = WordStatistics(
    {"mr": {"": {get_phonetic_stem("नवीन"): 0.3}}}, np.zeros(1 << 18, np.float32)
)
CORRECTOR = EntityNameCorrector(create_phonetic_similarity(), WORD_STATISTICS, GLOSSARY)
EXAMPLE = Example("1", "Navin Tendulkar", (Fact("father", "Ravindra"),), "mr", {"mr": "नविन तेंडुलकर (कवी)"})


def test_case_suffixes_are_learned_only_from_names():
    assert set(CaseSuffixes.from_glossary(GLOSSARY.entries["mr"]).suffixes) == {"ने", "चा", "ांनी", "'s", "’s"}


@pytest.mark.parametrize(
    ("name", "expected"), [("पाटील", "पाटीलांनी"), ("जोशी", "जोशींनी"), ("देसाई", "देसाईंनी")]
)
def test_vowel_sign_attaches_only_to_consonant(name, expected):
    assert attach_suffix(name, "ांनी") == expected


@pytest.mark.parametrize(
    ("language", "names", "label"),
    [
        ("hi", {"hi": "रवि (अभिनेता)"}, "रवि"),
        ("hi", {"hi": "(रवि)"}, "(रवि)"),
        ("hi", {"hi": "रवि (आर) राव"}, "रवि (आर) राव"),
        ("hi", {"ta": "ரவி"}, ""),
        ("en", {}, "Ravi"),
    ],
)
def test_label_drops_only_trailing_parenthetical(language, names, label):
    assert get_entity_label(Example("1", "Ravi (actor)", (), language, names)) == label


def test_entity_in_target_script_is_its_label():
    labels = [get_entity_label(Example("1", "रवि राव", (), language)) for language in ("mr", "gu")]
    assert labels == ["रवि राव", ""]


def test_english_subject_must_match_complete_words():
    assert not lacks_subject("Theresa May's party won.", "Theresa May")
    assert lacks_subject("Theresa Mays won.", "Theresa May")


@pytest.mark.parametrize(
    ("continuation", "expected"),
    [
        ("चा जन्म", "चा जन्म"),
        ("राय (१९५०)", " (१९५०)"),
        ("रायचा जन्म", "चा जन्म"),
        (" तेंडूलकरने लिहिले", "ने लिहिले"),
        ("१,००० हा", " हा"),
        (" रवींद्र यांचा", " रवींद्र यांचा"),
    ],
)
def test_only_case_suffix_of_name_continuation_is_kept(continuation, expected):
    assert (
        CORRECTOR.correct_mentions(f"नविन तेंडुलकर{continuation}", EXAMPLE, has_forced_prefix=True)
        == f"नविन तेंडुलकर{expected}"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("मग तेंडूलकरने लिहिले.", "मग तेंडुलकरने लिहिले."),
        ("नविन तेंडूलकर तेंडुलकरचा जन्म", "नविन तेंडुलकरचा जन्म"),
        ("(तेंडूलकर, तेंडूलकर)", "(तेंडुलकर, तेंडुलकर)"),
    ],
)
def test_later_mentions_are_respelled_with_their_suffixes(text, expected):
    assert CORRECTOR.correct_mentions(text, EXAMPLE, has_forced_prefix=False) == expected


@pytest.mark.parametrize("text", ["एक नवीन पुस्तक", "वडील रवींद्र होते", "तेंडुलकरांच्या घरी", "१९५० मध्ये"])
def test_common_words_other_names_and_unknown_suffixes_are_unchanged(text):
    assert CORRECTOR.correct_mentions(text, EXAMPLE, has_forced_prefix=False) == text


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("विनोबा भावे", "ते विठोबा मंदिरात गेले"),
        ("कमला देवी", "भाऊ कमल आला"),
        ("बाळकृष्ण इचलकरंजीकर", "ते इचलकरंजी येथे होते"),
        ("लाजपत राय", "हे राज्य होते"),
    ],
)
def test_single_word_that_only_resembles_name_is_unchanged(label, text):
    assert (
        CORRECTOR.correct_mentions(text, Example("1", "X", (), "mr", {"mr": label}), has_forced_prefix=False)
        == text
    )
