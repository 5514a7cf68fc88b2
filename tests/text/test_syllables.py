import random
import unicodedata
from itertools import pairwise

import pytest

from xf2t.text.scripts import SCRIPT_BY_CHARACTER
from xf2t.text.syllables import attach_suffix, is_well_formed, repair_syllables

SCRIPTS = sorted(set(SCRIPT_BY_CHARACTER.values()))


@pytest.mark.parametrize(
    "text",
    [
        *["ആണു്", "19-ാം", "19ാമത്", "കാൻ്റർബറി", "ഗെയ്ംസ്", "ര്\u200d", "അഅ്സം"],
        *["অ্যান্ড্রু", "এ্যাপেলো", "র\u200d্যাব", "ফ্রান্ৎস", "কঁৎ", "বড়ো"],
        *["ਪੱਕਾ", "ਪੰਜਾਬ", "ਮਾਂ", "ਸ਼ੇਰ", "ਕਨ੍ਹੱਈਆ", "अॅक्शन", "अ\u200dॅक्शन", "फ़िल्मों", "क्\u200cष", "दुःख", "ऑफ"],
        *["ಆ್ಯಡಂ", "ಕೋಟಿ", "విల్హెల్ం", "ஃபிரான்ஸ்", "கௌரவ", "ଓଡ଼ିଆ", "ઑફ"],
    ],
)
def test_established_spellings_are_valid(text):
    assert is_well_formed(text)
    assert repair_syllables(text) == unicodedata.normalize("NFC", text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("நளினி் மீரா்", "நளினி மீரா"),
        ("केे ि", "के "),
        ("अाणि न्यूयाॅर्क संाख्य", "आणि न्यूयॉर्क सांख्य"),
        ("ਵਿੱੱਚ ਕਿੳੁਂ", "ਵਿੱਚ ਕਿਉਂ"),
        ("ഒാപ്പറ ദൈവത്തിൻെറ", "ഓപ്പറ ദൈവത്തിന്റെ"),
        ("க\u0b96ி", "கி"),
        ("कা", "क"),
    ],
)
def test_invalid_sequences_are_repaired(text, expected):
    assert not is_well_formed(text)
    assert repair_syllables(text) == expected


@pytest.mark.parametrize("script", SCRIPTS)
def test_repair_of_random_text_is_valid_and_idempotent(script):
    generator = random.Random(script)
    alphabet = [
        character for character, character_script in SCRIPT_BY_CHARACTER.items() if character_script == script
    ]
    alphabet += [*" 1-a\u200c\u200dकि்"] * 2
    for _ in range(2000):
        repaired = repair_syllables("".join(generator.choices(alphabet, k=8)))
        assert is_well_formed(repaired)
        assert repair_syllables(repaired) == repaired
        names = [unicodedata.name(character) for character in f" {repaired}"]
        for previous, current in pairwise(names):
            if "VOWEL SIGN" in current and "MALAYALAM VOWEL SIGN AA" not in current:
                assert "VOWEL SIGN" not in previous and "VIRAMA" not in previous and previous != "SPACE"


def test_attach_suffix_drops_a_virama_after_a_vowel():
    assert attach_suffix("நளினி", "்") == "நளினி"
    assert attach_suffix("ராமன", "்") == "ராமன்"
