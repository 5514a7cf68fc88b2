"""Repair of systematic damage in reference texts."""

import re
import unicodedata
from collections.abc import Sequence

from xf2t.text.colons import restore_colons
from xf2t.text.languages import LANGUAGES
from xf2t.text.overwritten import DANDA_LANGUAGES, restore_overwritten
from xf2t.text.scripts import SCRIPT_BY_CHARACTER
from xf2t.text.syllables import compile_invalid_pattern, repair_syllables

# In many Tamil fonts ர with a pulli or an i sign looks like the sign ா, and is typed as it.
_TAMIL_RA = re.compile("[ாொோ](?=[்ிீ])")
_TAMIL_RA_SPELLINGS = {"ா": "ர", "ொ": "ெர", "ோ": "ேர"}
_FALSE_DANDA = re.compile(r"[|৷](?<=[\u0900-\u0b7f) ].)(?=\s|$)")


def repair_references(texts: Sequence[str], language: str) -> list[str]:
    """Return `texts`, all in `language`, with lost letters, colons, dandas and invalid syllables repaired."""
    script = LANGUAGES[language].script
    if script not in SCRIPT_BY_CHARACTER.values():
        return list(texts)
    invalid = compile_invalid_pattern(script)
    return [_repair_reference(text, language, invalid) for text in restore_overwritten(texts, language)]


def _repair_reference(text: str, language: str, invalid: re.Pattern[str]) -> str:
    if language in DANDA_LANGUAGES:
        text = _FALSE_DANDA.sub("।", text)
    text = restore_colons(text)
    if not invalid.search(text):
        return text
    text = unicodedata.normalize("NFC", text)
    return repair_syllables(_TAMIL_RA.sub(lambda match: _TAMIL_RA_SPELLINGS[match[0]], text))
