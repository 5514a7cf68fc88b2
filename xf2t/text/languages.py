"""The supported languages. To add one, add a row to `LANGUAGES`."""

from dataclasses import dataclass
from typing import Literal

from xf2t.errors import UserError, format_suggestion


@dataclass(frozen=True, slots=True)
class Language:
    """A language's identifiers, script and family."""

    code: str
    """The ISO 639-1 code."""
    name: str
    """The English name."""
    script: str
    """The Unicode name of the script."""
    family: Literal["Dravidian", "Germanic", "Indo-Aryan"]
    other_names: tuple[str, ...] = ()


LANGUAGES = {
    language.code: language
    for language in (
        Language("as", "Assamese", "Bengali", "Indo-Aryan"),
        Language("bn", "Bengali", "Bengali", "Indo-Aryan", ("Bangla",)),
        Language("en", "English", "Latin", "Germanic"),
        Language("gu", "Gujarati", "Gujarati", "Indo-Aryan"),
        Language("hi", "Hindi", "Devanagari", "Indo-Aryan"),
        Language("kn", "Kannada", "Kannada", "Dravidian"),
        Language("ml", "Malayalam", "Malayalam", "Dravidian"),
        Language("mr", "Marathi", "Devanagari", "Indo-Aryan"),
        Language("or", "Odia", "Oriya", "Indo-Aryan", ("Oriya",)),
        Language("pa", "Punjabi", "Gurmukhi", "Indo-Aryan", ("Panjabi",)),
        Language("ta", "Tamil", "Tamil", "Dravidian"),
        Language("te", "Telugu", "Telugu", "Dravidian"),
    )
}

_LANGUAGE_BY_NAME = {
    name.lower(): language
    for language in LANGUAGES.values()
    for name in (language.code, language.name, *language.other_names)
}


def find_language(code_or_name: str) -> Language:
    """Return the language with this ISO code or English name, ignoring case, or raise `UserError`."""
    key = code_or_name.strip().lower()
    if key not in _LANGUAGE_BY_NAME:
        raise UserError(f"Unknown language '{code_or_name}'. {format_suggestion(key, _LANGUAGE_BY_NAME)}")
    return _LANGUAGE_BY_NAME[key]
