"""Repair of invalid syllables, and of visargas that stand for colons, in a generated sentence."""

from collections.abc import Sequence

import regex

from xf2t.text.colons import restore_colons
from xf2t.text.dates import LETTER, find_months
from xf2t.text.syllables import attach_suffix, is_well_formed, repair_syllables

_UNASSIGNED = regex.compile(r"\p{Unassigned}")
_LEADING_MARKS = regex.compile(r"\p{M}*")
_MARKS_BETWEEN_DIGITS = regex.compile(r"(?<=\d[.,]?)[\p{M}\p{Unassigned}]+(?=[.,]?\d)")
# A word includes the digit before it, which is the base of the sign in a Malayalam ordinal: 19-ാം.
_WORD = regex.compile(r"(?:\d-?)?[\p{L}\p{M}\p{Unassigned}\u200c\u200d]+")
_LETTERS = regex.compile(f"{LETTER}+")
_EXTRA_SPACES = regex.compile(r"(?<= ) +")


def repair_output(text: str, language: str, given_names: Sequence[str]) -> str:
    """Return `text` with its colons and syllables repaired. Each word of `given_names` stays as typed."""
    if text.isascii():
        return text
    with_colons = restore_colons(text)
    if with_colons == text and is_well_formed(text) and not _UNASSIGNED.search(text):
        return text
    protected = {part for name in given_names for part in (name, *name.split()) if _is_protectable(part)}
    spans = (
        [match.span() for match in regex.finditer(r"\L<names>", text, names=protected)] if protected else []
    )
    result, position = "", 0
    for start, end in [*spans, (len(text), len(text))]:
        segment = with_colons[position:start]
        mark_count = len(_LEADING_MARKS.match(segment)[0])
        result = attach_suffix(result, segment[:mark_count])
        result += _repair_segment(segment[mark_count:], language) + text[start:end]
        position = end
    return result.strip()


def _is_protectable(name: str) -> bool:
    return not name.isascii() and any(map(str.isalpha, name))


def _repair_segment(text: str, language: str) -> str:
    """Repair `text` without forming a number or a month, which the decoding constraints have not seen."""

    def repair_word(match: regex.Match[str]) -> str:
        word = repair_syllables(_UNASSIGNED.sub("", match[0]))
        if find_months(word, language) in ([], find_months(match[0], language)):
            return word
        return str(_LETTERS.sub("", word))

    return str(_EXTRA_SPACES.sub("", _WORD.sub(repair_word, _MARKS_BETWEEN_DIGITS.sub(" ", text))))
