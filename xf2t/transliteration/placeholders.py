"""Name placeholders: the model generates one token for a name, and its spelling is substituted afterwards."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import regex

from xf2t.data.records import Example, Fact, get_fact_values
from xf2t.similarity.phonetic import compute_phonetic_embeddings, rescale_phonetic_cosines
from xf2t.text.dates import find_months
from xf2t.text.inflection import get_oblique_stem, inflect_name
from xf2t.text.words import find_word_spans, fold_text, split_words
from xf2t.transliteration.name_detection import NAME_PATTERN, find_names, get_name_key
from xf2t.transliteration.name_lexicon import NameLexicon

_NONCHARACTERS = "".join(map(chr, range(0xFDD0, 0xFDF0)))
"""Unicode reserves these code points for internal use, so no real text contains them."""
PLACEHOLDERS, _JOINER = _NONCHARACTERS[:-1], _NONCHARACTERS[-1]
"""A placeholder always follows a space, so that it is one token. `_JOINER` marks a space to remove again."""
_NONCHARACTER_PATTERN = regex.compile(f"[{_NONCHARACTERS}]")
_PLACEHOLDER_PATTERN = regex.compile(
    rf"(?:(?<![\p{{L}}{PLACEHOLDERS}]\p{{M}}*){_JOINER} )?([{PLACEHOLDERS}])([\p{{L}}\p{{M}}\p{{Cf}}]*)"
)
"""Captures a generated placeholder and its suffix."""
_LABEL_SIMILARITY_THRESHOLD = 0.5


@dataclass(frozen=True)
class NamePlaceholders:
    """The placeholders of one example, and their spellings in its language."""

    placeholder_by_name: dict[str, str]
    spelling_by_placeholder: dict[str, str]
    case_suffixes: frozenset[str]
    language: str

    @classmethod
    def from_example(cls, example: Example, language: str, name_lexicon: NameLexicon) -> Self:
        """Assign placeholders to all words of `example.entity`, then to the rare words of the fact values."""
        spelling_by_name = dict(name_lexicon.spell_names(language, example.entity))
        if label := example.names.get(language):
            spelling_by_name |= _match_label_words(tuple(spelling_by_name), label, language)
        for value in get_fact_values(sorted(example.facts, key=_get_sort_key), sort_qualifiers=True):
            for name, spelling in name_lexicon.spell_names(language, value):
                if name not in name_lexicon.common_words:
                    spelling_by_name.setdefault(name, spelling)
        return cls(
            dict(zip(spelling_by_name, PLACEHOLDERS, strict=False)),
            dict(zip(PLACEHOLDERS, spelling_by_name.values(), strict=False)),
            name_lexicon.case_suffixes.get(language, frozenset({"", "'s"})),
            language,
        )

    def annotate_names(self, english_text: str) -> str:
        """Return `english_text` with each name's placeholder inserted before the name."""
        # The name stays in the input, because it can indicate a gender or a country.
        english_text = _NONCHARACTER_PATTERN.sub("", english_text)
        if not any(name in self.placeholder_by_name for name, _ in find_names(english_text)):
            return english_text
        return NAME_PATTERN.sub(self._prepend_placeholder, english_text)

    def annotate_example(self, example: Example) -> Example:
        """Return `example` with `annotate_names` applied to its entity, objects and qualifier values."""

        def annotate_fact(fact: Fact) -> Fact:
            qualifiers = tuple((name, self.annotate_names(value)) for name, value in fact.qualifiers)
            return Fact(fact.predicate, self.annotate_names(fact.object), qualifiers, fact.backward)

        return replace(
            example,
            entity=self.annotate_names(example.entity),
            facts=tuple(map(annotate_fact, example.facts)),
        )

    def mask_names(self, text: str) -> str:
        """Return `text` with its names replaced by placeholders, so that `fill_placeholders` inverts it.

        A name that `text` spells differently from `spelling_by_placeholder` is left unchanged.
        """
        text, stems = _NONCHARACTER_PATTERN.sub("", text), self._list_stems()
        for start, end in reversed(find_word_spans(text)):
            if text.startswith(stems, start) and (masked_word := self._mask_word(text[start:end])):
                joiner = "" if text[start - 1 : start] in ("", " ") else f"{_JOINER} "
                text = text[:start] + joiner + masked_word + text[end:]
        return text

    def fill_placeholders(self, text: str) -> str:
        """Return `text` with each placeholder replaced by its inflected name, or removed if unassigned."""

        def fill_match(match: regex.Match[str]) -> str:
            spelling = self.spelling_by_placeholder.get(match[1])
            return "" if spelling is None else self._attach_suffix(spelling, match[2])

        return _PLACEHOLDER_PATTERN.sub(fill_match, text).replace(_JOINER, " ")

    def _attach_suffix(self, spelling: str, suffix: str) -> str:
        """Return `spelling` inflected with `suffix`, or uninflected if the suffix would make it a month."""
        # The decoding constraints do not see a placeholder's spelling, so they cannot prevent that month.
        word = inflect_name(spelling, suffix)
        return (
            word
            if find_months(word, self.language) in ([], find_months(spelling, self.language))
            else spelling
        )

    def _prepend_placeholder(self, match: regex.Match[str]) -> str:
        placeholder = self.placeholder_by_name.get(get_name_key(match[0]))
        return f" {placeholder} {match[0]}" if placeholder else match[0]

    def _list_stems(self) -> tuple[str, ...]:
        """Return every spelling and its oblique stem."""
        spellings = self.spelling_by_placeholder.values()
        return tuple(stem for spelling in spellings for stem in (spelling, get_oblique_stem(spelling)))

    def _mask_word(self, word: str) -> str | None:
        """Return the shortest placeholder plus case suffix that fills to `word`, or None."""
        candidates = (
            (placeholder, spelling, word[stem_length:])
            for placeholder, spelling in self.spelling_by_placeholder.items()
            for stem_length in (len(spelling), len(get_oblique_stem(spelling)), len(spelling) + 1)
        )
        matches = (
            placeholder + suffix
            for placeholder, spelling, suffix in candidates
            if suffix in self.case_suffixes and self._attach_suffix(spelling, suffix) == word
        )
        return min(matches, key=len, default=None)


NO_PLACEHOLDERS = NamePlaceholders({}, {}, frozenset(), "en")


def _get_sort_key(fact: Fact) -> tuple[str, str, list[tuple[str, str]]]:
    """Return a sort key that ignores the letter case of the predicate and object of `fact`."""
    return fold_text(fact.predicate), fold_text(fact.object), sorted(fact.qualifiers)


@lru_cache(1 << 12)
def _match_label_words(names: tuple[str, ...], label: str, language: str) -> dict[str, str]:
    """Return the phonetically closest word of `label` for each of `names` that has a similar one."""
    label_words = [
        word
        for word in split_words(label)
        if not (any(map(str.isdigit, word)) or find_months(word, language))
    ]
    if not (names and label_words):
        return {}
    cosines = compute_phonetic_embeddings(names) @ compute_phonetic_embeddings(label_words).T
    return {
        name: label_words[similarities.argmax()]
        for name, similarities in zip(names, rescale_phonetic_cosines(cosines), strict=True)
        if similarities.max() > _LABEL_SIMILARITY_THRESHOLD
    }
