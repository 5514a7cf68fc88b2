"""Word tokenization and text normalization for Latin and Indic scripts."""

import regex
from anyascii import anyascii

# Python's \w would split at every vowel sign. Joiners belong to the spelling, as does the
# apostrophe in Assamese হ'ল; a number keeps its inner commas and points.
# A visarga after a digit stands for a colon: १९७४ःकोलकाता.
_ALPHANUMERIC_RUN = r"[\p{L}\p{N}](?:(?!(?<=\d)[ःঃਃઃଃஃಃఃഃ])[\p{L}\p{M}\p{N}\u200c\u200d])*"
_WORD_PATTERN = regex.compile(rf"{_ALPHANUMERIC_RUN}(?:(?:['’]|(?<=\d)[.,](?=\d)){_ALPHANUMERIC_RUN})*")
_ACCENTED_LATIN_PATTERN = regex.compile(r"\p{Latin}\p{Inherited}+|[\p{Latin}--\p{ASCII}]", regex.V1)


OPENING_BRACKETS, CLOSING_BRACKETS = "([{", ")]}"
_EMPTY_BRACKETS_PATTERN = regex.compile(r"\s*[(\[{][^\p{L}\p{N})\]}]*[)\]}]")
_LEADING_PUNCTUATION_PATTERN = regex.compile(r"(?<=\()\s*[;,:][\s;,:]*")


def split_words(text: str) -> list[str]:
    """Return the words and numbers of `text`, unnormalized, without the surrounding punctuation."""
    return _WORD_PATTERN.findall(text)


def find_word_spans(text: str) -> list[tuple[int, int]]:
    """Return the (start, end) offsets in `text` of each word of `split_words(text)`."""
    return [word.span() for word in _WORD_PATTERN.finditer(text)]


def to_ascii_latin(text: str) -> str:
    """Return `text` with Latin letters in ASCII (é → e, ł → l, ß → ss), and all else unchanged."""
    if text.isascii():
        return text
    return _ACCENTED_LATIN_PATTERN.sub(lambda letter: anyascii(letter[0]), text)


def fold_text(text: str) -> str:
    """Return `text` in lowercase, with ASCII Latin letters and single spaces.

    A name then matches even if it has a letter that was unseen in training.
    """
    return to_ascii_latin(" ".join(text.split())).lower()


def remove_empty_brackets(text: str) -> str:
    """Return `text` without empty brackets, which remain where a pronunciation template was stripped.

    `Name () was` becomes `Name was`, and `Name (; 1942)` becomes `Name (1942)`.
    """
    return _LEADING_PUNCTUATION_PATTERN.sub("", _EMPTY_BRACKETS_PATTERN.sub("", text))
