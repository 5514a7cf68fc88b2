"""Joining a case suffix to a name that ends in a vowelless consonant."""

import unicodedata

from xf2t.text.syllables import attach_suffix

_VIRAMAS = ("्", "্", "્", "୍", "்", "్", "್", "്")
_CHILLU_CONSONANTS = {"ൺ": "ണ", "ൻ": "ന", "ർ": "റ", "ൽ": "ല", "ൾ": "ള"}


def get_oblique_stem(name: str) -> str:
    """Return the form of `name` that takes a vowel sign: without a last virama, and with no last chillu."""
    if name.endswith(_VIRAMAS):
        return name[:-1]
    return name[:-1] + _CHILLU_CONSONANTS.get(name[-1:], name[-1:])


def inflect_name(name: str, suffix: str) -> str:
    """Return `name` with `suffix`: ராமன் with ின் is ராமனின், and രാമൻ with ്റെ or റെ is രാമന്റെ."""
    if name.endswith("ൻ") and suffix.removeprefix("്").startswith("റ"):
        return name[:-1] + "ന്" + suffix.removeprefix("്")
    if suffix and "VOWEL SIGN" in unicodedata.name(suffix[0], ""):
        name = get_oblique_stem(name)
    return attach_suffix(name, suffix)
