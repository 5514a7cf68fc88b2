"""Detection and repair of character sequences that an Indic script forbids.

The rules follow the orthographic syllable of the Unicode Standard, chapter 12: a consonant takes a nukta,
then a virama or one vowel sign, then a nasal sign or a visarga. An independent vowel takes no vowel sign.
"""

import re
import unicodedata
from functools import cache

from xf2t.text.scripts import SCRIPT_BY_CHARACTER

_JOINERS = "\u200c\u200d"

# Patterns that match, just after a sign, where the general rules would reject an established spelling.
_EXCEPTIONS = {
    "Devanagari": ["(?<=अॅ)", "(?<=अ\u200dॅ)"],  # Marathi अॅक्शन
    "Bengali": ["(?<=[অএ]্)য", "(?<=[অএ][\u200c\u200d]্)য"],  # অ্যান্ড্রু
    "Gurmukhi": ["(?<=[ੲੳ]ੰ)"],
    "Kannada": ["(?<=[ಅಆಎ]್)ಯ", "(?<=್ಂ)"],  # ಆ್ಯಡಂ
    "Telugu": ["(?<=్ం)"],  # విల్హెల్ం
    "Malayalam": [
        "(?<=[ുഅ]്)",  # The samvruthokaram, and the Arabic ayn.
        "(?<=ൻ്)റ",
        "(?<=[്ൺ-ൿ]ം)",  # ഗെയ്ംസ്
        r"(?<=\dാ)[ംമ]",  # The ordinals 19ാം and 19-ാം.
        r"(?<=\d-ാ)[ംമ]",
    ],
}

# Sequences that render like one character: Unicode's "do not use" tables, and two-part signs out of order.
_LOOKALIKES = {
    "Devanagari": "अा=आ अो=ओ अौ=औ अॉ=ऑ आे=ओ आै=औ आॅ=ऑ अे=ए एे=ऐ एॅ=ऍ अु=उ ाॅ=ॉ ॅा=ॉ ाे=ो ाै=ौ ेा=ो ॅं=ँ",
    "Bengali": "অা=আ াে=ো ৎে=তে ৎি=তি ৎা=তা",
    "Gurmukhi": "ਅਾ=ਆ ਅੈ=ਐ ਅੌ=ਔ ਅੋ=ਓ ਅੇ=ਏ ਅਿ=ਇ ੲਿ=ਇ ੲੀ=ਈ ੲੇ=ਏ ੲੈ=ਐ ੳੁ=ਉ ੳੂ=ਊ ੳੋ=ਓ",
    "Gujarati": "અા=આ અે=એ અૈ=ઐ અો=ઓ અૌ=ઔ અૅ=ઍ અૉ=ઑ આે=ઓ ાૅ=ૉ ાે=ો ેા=ો",
    "Oriya": "ଅା=ଆ ାେ=ୋ ଓ୍ବ=ୱ ଓ୍ୱ=ୱ",
    "Tamil": "ாெ=ொ ாே=ோ அா=ஆ",
    "Telugu": "ెై=ై",
    "Kannada": "ಅಾ=ಆ",
    "Malayalam": "ഒാ=ഓ ഒൗ=ഔ ഇൗ=ഈ ഉൗ=ഊ എെ=ഐ െെ=ൈ ാെ=ൊ ാേ=ോ ൻെറ=ന്റെ ൻി=നി ർി=രി ൽി=ലി ൾി=ളി ൺി=ണി",
}


def is_well_formed(text: str) -> bool:
    """Return whether the NFC form of `text` contains no sequence that its script forbids."""
    text = unicodedata.normalize("NFC", text)
    return not any(compile_invalid_pattern(script).search(text) for script in _find_scripts(text))


def repair_syllables(text: str) -> str:
    """Return `text` in NFC, with each forbidden sequence respelled or its offending sign removed."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", text)
    for script in _find_scripts(text):
        if compile_invalid_pattern(script).search(text):
            # A removal can expose a sign of a script that was already checked.
            return repair_syllables(_repair_script(text, script))
    return text


def attach_suffix(stem: str, suffix: str) -> str:
    """Return `stem` followed by `suffix`, without the leading signs of `suffix` that are invalid there."""
    for index, sign in enumerate(suffix):
        if unicodedata.category(sign) not in ("Mn", "Mc", "Cn"):
            return stem + suffix[index:]
        script = SCRIPT_BY_CHARACTER.get(sign)
        if not (script and compile_invalid_pattern(script).match(stem + suffix[index:], len(stem))):
            stem += sign
    return stem


def _find_scripts(text: str) -> list[str]:
    return sorted({SCRIPT_BY_CHARACTER[character] for character in SCRIPT_BY_CHARACTER.keys() & set(text)})


def _repair_script(text: str, script: str) -> str:
    """Return `text` with each sequence that `script` forbids respelled, reordered or removed."""
    pattern = compile_invalid_pattern(script)
    lookalikes = [pair.split("=") for pair in _LOOKALIKES[script].split()]
    classes = _classify_characters(script)
    while match := pattern.search(text):
        index = match.start()
        before, sign = text[:index], text[index]
        start, end, replacement = index, index + 1, ""
        for sequence, character in lookalikes:
            if sign in sequence[:2] and text.startswith(
                sequence, offset := max(index - sequence.find(sign), 0)
            ):
                start, end, replacement = offset, offset + len(sequence), character
                break
            if index and text.startswith(sequence, index - 1):
                start, end, replacement = index - 1, index - 1 + len(sequence), character
                break
        else:
            is_transposed = index >= 2 and (
                (sign in classes["nukta"] and before[-1] in classes["vowel_sign"])
                or (sign in classes["vowel_sign"] and before[-1] in classes["nasal"])
            )
            if is_transposed and before[-2] in classes["consonant"]:
                start, replacement = index - 1, sign + before[-1]
        text = unicodedata.normalize("NFC", text[:start] + replacement + text[end:])
    return text


@cache
def _classify_characters(script: str) -> dict[str, str]:
    """Return the code points of the block of `script` by their role in a syllable."""
    roles = ("consonant", "vowel", "nukta", "virama", "vowel_sign", "nasal", "visarga", "addak")
    classes = dict.fromkeys((*roles, "other_sign", "other", "unassigned"), "")
    for character, character_script in SCRIPT_BY_CHARACTER.items():
        if character_script == script:
            classes[_get_role(character)] += character
    return classes


def _get_role(character: str) -> str:
    """Return the role of `character` in a syllable, as a key of the result of `_classify_characters`."""
    name, category = unicodedata.name(character, ""), unicodedata.category(character)
    if not name:
        return "unassigned"
    if category[0] == "M":
        keywords = {
            "nukta": ("NUKTA",),
            "virama": ("VIRAMA",),
            "vowel_sign": ("VOWEL SIGN", "LENGTH MARK"),
            "nasal": ("ANUSVARA", "BINDU", "BINDI", "TIPPI"),
            "visarga": ("VISARGA",),
            "addak": ("ADDAK",),
        }
        return next((role for role, words in keywords.items() if any(map(name.count, words))), "other_sign")
    if " LETTER " not in name or any(map(name.count, ("CHILLU", "KHANDA", "DOT REPH"))):
        return "other"
    offset = ord(character) % 0x80
    is_vowel = offset <= 0x14 or offset in (0x60, 0x61) or "\u0972" <= character <= "\u0977"
    return "vowel" if is_vowel else "consonant"


@cache
def compile_invalid_pattern(script: str) -> re.Pattern[str]:
    """Return a pattern for each unassigned code point of `script`, and each sign without a valid base."""
    classes = _classify_characters(script)

    def join_classes(roles: str) -> str:
        return "".join(classes[role] for role in roles.split())

    base = join_classes("consonant nukta")
    bases_by_signs = {
        join_classes("vowel_sign virama"): base,
        join_classes("nasal addak"): base + join_classes("vowel vowel_sign"),
        join_classes("nukta"): join_classes("consonant vowel"),
        join_classes("visarga"): base + join_classes("vowel vowel_sign nasal"),
        join_classes("other_sign"): base + join_classes("vowel vowel_sign virama nasal visarga"),
    }
    valid = [f"(?<=[{bases}][{signs}])" for signs, bases in bases_by_signs.items() if signs]
    valid.append(f"(?<=[{base}][{_JOINERS}][{join_classes('vowel_sign virama')}])")
    valid += _EXCEPTIONS.get(script, ())
    candidates = "".join(bases_by_signs) + join_classes("unassigned")
    return re.compile(f"[{candidates}](?!{'|'.join(valid)})")
