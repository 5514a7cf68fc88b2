import pytest

from xf2t.corpus.repair import repair_splits
from xf2t.data.records import Example, Sentence
from xf2t.text.references import repair_references


@pytest.mark.parametrize(
    ("language", "damaged", "expected"),
    [
        ("hi", "(जन्मः 1970, देहांतः 2001)", "(जन्म: 1970, देहांत: 2001)"),
        ("mr", "१९८३ःमुंबई", "१९८३:मुंबई"),
        ("bn", "জন্মঃ২৬ মে", "জন্ম:২৬ মে"),
        ("ml", "ജനനംഃമേയ്", "ജനനം:മേയ്"),
        ("pa", "ਜਨਮਃ 1950", "ਜਨਮ: 1950"),
        ("ta", "பிறப்புஃ 1950, இறப்புஃபிப்ரவரி", "பிறப்பு: 1950, இறப்பு:பிப்ரவரி"),
        ("ta", "இவா் தோ்தலில் புாிந்தாா்", "இவர் தேர்தலில் புரிந்தார்"),
        ("or", "ସେ ଥିଲେ |", "ସେ ଥିଲେ ।"),
        ("hi", "न्यूयाॅर्क केे बडे़", "न्यूयॉर्क के बड़े"),
        ("hi", "16 जू. 1925 को सी.ित जैसी.", "16 जून 1925 को सीमित जैसी।"),
        ("hi", "सी.वी. रमन और सी.ा", "सी.वी. रमन और सीमा"),
        ("ta", "ஜூ.் 8, ஜூ.ை 23", "ஜூன் 8, ஜூலை 23"),
        ("ml", "ജൂ. 8, ജൂ.ൈ 23", "ജൂൺ 8, ജൂലൈ 23"),
        ("pa", "ਉਹ ਸੀ.ੀਅਰ ਸੀ. ਜੋ ਲੇਖਕ ਸੀ.", "ਉਹ ਸੀਨੀਅਰ ਸੀ, ਜੋ ਲੇਖਕ ਸੀ।"),
    ],
)
def test_repair_references_restores_damaged_text(language, damaged, expected):
    assert repair_references([damaged], language) == [expected]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("hi", "अतः दुःख मुख्यतः पुनः क्रमशः छः निःशुल्क"),
        ("hi", "वह एम.एस.सी. है और प्रवासी."),
        ("mr", "स्वतःला अ\u200dॅक्शन अॅक्शन"),
        ("bn", "মোঃ অতঃপর মূলতঃ অ্যান্ড্রু"),
        ("ta", "ஃபிரான்ஸ் ஆஃப் எஃகு அஃது"),
        ("ml", "മനഃശാസ്ത്രം ആണു് 19-ാം"),
        ("en", "Born: 1950 | Pune"),
    ],
)
def test_repair_references_keeps_valid_text(language, text):
    assert repair_references([text], language) == [text]


def test_repair_splits_repairs_sentences_and_skips_test_split():
    example = Example("1", "A", (), "hi", text="जन्मः 1970", sentences=(Sentence("जन्मः 1970", ()),))
    splits = repair_splits({"train": [example], "validation": [example], "test": [example]})
    assert splits["train"] == splits["validation"]
    assert splits["train"][0].text == splits["train"][0].sentences[0].text == "जन्म: 1970"
    assert splits["test"] == [example]
