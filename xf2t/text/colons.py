"""Restoration of colons that were typed as, or normalized to, a visarga or a Tamil aytham."""

import re
from functools import lru_cache

from xf2t.text.scripts import SCRIPT_BY_CHARACTER, to_devanagari

_VISARGA_PATTERN = re.compile("[ःঃਃઃଃஃఃಃഃ]")
_STEM_PATTERN = re.compile(r"[\u0900-\u0963\u0970-\u0d7f]*$")
_MAX_STEM_LENGTH = 24

# Stems that take a true visarga, in Devanagari, for every script. A leading ^ anchors the start of the word.
_WORD_FINAL_STEMS = re.compile(
    "(?:^पु[नण]|^प्रा[तय]|^नम|^छ|^अत|^स्[वब]त|^[अआ](?:न्|ं)त|^शनै|^इतस्तत|^अध|^नि|^दु"
    "|(?:म[ुू]ख्?[यॺ]?|म[ुू][लळ]|स(?:म्|ं)?भ[वब]|सामान्य|साधार[णन]|विशेष|बिशेष|विषेश|प्रधान|प्रमुख|प्रथम|वस्तु|बस्तु"
    "|[अआ](?:न्|ं)त|अंतिम|पूर्ण|अनुमान|ंश|[वब][शस]|जन्म|स्[वब]भा[वब]|फ[लळ]|प्रत्यक्ष|परिणाम|निसर्ग|कार्[यॺ]|दृश्[यॺ]"
    "|प्राय|स्पष्ट|सिद्धा(?:न्|ं)त|तत्त?्व|आपात|मुख्य|व्यवहार|परंपरा|विधि)त"
    "|(?:क्रम|शब्द|अक्षर|बहु|भाग|प्राय़?|खण्ड|खंड|शत|कोटि)श)$"
)
_PREFIX_STEMS = re.compile(
    "(?:(?:^|सुख|पर|अति)दु|(?:^|शेष)नि|^प[ुौ][नण]|(?:^|व्यक्ति|समूह|विकास)मन|"
    "[अआ](?:न्|ं)त|प्रात|स्[वब]ता?|[बव]हि|^अत|^इत|ज्योति|^अध|^[वब]य़?ो?|^सद्य|छन्द|^ओत|^नम"
    "|^तप|^तेज|^यश|^शिर|^चक्षु|^चतु|^रज|^पय|^उष|^प्राय़?श)$"
)
# Bengali, Assamese and Odia end an abbreviation with a visarga: মোঃ, ডাঃ, খ্রিঃ.
_ABBREVIATIONS = re.compile(
    "(?:^|ः)(?:मो|मु|मोसा|मोछा|डा?|ड़|ख्र[िी]|खृ|पू|मि|कि|ले|अ[बव]|सा?|छा|रह?|रा|आ|हि|लि|सह|प्रा|बि|इं)$"
)
_TAMIL_LABELS = ("பிறப்பு", "இறப்பு", "மறைவு", "பெயர்", "ஆங்கிலம்")


def restore_colons(text: str) -> str:
    """Return `text` with ":" for each visarga or aytham that stands for a colon. दुःख and ஃபிரான்ஸ் are kept."""
    return _VISARGA_PATTERN.sub(_replace_visarga, text)


def _replace_visarga(match: re.Match[str]) -> str:
    """Return ":" if the visarga at `match` stands for a colon, and otherwise the visarga."""
    text, index = match.string, match.start()
    stem = _STEM_PATTERN.search(text[max(index - _MAX_STEM_LENGTH, 0) : index])
    next_character = text[index + 1 : index + 2]
    is_word_final = not (next_character in SCRIPT_BY_CHARACTER and next_character.isalpha())
    return ":" if _is_colon(stem[0] if stem else "", match[0], is_word_final) else match[0]


@lru_cache(maxsize=4096)
def _is_colon(stem: str, visarga: str, is_word_final: bool) -> bool:
    """Return whether `visarga` is a mistyped colon, given the `stem` that precedes it."""
    if visarga == "ஃ":
        return is_word_final or stem.endswith(_TAMIL_LABELS)
    if visarga == "ਃ":  # Punjabi has no visarga in its words.
        return True
    stem = "".join(to_devanagari(letter) if letter in SCRIPT_BY_CHARACTER else letter for letter in stem)
    if visarga in "ঃଃ" and _ABBREVIATIONS.search(stem):
        return False
    return not (_WORD_FINAL_STEMS.search(stem) or (not is_word_final and _PREFIX_STEMS.search(stem)))
