"""Rewrites that restore the facts' spelling in decoded text: diacritics, and ordinals given in words."""

from decimal import Decimal

import regex

from xf2t.data.records import Example, get_fact_phrases
from xf2t.metrics.faithfulness import get_fact_numbers
from xf2t.models.example_encoder import iter_tagged_fields
from xf2t.text.numbers import find_numbers, get_ordinals
from xf2t.text.words import to_ascii_latin

_LATIN_NAME = regex.compile(r"\b[\p{Latin}&&\p{Lu}]\p{Latin}+", regex.V1)
_UNINFLECTED_LANGUAGES = ("as", "bn", "en", "or")
"""The languages in which one form of an ordinal agrees with every noun."""
_ENGLISH_ORDINAL = regex.compile(rf"(?<!ty[- ])\b(?:{'|'.join(get_ordinals('en'))})\b")
_NUMBER_WITH_SUFFIX = regex.compile(r"\d+(?:[.,]\d+)*[\p{L}\p{M}]*")


def restore_diacritics(text: str, example: Example) -> str:
    """Return `text` with each capitalized word spelled as in `example`, if they differ only in diacritics.

    The model's input has no diacritics.
    """
    if not _LATIN_NAME.search(text):
        return text
    fields = (field for fact in example.facts for _, field in iter_tagged_fields(fact))
    names = set(_LATIN_NAME.findall(" ".join([example.entity, *fields])))
    spellings = {to_ascii_latin(name): name for name in sorted(names)}
    return _LATIN_NAME.sub(
        lambda match: match[0] if match[0] in names else spellings.get(to_ascii_latin(match[0]), match[0]),
        text,
    )


def translate_ordinals(english_text: str, language: str) -> dict[Decimal, str]:
    """Map the value of each ordinal word in `english_text` to its word in `language`.

    The result is empty for a language that inflects ordinals.
    """
    if language not in _UNINFLECTED_LANGUAGES:
        return {}
    indices = map(get_ordinals("en").index, _ENGLISH_ORDINAL.findall(english_text.lower()))
    return {Decimal(index + 1): get_ordinals(language)[index] for index in indices}


def get_fact_ordinals(example: Example) -> dict[Decimal, str]:
    """Return `translate_ordinals` of the facts of `example`, without the values that occur in digits too."""
    word_by_value = translate_ordinals("\n".join(get_fact_phrases(example)), example.language or "")
    return {value: word for value, word in word_by_value.items() if value not in get_fact_numbers(example)}


def spell_out_ordinals(text: str, example: Example) -> str:
    """Return `text` with digits replaced by words for each ordinal that `example` gives only in words.

    Training texts use digits for an ordinal such as "Thirteenth Assembly", so the logits processor allows
    those digits. Otherwise the model would substitute another number from the facts.
    """

    def spell_out_match(match: regex.Match[str]) -> str:
        if word_by_value.keys().isdisjoint(values := find_numbers(match[0])):
            return match[0]
        return " ".join(word_by_value.get(value, f"{value:f}") for value in values)

    word_by_value = get_fact_ordinals(example)
    return _NUMBER_WITH_SUFFIX.sub(spell_out_match, text) if word_by_value else text
