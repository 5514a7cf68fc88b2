import random

import pytest

from xf2t.generation.orthography import repair_output
from xf2t.text.languages import LANGUAGES
from xf2t.text.scripts import SCRIPT_BY_CHARACTER
from xf2t.text.syllables import is_well_formed


@pytest.mark.parametrize(
    ("language", "text", "label", "expected"),
    [
        ("ta", "நளினி் (பிறப்புஃ 1970) ஃபிரான்ஸ்", "", "நளினி (பிறப்பு: 1970) ஃபிரான்ஸ்"),
        ("ta", "மீரா் ஒரு நடிகை", "மீரா", "மீரா ஒரு நடிகை"),
        ("mr", "(६ जून, १९७०ःमुंबई) स्वतः", "", "(६ जून, १९७०:मुंबई) स्वतः"),
        ("ta", "குமாா் ஒரு நடிகா்", "குமாா்", "குமாா் ஒரு நடிகா"),
        ("hi", "रामः (जन्मः 1970)", "रामः", "रामः (जन्म: 1970)"),
        ("ml", "19-ാം ി നൂറ്റാണ്ട്", "", "19-ാം നൂറ്റാണ്ട്"),
        ("hi", "19ि70 में", "", "19 70 में"),
        ("mr", "तो मेे आला", "", "तो आला"),
    ],
)
def test_repair_output(language, text, label, expected):
    assert repair_output(text, language, [label]) == expected


@pytest.mark.parametrize("language", sorted(set(LANGUAGES) - {"en"}))
def test_random_output_is_valid_and_keeps_its_label(language):
    generator = random.Random(language)
    alphabet = [
        character for character, script in SCRIPT_BY_CHARACTER.items() if script == LANGUAGES[language].script
    ]
    label = alphabet[0x15] + alphabet[0x3F]
    for _ in range(1000):
        text = label + "".join(generator.choices([*alphabet, label, *"  1-:\u200d\u0378"], k=12))
        repaired = repair_output(text, language, [label])
        assert repaired.startswith(label)
        assert is_well_formed(repaired), ascii(text)
        assert "\u0378" not in repaired
