"""Detection of the words of an English phrase that can be names, and their lookup keys."""

from functools import lru_cache
from string import ascii_lowercase

import regex

from xf2t.text.words import fold_text

_LETTER = r"(?:\p{Latin}\p{M}*)"
_WORD = rf"{_LETTER}{{1,12}}['’]{_LETTER}{{2,12}}|{_LETTER}{{2,24}}"
_INITIAL = rf"{_LETTER}(?=\.)|[A-Z](?= \p{{Lu}})"
NAME_PATTERN = regex.compile(
    rf"(?<![\p{{L}}\p{{M}}\p{{N}}])(?![IVX]{{2,}}\b)(?:{_WORD}|{_INITIAL})(?![\p{{L}}\p{{M}}\p{{N}}])"
)
"""A Latin-script word or initial. Roman numerals are excluded: the model generates an ordinal for them."""
ACRONYM_PATTERN = regex.compile(r"[B-DF-HJ-NP-TV-XZ]{2,}")

_LETTER_NAMES = (
    "e bee see dee ee ef jee ech aai je ke el em en o pee kyu aar es tee yu vee dablyu eks vaay zed"
)
_PRONUNCIATION_BY_LETTER = dict(zip(ascii_lowercase, _LETTER_NAMES.split(), strict=True))
_DELETE_APOSTROPHES = str.maketrans("", "", "'’")


def get_name_key(word: str) -> str:
    """Return `word` in lowercase, without accents or apostrophes.

    For an initial, return its pronunciation, which is how Indian scripts write it.
    """
    letters = fold_text(word).translate(_DELETE_APOSTROPHES)
    return _PRONUNCIATION_BY_LETTER.get(letters, letters)


@lru_cache(1 << 16)
def find_names(phrase: str) -> tuple[tuple[str, str], ...]:
    """Return (name key, original word) for each word of `phrase` that can be a name."""
    matches = ((get_name_key(word), word) for word in NAME_PATTERN.findall(phrase))
    return tuple((key, word) for key, word in matches if key.isascii() and key.isalpha())
