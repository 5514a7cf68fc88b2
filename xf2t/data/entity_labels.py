"""The label of an example's entity in the target language."""

from dataclasses import replace

import regex

from xf2t.data.records import Example
from xf2t.text.languages import LANGUAGES
from xf2t.text.scripts import romanize

_DISAMBIGUATION = regex.compile(r"(?<=\S) ?\([^()]*\)$")
_PHONETIC_SCRIPTS = {language.script for language in LANGUAGES.values()} - {"Latin"} | {"Cyrillic", "Greek"}
"""Scripts that spell a name's full pronunciation, unlike Han and Arabic."""
_LETTERS = "".join(rf"\p{{{script}}}" for script in sorted(_PHONETIC_SCRIPTS))
_ROMANIZABLE_WORD = regex.compile(rf"[{_LETTERS}][{_LETTERS}\p{{M}}\p{{Cf}}]*")
_PRONOUN = regex.compile(r"\b(s?he|his|her|him|they|their|its?)\b", regex.IGNORECASE)


def get_entity_label(example: Example) -> str:
    """Return the entity's label in `example.language`, or "" if it has none.

    A trailing disambiguation such as "(actor)" is removed.
    """
    language = LANGUAGES.get(example.language or "")
    is_native = language and (
        language.code == "en" or regex.match(rf"\p{{{language.script}}}", example.entity)
    )
    default = example.entity if is_native else ""
    return _DISAMBIGUATION.sub("", example.names.get(example.language or "", default))


def romanize_entity(example: Example) -> Example:
    """Return `example` with a romanized `entity`, which the transliterator requires.

    If the original spelling was the entity's label, it is preserved in `names`.
    """
    entity = _ROMANIZABLE_WORD.sub(lambda word: romanize(word[0]).capitalize(), example.entity)
    if entity == example.entity:
        return example
    names = {str(example.language): label} if (label := get_entity_label(example)) else {}
    return replace(example, entity=entity, names=names)


def is_plain_english(example: Example) -> bool:
    """Return whether `example` is English and its label is `entity`, which the model can copy."""
    return example.language == "en" and example.names.get("en", example.entity) == example.entity


def lacks_subject(english_text: str, label: str) -> bool:
    """Return whether `english_text` contains neither `label` nor a third-person pronoun."""
    return not (
        regex.search(rf"(?<!\w){regex.escape(label)}(?!\w)", english_text) or _PRONOUN.search(english_text)
    )
