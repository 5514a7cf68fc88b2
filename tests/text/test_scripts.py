import gzip
import json
import unicodedata
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xf2t.text.languages import LANGUAGES
from xf2t.text.scripts import QUOTE, SCRIPT_BY_CHARACTER, restore, romanize, unify

PIVOT_MODES = ["family", "devanagari"]
MODES = [*PIVOT_MODES, "none"]
# Spellings that need a multi-character rule, and sequences that could be confused with them.
EDGE_CASE_SPELLINGS = [
    *"ਕਗਡੜ਼੍ੰਂੱਾਿতৎ্রৰനൻ്ൌൗकडतऩ्ं। \n\u200c\u200d",
    QUOTE,
    "ਕ੍ਕ",
    "ത്\u200d",
    "ത്",
    "ത",
    "ന്\u200d",
    "ত্\u200d",
]


def normalize_nfc(text):
    return unicodedata.normalize("NFC", text)


def find_scripts(text):
    return {SCRIPT_BY_CHARACTER[letter] for letter in text if letter in SCRIPT_BY_CHARACTER}


@pytest.mark.parametrize("language", LANGUAGES)
@given(
    st.lists(
        st.sampled_from(EDGE_CASE_SPELLINGS) | st.sampled_from(list(SCRIPT_BY_CHARACTER)) | st.characters()
    ).map("".join)
)
def test_arbitrary_text_round_trips(language, text):
    for mode in MODES:
        assert restore(unify(text, language, mode), language, mode) == normalize_nfc(text)


@pytest.mark.slow
@pytest.mark.parametrize("language", ["as", "ml", "pa"])
def test_all_edge_case_triples_round_trip(language):
    for text in (
        a + b + c for a in EDGE_CASE_SPELLINGS for b in EDGE_CASE_SPELLINGS for c in EDGE_CASE_SPELLINGS
    ):
        assert restore(unify(text, language, "devanagari"), language, "devanagari") == normalize_nfc(text)


@pytest.mark.parametrize(
    ("language", "mode", "text", "expected"),
    [
        ("as", "family", "গুৱাহাটীৰ।", "गुवाहाटीर।"),
        ("bn", "family", "রবি উৎসব", "रबि उत्\u200dसब"),
        ("gu", "family", "ભારત ૧૯૪૭", "भारत १९४७"),
        ("or", "family", "ଭାରତୀୟ ବିଶ୍ୱ", "भारतीय बिश्व"),
        ("pa", "family", "ਪੰਜਾਬ ਮਾਂ ਪੱਕਾ ਕੁੜੀ", "पंजाब मां पक्का कुड़ी"),
        ("ml", "devanagari", "രാമൻ മൗനം", "रामन्\u200d मौनं"),
        ("ml", "family", "രാമൻ", "രാമൻ"),
        ("ta", "devanagari", "தமிழன்", "तमिऴऩ्"),
        ("ta", "family", "தமிழ்", "തമിഴ്"),
        ("kn", "family", "ಕನ್ನಡ", "കന്നഡ"),
        ("te", "none", "తెలుగు", "తెలుగు"),
        ("gu", "family", "રામ (राम)", "राम (␛र␛ा␛म)"),
    ],
)
def test_unify_converts_to_pivot_script(language, mode, text, expected):
    assert unify(text, language, mode) == expected


def test_irregular_spelling_leaves_only_its_sign_unconverted():
    assert unify("ਪੰਜਾਬ ਮਾੰ", "pa", "family") == "पंजाब माੰ"


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("ta", "खग भारत", "கக பாரத"),
        ("ta", "ഖൻ", "கந்"),
        ("bn", "विमळ", "বিমল"),
        ("gu", "तॆऴ", "તેળ"),
        ("hi", "तॆलुगु ৰ", "तेलुगु र"),
        ("pa", "कृषि", "ਕ੍ਰਿਸ਼ਿ"),
        ("en", "Mr राम", "Mr ram"),
        ("mr", f"राम{QUOTE}", "राम"),
    ],
)
def test_restore_replaces_missing_letter_with_nearest(language, text, expected):
    assert restore(text, language, "devanagari") == expected


@pytest.mark.parametrize("mode", PIVOT_MODES)
@pytest.mark.parametrize("language", LANGUAGES.values(), ids=LANGUAGES)
def test_restore_outputs_only_target_script(language, mode):
    restored = restore(" ".join(filter(str.isprintable, SCRIPT_BY_CHARACTER)), language.code, mode)
    assert find_scripts(restored) <= {language.script}
    assert restored.isprintable()
    assert restored == normalize_nfc(restored)
    for letter in "अआइईउऊऋएऐओऔ" + "".join(map(chr, range(ord("क"), ord("ह") + 1))):
        assert restore(letter, language.code, mode)


@pytest.mark.slow
def test_real_texts_round_trip_and_mostly_convert_to_pivot(real_data):
    lines = [
        line
        for path in real_data.rglob("*.jsonl.gz")
        for line in gzip.decompress(path.read_bytes()).splitlines()
    ]
    for path in real_data.rglob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            lines += [line for name in archive.namelist() for line in archive.read(name).splitlines()]
    texts = [(row.get("lang") or row["language"], row["sentence"]) for row in map(json.loads, lines)]
    texts = [(language, text) for language, text in texts if language != "ur"]
    assert {language for language, _ in texts} == set(LANGUAGES)
    for mode in MODES:
        for language, text in texts:
            assert restore(unify(text, language, mode), language, mode) == normalize_nfc(text)
    unconverted_count = sum(
        bool(find_scripts(set(unify(text, code, "devanagari"))) - {"Devanagari"}) for code, text in texts
    )
    assert unconverted_count < len(texts) / 500


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("कमला शर्मा", "kamala sharma"),
        ("ৰাম", "ram"),
        ("ਪੰਜਾਬ", "panjab"),
        ("ಕೃಷ್ಣ", "krishna"),
        ("രാമൻ", "raman"),
        ("கமல்", "kamal"),
        ("ભારત ૧૯૪૭", "bharat 1947"),
        ("Łódź", "lodz"),
    ],
)
def test_romanize(text, expected):
    assert romanize(text) == expected
