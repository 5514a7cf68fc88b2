"""Find the mentions of an entity in generated text by phonetic similarity, and respell them as its label."""

from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache
from operator import itemgetter
from typing import NamedTuple

import regex

from xf2t.data.entity_labels import get_entity_label
from xf2t.data.records import Example
from xf2t.data.terms import get_fact_terms
from xf2t.decoding.glossary import Glossary
from xf2t.generation.case_suffixes import CaseSuffixes
from xf2t.models.example_encoder import get_language
from xf2t.similarity.matching import WordSimilarity
from xf2t.similarity.phonetic import get_phonetic_key
from xf2t.text.inflection import inflect_name
from xf2t.text.syllables import attach_suffix
from xf2t.text.words import find_word_spans, split_words
from xf2t.verification.support import MATCH_THRESHOLD, WordStatistics

_MIN_MENTION_SIMILARITY = 0.78
_MIN_CONTINUATION_SIMILARITY = 0.55
"""The threshold directly after the forced prefix, where another name can only continue the entity's name."""
_COMMON_WORD_RATE = 0.01
"""A word that co-occurs with the facts' predicates at this rate or more is not a name."""
_MIN_NAME_PROBABILITY = 0.6
_MIN_STEM_LENGTH = 3
"""Initials are phonetically similar to too many words."""
_ATTACHED_TEXT = regex.compile(r"(?:['’]?[\p{L}\p{M}\p{N}\u200c\u200d]+|[.,]\d+)*")
_TRAILING_MARKS = regex.compile(r"\p{M}+$")


class _CandidateWord(NamedTuple):
    """A word that may belong to the entity's name: it is not a common word, and no fact supports it."""

    start: int
    end: int
    suffix: str
    similarity: float
    """The similarity of its stem to the nearest word of the label."""
    is_uninflected_name: bool
    """Whether it is probably some name, and has no case suffix."""


class EntityNameCorrector:
    """Correct the spelling of an entity's name in generated text, and keep its case suffixes."""

    def __init__(
        self, similarity: WordSimilarity, word_statistics: WordStatistics, glossary: Glossary
    ) -> None:
        self._similarity, self._word_statistics = similarity, word_statistics
        self._get_case_suffixes = cache(
            lambda language: CaseSuffixes.from_glossary(glossary.entries.get(language, {}))
        )

    def correct_mentions(self, text: str, example: Example, has_forced_prefix: bool) -> str:
        """Return `text` with each mention of the entity of `example` spelled as in its label.

        `has_forced_prefix` means that decoding was forced to start `text` with the label.
        """
        label, prefix = get_entity_label(example), ""
        if has_forced_prefix:
            suffix, text = self._strip_name_continuation(text.removeprefix(label), example)
            prefix = attach_suffix(label, suffix)
        for first, last in reversed(_group_mentions(text, self._find_candidates(text, example))):
            mention = text[first.start : last.end]
            if first != last or _is_spelling_variant(mention.removesuffix(last.suffix), label):
                text = text[: first.start] + _respell_mention(mention, last.suffix, label) + text[last.end :]
        return prefix + text

    def _strip_name_continuation(self, text: str, example: Example) -> tuple[str, str]:
        """Remove the letters and words by which `text`, the text after the forced prefix, extends the name.

        Return the case suffix of the removed part, and the remaining text.
        """
        attached_text = _ATTACHED_TEXT.match(text)[0]
        suffix = self._get_case_suffixes(get_language(example)).find_longest_suffix(attached_text)
        end = len(attached_text)
        for word in self._find_candidates(text, example):
            continues_name = word.similarity >= _MIN_CONTINUATION_SIMILARITY or word.is_uninflected_name
            if not suffix and continues_name and text[end : word.start] == " ":
                suffix, end = word.suffix, word.end
        return suffix, text[end:]

    def _find_candidates(self, text: str, example: Example) -> list[_CandidateWord]:
        """Return the words of `text` that may belong to the entity's name, in order."""
        name_words = [word for word in split_words(get_entity_label(example)) if not word.islower()]
        spans, case_suffixes = find_word_spans(text), self._get_case_suffixes(get_language(example))
        if not (spans and name_words):
            return []
        text_words = [text[start:end] for start, end in spans]
        other_terms = get_fact_terms(replace(example, entity="", names={}))
        supports = self._similarity.compute_matrix(text_words, other_terms).max(1, initial=0)
        rates = self._word_statistics.get_expected_rates(text_words, example)
        candidates = []
        for span, word, support, rate in zip(spans, text_words, supports, rates, strict=True):
            is_unexplained = support <= MATCH_THRESHOLD and rate < _COMMON_WORD_RATE
            if is_unexplained and not (word.islower() or any(map(str.isdigit, word))):
                similarity, suffix = _find_best_split(word, name_words, case_suffixes)
                is_uninflected_name = (
                    not case_suffixes.find_longest_suffix(word)
                    and self._word_statistics.predict_name_probabilities([word])[0] > _MIN_NAME_PROBABILITY
                )
                candidates.append(_CandidateWord(*span, suffix, similarity, is_uninflected_name))
        return candidates


def _find_best_split(word: str, name_words: list[str], case_suffixes: CaseSuffixes) -> tuple[float, str]:
    """Return (similarity, suffix) for the split of `word` whose stem is nearest to one of `name_words`."""
    if word in name_words:
        return 1.0, ""
    scored_splits = (
        (_compute_similarity(stem, name_word), suffix)
        for stem, suffix in case_suffixes.list_splits(word)
        for name_word in name_words
    )
    return max(scored_splits, key=itemgetter(0))


def _compute_similarity(first: str, second: str) -> float:
    """Return the mean of the phonetic and the character similarity, or 0 if the initial sounds differ."""
    # Phonetic keys tolerate spelling variants, and characters distinguish short words.
    keys = get_phonetic_key(first) or first, get_phonetic_key(second) or second
    key_ratio, character_ratio = (SequenceMatcher(None, *pair).ratio() for pair in (keys, (first, second)))
    return (key_ratio + character_ratio) / 2 if keys[0][0] == keys[1][0] else 0.0


def _is_spelling_variant(word: str, label: str) -> bool:
    """Return whether `word` has the phonetic key of a word of `label`, and is not a prefix of that word."""
    # A single word needs this stricter test: Vithoba is not Vinoba, and Kamal is not Kamala.
    return any(
        get_phonetic_key(word) == get_phonetic_key(label_word) and not label_word.startswith(word)
        for label_word in split_words(label)
    )


def _group_mentions(
    text: str, candidates: list[_CandidateWord]
) -> list[tuple[_CandidateWord, _CandidateWord]]:
    """Group adjacent matching `candidates` of `text` into mentions, and return each as (first, last) word."""
    mentions: list[tuple[_CandidateWord, _CandidateWord]] = []
    for word in candidates:
        stem_length = word.end - word.start - len(word.suffix)
        if word.similarity >= _MIN_MENTION_SIMILARITY and stem_length >= _MIN_STEM_LENGTH:
            previous = mentions[-1][1] if mentions else None
            extends_mention = previous and not previous.suffix and text[previous.end : word.start] == " "
            mentions.append((mentions.pop()[0] if extends_mention else word, word))
    return mentions


def _respell_mention(mention: str, suffix: str, label: str) -> str:
    """Return the span of `label` that matches the first to the last word of `mention`, with `suffix`."""
    mention_words, spans = mention.removesuffix(suffix).split(" "), find_word_spans(label)

    def find_nearest_span(word: str) -> tuple[int, int]:
        return max(spans, key=lambda span: _compute_similarity(word, label[slice(*span)]))

    if f" {' '.join(mention_words)} " in f" {' '.join(split_words(label))} ":
        return mention
    last_word = mention_words[-1]
    (start, _), (last_start, end) = find_nearest_span(mention_words[0]), find_nearest_span(last_word)
    if start > last_start:
        return mention
    leading_words, label_word = label[start:last_start], label[last_start:end]
    # An unknown suffix may have replaced the name's last sign, as happens in Tamil.
    if len(last_word) > len(label_word) and last_word.startswith(_TRAILING_MARKS.sub("", label_word)):
        return leading_words + last_word + suffix
    return inflect_name(leading_words + label_word, suffix)
