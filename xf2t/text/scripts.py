"""Lossless conversion of Indic scripts to a shared pivot script and back, and romanization."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Literal

from anyascii import anyascii

from xf2t.text.languages import LANGUAGES

_SCRIPTS = (
    "Devanagari", "Bengali", "Gurmukhi", "Gujarati", "Oriya", "Tamil", "Telugu", "Kannada", "Malayalam"
)  # fmt: skip
_FIRST_CODE_POINT, _BLOCK_SIZE = 0x900, 0x80
DANDAS = "।॥"
SCRIPT_BY_CHARACTER = {
    letter: _SCRIPTS[index // _BLOCK_SIZE]
    for index in range(len(_SCRIPTS) * _BLOCK_SIZE)
    if (letter := chr(_FIRST_CODE_POINT + index)) not in DANDAS
}
"""Every code point of the nine Unicode blocks except the dandas, which all the scripts use."""

# The Unicode blocks have the same layout only at these offsets.
_PARALLEL_OFFSETS = {*range(0x01, 0x04), *range(0x05, 0x3A), *range(0x3C, 0x4E), 0x50, *range(0x60, 0x70)}

# Letters that exist only to transcribe other scripts.
_TRANSCRIPTION_ONLY_LETTERS = set("ऎऒॆॊऩऴॺਁଵஂ")

# Where two letters share a Devanagari spelling: the one that a language writes, if not the first.
_PREFERRED_LETTERS = {"as": "ৰৱ", "ml": "ൗ"}
_EXCLUDED_LETTERS = {"bn": "ৰৱ"}


Mode = Literal["family", "devanagari", "none"]
_Rule = Callable[[str], str]

QUOTE = "␛"
"""The escape character of unified text: the next character is restored unchanged."""
_QUOTED_PATTERN = re.compile(f"{QUOTE}(.?)", re.DOTALL)
_PIVOT_BY_FAMILY = {"Dravidian": "Malayalam"}
_VIRAMA, _ZWJ = "्", "\u200d"

_normalize_nfc = partial(unicodedata.normalize, "NFC")


def _parse_pairs(table: str) -> dict[str, str]:
    """Return the mapping that `table` lists as space-separated `key=value` pairs."""
    return dict(pair.split("=") for pair in table.split())


# Letters outside `_PARALLEL_OFFSETS`, or exceptions to it. Odia ୟ is the sound of य, and ଯ is not.
_IRREGULAR_SPELLINGS = _parse_pairs("ৰ=र ৱ=व ৎ=त् ੰ=ं ੜ=ड़ ୟ=य ଯ=ॺ ୱ=व ೞ=ऴ ൺ=ण् ൻ=न् ർ=र् ൽ=ल् ൾ=ळ् ൿ=क् ൗ=ौ \u0d3c=")

# Replacements for letters that a script lacks. They apply recursively.
_FALLBACK_SPELLINGS = _parse_pairs(
    "ख=क ग=क घ=ग छ=च झ=ज ठ=ट ड=ट ढ=ड थ=त द=त ध=द फ=प ब=प भ=ब व=ब ष=श ळ=ल ऩ=न ऱ=र ऴ=ळ ॺ=य "
    "ऄ=अ ऋ=रि ॠ=ऋ ऌ=लि ॡ=ऌ ऍ=ए ॲ=ऍ ऎ=ए ऑ=ओ ऒ=ओ ृ=्रि ॄ=ृ ॢ=्लि ॣ=ॢ ॅ=े ॆ=े ॉ=ो ॊ=ो ँ=ं ं=म् ॐ=ओं ॰=."
)


def _compile_rule(pattern: str, replacement: str) -> _Rule:
    """Return a function that substitutes `replacement` for each match of `pattern`."""
    return partial(re.compile(pattern).sub, replacement)


# Gurmukhi doubles a consonant with an addak, and writes the anusvara as a tippi after a short vowel.
_TO_PIVOT_RULES = {"Gurmukhi": [_compile_rule("ੱ([क-ह])", r"\1्\1"), _compile_rule("ੰ", "ं")]}
_FROM_PIVOT_RULES = {"Gurmukhi": [_compile_rule(r"([क-ह])्\1", r"ੱ\1"), _compile_rule("(?<=[क-ह़िुूअइ])ं", "ੰ")]}


def unify(text: str, language: str, mode: Mode) -> str:
    """Return `text`, in `language`, converted to the pivot script of `mode`.

    `restore` inverts the conversion for any input, up to NFC normalization.
    """
    if text.isascii():
        return text
    return (
        _normalize_nfc(text) if mode == "none" else _get_converter(language, mode).unify(_normalize_nfc(text))
    )


def restore(text: str, language: str, mode: Mode) -> str:
    """Return the unified `text` in the native script of `language`, in NFC.

    A letter that the script lacks is replaced by the nearest one.
    """
    if text.isascii():
        return text
    return _normalize_nfc(text if mode == "none" else _get_converter(language, mode).restore(text))


def romanize(text: str) -> str:
    """Return a lowercase ASCII approximation of `text`, for matching names across scripts: कमला → kamala."""
    text = _compile_inherent_vowel_rule()(_normalize_nfc(text))
    return anyascii(text.translate(_build_romanization_table())).lower()


def to_devanagari(letter: str) -> str:
    """Return the Devanagari spelling of the Indic `letter`, or "" if it has none."""
    if SCRIPT_BY_CHARACTER[letter] == "Devanagari":
        return letter
    offset = ord(letter) % _BLOCK_SIZE
    is_regular = offset in _PARALLEL_OFFSETS and unicodedata.category(letter) != "Cn"  # Cn: unassigned
    return _IRREGULAR_SPELLINGS.get(letter, chr(_FIRST_CODE_POINT + offset) if is_regular else "")


@cache
def get_alphabet(script: str) -> frozenset[str]:
    """Return the code points of the block of `script`, except those used only for transcription."""
    return (
        frozenset(letter for letter in SCRIPT_BY_CHARACTER if SCRIPT_BY_CHARACTER[letter] == script)
        - _TRANSCRIPTION_ONLY_LETTERS
    )


def find_nearest_letter(letter: str, script: str, language: str) -> str:
    """Return the closest spelling of the Indic `letter` in `script` for `language`, or "" if none."""
    if script not in _SCRIPTS:
        return anyascii(to_devanagari(letter))
    native_letters = _index_letters_by_devanagari(script, language)

    def convert_sign(sign: str) -> str:
        if sign in native_letters:
            return native_letters[sign]
        if sign.isascii():
            return sign
        replacement = _FALLBACK_SPELLINGS.get(sign) or unicodedata.normalize("NFD", sign)
        return "" if replacement == sign else "".join(map(convert_sign, replacement))

    return "".join(map(convert_sign, to_devanagari(letter)))


@cache
def _index_letters_by_devanagari(script: str, language: str) -> dict[str, str]:
    """Return the letters that `language` writes in `script`, keyed by their Devanagari spelling."""
    letters = sorted(get_alphabet(script) - set(_EXCLUDED_LETTERS.get(language, "")), reverse=True)
    return {to_devanagari(letter): letter for letter in [*letters, *_PREFERRED_LETTERS.get(language, "")]}


def _build_translation_table(changes: Mapping[str, str]) -> list[str]:
    """Return `changes` as a list for `str.translate`, which is faster than a dict with missing keys."""
    return [changes.get(letter, letter) for letter in map(chr, range(ord(QUOTE) + 1))]


class _Converter:
    """Converts one language's text to one pivot script and back.

    A letter is converted only if it round-trips. Any other letter of the language's script is unchanged, and
    a letter of another Indic script is escaped with `QUOTE`.
    """

    def __init__(self, language: str, script: str, pivot: str) -> None:
        alphabet = get_alphabet(script)
        from_pivot = {
            letter: find_nearest_letter(letter, script, language)
            for letter in SCRIPT_BY_CHARACTER.keys() - alphabet
        }
        to_pivot = {letter: QUOTE + letter for letter in [*from_pivot, QUOTE]}
        self._to_pivot_rules = list(_TO_PIVOT_RULES.get(script, ()))
        self._from_pivot_rules = list(_FROM_PIVOT_RULES.get(script, ()))
        for letter in sorted(alphabet) if script != pivot else ():
            pivot_spelling = _convert_to_pivot(letter, pivot)
            if from_pivot.get(pivot_spelling) == letter:
                to_pivot[letter] = pivot_spelling
            elif len(pivot_spelling) > 1 and pivot == "Devanagari":
                # The joiner distinguishes a chillu or a khanda ta from a consonant with a virama.
                pivot_spelling += _ZWJ if pivot_spelling.endswith(_VIRAMA) else ""
                self._to_pivot_rules.append(_compile_rule(letter, pivot_spelling))
                self._from_pivot_rules.append(_compile_rule(pivot_spelling, letter))
        self._from_pivot_table = _build_translation_table(from_pivot)
        self._to_pivot_table = _build_translation_table(to_pivot)
        # Each rule from the pivot needs one of these signs, so none applies if they stay unconverted.
        self._fallback_table = _build_translation_table(
            {
                letter: pivot_spelling
                for letter, pivot_spelling in to_pivot.items()
                if pivot_spelling not in "़्ं"
            }
        )

    def unify(self, text: str) -> str:
        """Return `text` in the pivot script. A word that would not round-trip uses the fallback table."""
        unified = text.translate(self._to_pivot_table)
        for rule in self._to_pivot_rules:
            unified = rule(unified)
        if not self._from_pivot_rules or self.restore(unified) == text:
            return unified
        if " " in text:
            return " ".join(map(self.unify, text.split(" ")))
        return text.translate(self._fallback_table)

    def restore(self, text: str) -> str:
        """Return the unified `text` in the language's script, with quoted characters unescaped."""
        if QUOTE in text:
            segments = _QUOTED_PATTERN.split(text)
            segments[::2] = map(self.restore, segments[::2])
            return "".join(segments)
        for rule in self._from_pivot_rules:
            text = rule(text)
        return text.translate(self._from_pivot_table)


def _convert_to_pivot(letter: str, pivot: str) -> str:
    # Unlike Hindi, the pivot uses the Devanagari letters that exist to transcribe other scripts.
    return to_devanagari(letter) if pivot == "Devanagari" else find_nearest_letter(letter, pivot, "ml")


@cache
def _get_converter(code: str, mode: Mode) -> _Converter:
    language = LANGUAGES[code]
    pivot = _PIVOT_BY_FAMILY.get(language.family, "Devanagari") if mode == "family" else "Devanagari"
    return _Converter(code, language.script, pivot)


@cache
def _compile_inherent_vowel_rule() -> _Rule:
    """Return a rule that appends "a" to a bare consonant. Word-finally, only Dravidian scripts get it."""

    def select_letters(pattern: str) -> str:
        return "".join(
            letter for letter in SCRIPT_BY_CHARACTER if re.fullmatch(pattern, to_devanagari(letter))
        )

    consonant = f"[{select_letters('[क-हॺ]़?')}][{select_letters('़')}]?+"
    dravidian = "(?<=[\u0b80-\u0d7f])"
    not_word_final = "(?=[\u0900-\u0963\u0980-\u0d7f])"
    return _compile_rule(
        f"{consonant}(?![{select_letters('[ा-्ॢॣ]')}])(?:{dravidian}|{not_word_final})", r"\g<0>a"
    )


@cache
def _build_romanization_table() -> list[str]:
    """Return a translation table to Devanagari, with English spellings where those of anyascii differ."""
    english = str.maketrans({"च": "ch", "श": "sh", "ष": "sh", "ं": "n", "ँ": "n", "ृ": "ri", "ऋ": "ri"})
    return _build_translation_table(
        {letter: to_devanagari(letter).translate(english) for letter in SCRIPT_BY_CHARACTER} | {"ം": "m"}
    )
