import pytest

from xf2t.text.words import split_words, to_ascii_latin


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("वह किताब पढ़ती है।", ["वह", "किताब", "पढ़ती", "है"]),
        ("অসমৰ হ'ল ।", ["অসমৰ", "হ'ল"]),
        ("ಟೆಸ್ಟ್\u200cನಲ್ಲಿ, അവന്\u200d.", ["ಟೆಸ್ಟ್\u200cನಲ್ಲಿ", "അവന്\u200d"]),
        ("'Rs 1,00,000' (3.5%), 1939-45.", ["Rs", "1,00,000", "3.5", "1939", "45"]),
        (" ॥ _ \u200d", []),
    ],
)
def test_split_words(text, expected):
    assert split_words(text) == expected


def test_to_ascii_latin_changes_only_latin_letters():
    assert to_ascii_latin("Łódź Straße Jose\u0301 – km² ज़रा Ωμέγα") == "Lodz Strasse Jose – km² ज़रा Ωμέγα"


def test_visarga_after_digit_separates_words():
    assert split_words("१९७४ःकोलकाता दुःख") == ["१९७४", "कोलकाता", "दुःख"]
